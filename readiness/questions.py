"""Detection of a question to the user in the last lines of a screen. No I/O."""

import re
from dataclasses import dataclass

SCAN_LINE_COUNT = 20

_INDICATORS = {
    "yes_no": r"(?i)\[y/n\]|\(y/n\)|\(yes/no\)",
    "action_word": r"\b(Allow|Approve|Confirm|Proceed)\?",
    "imperative_question": r"Do you want to|Should I\b|Would you like",
    "colon_prompt": r":$",
    "enumerated_options": r"[1-9]\)",
    "press_key": r"(?i)press.*(key|enter)|hit.*enter",
}
_COMMENT_OR_LOG = r"#|//|\*|>|\[?\d{4}-\d\d-\d\d|\[?\d\d?:\d\d"


@dataclass(frozen=True)
class ScreenQuestion:
    """A `line` that asks a question, and the name of the `indicator` that matched it."""

    indicator: str
    line: str


def find_question(capture: str) -> ScreenQuestion | str:
    """Return the last question in `capture`, or the reason that there is none.

    The reason is `blank_capture`, `turn_boundary` or `no_indicator`.
    """
    lines = [line.strip() for line in capture.rstrip().split("\n")[-SCAN_LINE_COUNT:]]
    last_line = lines[-1]
    if not last_line:
        return "blank_capture"
    if ">" in lines[-2:]:
        return "turn_boundary"
    if (
        last_line.endswith("?")
        and len(last_line) < 120
        and not re.match(_COMMENT_OR_LOG, last_line)
    ):
        return ScreenQuestion("question_mark", last_line)
    for line in reversed(lines):
        for indicator, pattern in _INDICATORS.items():
            if re.search(pattern, line):
                return ScreenQuestion(indicator, line)
    return "no_indicator"
