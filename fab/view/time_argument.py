"""Parses the argument of `--since`."""

import re
import time
from contextlib import suppress
from datetime import datetime

from supervisor.errors import UsageError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_time_argument(text: str) -> float:
    """Return the epoch time that `text` names, or raise `UsageError`.

    `text` is `now`, a duration before now such as `1h30m`, a time of day, an ISO 8601 date or time,
    or seconds since the epoch.
    """
    value = text.strip().lower()
    duration_pattern = r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?"
    if value == "now" or re.fullmatch(f"({duration_pattern})+", value):
        return time.time() - sum(
            float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(duration_pattern, value)
        )
    if re.fullmatch(r"0|\d{9,11}(\.\d+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", value):
            parsed = datetime.fromisoformat(
                f"{datetime.now():%F} {value:0>{value.count(':') * 3 + 2}}"
            )
            return parsed.timestamp() - (86400 if parsed > datetime.now() else 0)
        return datetime.fromisoformat(value.upper()).timestamp()
    raise UsageError(
        f'"{text}" is not a time; give one such as 90m, 2d, 22:00 or 2026-03-01T22:00Z'
    )
