"""Formatting of durations, and of timestamps as stored: RFC 3339, in UTC, to the second."""

import time
from datetime import datetime


def format_timestamp(epoch_s: float | None = None) -> str:
    """Format `epoch_s`, by default the current time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_s))


def parse_timestamp(text: str) -> float:
    """Return `text` in epoch seconds. Raises ValueError if it is not a timestamp."""
    return datetime.fromisoformat(text).timestamp()


def format_duration(seconds: float) -> str:
    """Format `seconds` for display: 42s, 3m05s, 2h10m, 4d03h."""
    minutes, secs = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{secs:02}s" if minutes else f"{secs}s"
