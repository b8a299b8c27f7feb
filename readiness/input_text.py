"""Validation and chunking of text to be typed into an agent. No I/O."""

import re

from readiness.errors import PaneError
from readiness.screen import strip_layout

MAX_LENGTH = 4000
# Agents collapse a long paste into a placeholder (opencode from 151 characters), which cannot be
# verified. A chunk must also fit in the visible part of a narrow input field.
CHUNK_LENGTH = 80

_REJECTED_PATTERNS = {
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029]": "has a newline, a tab or another control character",
    r"[\ud800-\udfff]": "is not UTF-8",
    r"\\$": "ends in a backslash, which agents take to mean that another line follows",
}


def format_prompt_instruction(path: object) -> str:
    """Return the line that tells an agent to execute the prompt file at `path`."""
    return f"Read {path} and execute it."


def validate_text(text: str) -> None:
    """Raise PaneError if `text` might not arrive intact."""
    if not strip_layout(text):
        raise PaneError("the text is blank, so there is nothing to deliver")
    causes = [cause for pattern, cause in _REJECTED_PATTERNS.items() if re.search(pattern, text)]
    if len(text) > MAX_LENGTH:
        causes.append(f"is longer than {MAX_LENGTH} characters")
    if causes:
        raise PaneError(f"the text {causes[0]}; put it in a file and use --prompt-file")


def find_chunk_boundaries(text: str) -> list[int]:
    """Return the end index of each chunk of `text`.

    Chunks end inside words if possible, because agents trim a paste, or pad one that resembles a
    path.
    """
    boundaries = [0]
    while (limit := boundaries[-1] + CHUNK_LENGTH) < len(text):
        candidates = range(limit, boundaries[-1] + CHUNK_LENGTH // 2, -1)
        boundaries.append(
            next((index for index in candidates if text[index - 1 : index + 1].isalnum()), limit)
        )
    return [*boundaries[1:], len(text)]
