from pathlib import Path

from fab.change.derived_fields import TYPE_KEYWORDS
from fab.change.stages import ALLOWED_STATES, STAGE_TRANSITIONS, StageState

MANUAL_PATH = Path(__file__).parents[2] / "docs/changes.md"


def test_documented_tables_match_code():
    rows = [
        *(
            f"| `{stage}` | {', '.join(state for state in StageState if state in allowed_states)} |"
            for stage, allowed_states in ALLOWED_STATES.items()
        ),
        *(
            f"| `{event}` | {', '.join(sources)} | {target} |"
            for event, (sources, target) in STAGE_TRANSITIONS.items()
        ),
        *(f"| `{kind}` | {', '.join(keywords)} |" for kind, keywords in TYPE_KEYWORDS.items()),
    ]
    assert [row for row in rows if row not in MANUAL_PATH.read_text()] == []
