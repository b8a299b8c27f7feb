"""Duration parsing and time-of-day formatting for the operator."""

import re
import time

from supervisor.errors import FabError

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM_PATTERN = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS_S)})"
_MAX_S = 2**63 * 1e-9


def format_time_of_day(offset_s: float = 0) -> str:
    """Return the local time `offset_s` seconds from now, as `HH:MM`."""
    return time.strftime("%H:%M", time.localtime(time.time() + offset_s))


def parse_duration(text: str) -> float:
    """Convert a Go-style duration, such as `3m`, `1h30m` or `-1.5s`, to seconds."""
    if re.fullmatch(rf"[-+]?(0|({_TERM_PATTERN})+)", text):
        seconds = sum(
            float(count) * _UNITS_S[unit] for count, unit in re.findall(_TERM_PATTERN, text)
        )
        if seconds < _MAX_S:
            return -seconds if text.startswith("-") else seconds
    raise FabError(f'invalid --interval "{text}": give a duration such as 90s, 3m or 1h30m')
