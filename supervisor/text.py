"""Sanitizing of text from users and workers for display."""

import re

_CONTROL_PATTERN = (
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def strip_control_characters(text: str) -> str:
    """Drop escape sequences and control characters, which a terminal would act on."""
    return re.sub(_CONTROL_PATTERN, "", text)


def truncate_line(text: str, width: int = 200) -> str:
    """Return `text` as one line of at most `width` characters, without control characters."""
    line = " ".join(strip_control_characters(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"
