"""What the screen of an agent in a pane shows: activity, a running turn or a limit. No I/O."""

import re

from fab.agents.provider_failures import detect_provider_failure
from supervisor.recovery import FailureCause

_MAX_CLOCK_ROWS = 2
# Digits, and the frames of the agents' spinners.
_CLOCK_CHARACTERS = re.compile(r"(?:\d+(?:[hms]\b)?|[\u2800-\u28ff·✢✳✶✻✽*•◦\s])+")
_RUNNING_TURN = re.compile(r"\besc to (?:interrupt|cancel), *\d|\besc to interrupt\b", re.I)
_ERROR_ROW_COUNT = 15
# Only the CLIs' own messages, since the screen also shows the output of the agent's commands.
# Each CLI and version puts different symbols before them.
_LIMIT_ROW = re.compile(
    r"[\s\[\u2190-\u2bff]*((?:You.ve (?:hit|reached) your|You.re out of|API Error"
    r"|exceeded retry limit|(?:Claude (?:AI )?)?[Uu]sage limit reached"
    r"|[\w -]{1,12} limit reached).*)"
)


def is_clock_tick(previous: str, current: str) -> bool:
    """Return True if the screens are equal, or differ only by a clock or a spinner."""
    old_rows, new_rows = previous.split("\n"), current.split("\n")
    changed = [pair for pair in zip(old_rows, new_rows, strict=False) if pair[0] != pair[1]]
    return (
        len(old_rows) == len(new_rows)
        and len(changed) <= _MAX_CLOCK_ROWS
        and all(_mask_clock(old) == _mask_clock(new) for old, new in changed)
    )


def is_turn_running(screen: str) -> bool:
    """Return True if the agent shows that it is waiting for the model or for a command."""
    return bool(_RUNNING_TURN.search("\n".join(_list_last_rows(screen))))


def find_limit_message(screen: str, now_s: float) -> str | None:
    """Return the rate or usage limit that ended the agent's turn, as one line of a log, or None."""
    rows = [] if is_turn_running(screen) else _list_last_rows(screen)
    for index in reversed(range(len(rows))):
        if match := _LIMIT_ROW.match(rows[index]):
            # The reset time may have wrapped onto the next rows.
            text = " ".join(row.strip(" │") for row in (match[1], *rows[index + 1 : index + 3]))
            message = text if text.startswith("API Error") else f"Error: {text}"
            failure = detect_provider_failure(message, now_s)
            return message if failure and failure.cause is FailureCause.RATE_LIMIT else None
    return None


def _mask_clock(row: str) -> str:
    return _CLOCK_CHARACTERS.sub("", row)


def _list_last_rows(screen: str) -> list[str]:
    return [row for row in screen.split("\n") if row.strip()][-_ERROR_ROW_COUNT:]
