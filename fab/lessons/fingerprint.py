"""Identifying a failed gate by its command and its normalized error. No I/O."""

import hashlib
import re
from collections.abc import Iterable

from supervisor.text import strip_control_characters

_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 20, 300
_ERROR_LINE = re.compile(
    r"error|fail|assert|exception|panic|fatal|not ok|not found|cannot|expected"
    r"|^E |\.\w+:\d+:|[✗✕✖]",
    re.I,
)
# Totals and passing tests differ between changes that have the same defect.
_PROGRESS_LINE = re.compile(r"\d+ (?:failed|passed)\b|\bPASS(?:ED)?\b|\bok$|^ok\b|^[✓✔]|%\]$")
_VOLATILE_PATTERNS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<![\w.])/(?:[\w.@+~-]+/)+", ""),
        (r"\btmp[._]?\w{6,}", "TMP"),
        (r"\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?", "TIME"),
        (r"\b(?:0x[0-9a-fA-F]+|(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{6,})\b", "N"),
        (r"\b\d+(?:\.\d+)*(?: ?[mnµ]?s)?\b", "N"),
        (r"([-=_*])\1{2,}", r"\1\1"),
    )
]


def remove_change_names(text: str, change_names: Iterable[str]) -> str:
    """Replace each of `change_names` in `text` with one placeholder."""
    for name in change_names:
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "CHANGE", text)
    return text


def normalize_error(output: str) -> str:
    """Return the error lines of `output`, without what varies between two runs of one failure."""
    lines = [line.strip() for line in strip_control_characters(output).splitlines() if line.strip()]
    lines = [line for line in lines if not _PROGRESS_LINE.search(line)] or lines
    selected = [line for line in lines if _ERROR_LINE.search(line)] or lines[-_MAX_LINE_COUNT:]
    # Tests that run in parallel report in any order.
    return "\n".join(sorted(set(map(_normalize_line, selected)))[:_MAX_LINE_COUNT])


def compute_fingerprint(command: str, normalized_error: str) -> str:
    """Return the 12 hexadecimal digits that identify this failure of `command`."""
    text = f"{' '.join(command.split())}\n{normalized_error}"
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _normalize_line(line: str) -> str:
    line = line[: 4 * _MAX_LINE_LENGTH]
    for pattern, replacement in _VOLATILE_PATTERNS:
        line = pattern.sub(replacement, line)
    return " ".join(line.split())[:_MAX_LINE_LENGTH]
