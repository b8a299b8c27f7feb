"""Reading a status through the status index, which stores it parsed and validated."""

from typing import Any

from fab.change.resolve import Change
from fab.change.stages import StageState
from fab.change.status import Confidence, PlanCounts, Status, read_status
from fab.change.status_index import StatusIndex
from fab.stage import STAGES

_STATES = {state.value: state for state in StageState}
_STAGES = {stage.value: stage for stage in STAGES}


def read_indexed_status(index: StatusIndex, change: Change, status_path: str) -> Status:
    """Return the status of `change`, and parse `status_path` only if `index` lacks it."""
    if not (values := index.get_entry(status_path)):
        status = read_status(change)
        values.update(vars(status))
        return status
    progress = {_STAGES[stage]: _STATES[state] for stage, state in values["progress"].items()}
    converted: dict[str, Any] = {
        "progress": progress,
        "plan": PlanCounts(*values["plan"]),
        "confidence": Confidence(*values["confidence"]),
        **{name: tuple(values[name]) for name in ("depends_on", "issues", "prs")},
    }
    return Status(**values | converted)
