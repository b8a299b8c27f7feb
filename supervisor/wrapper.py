"""The interface of `wrapper.sh`, which runs a headless worker on this machine or on a host."""

from pathlib import Path

from supervisor.record import AttemptRecord
from supervisor.system.processes import WRAPPER_TOKEN_VARIABLE

WRAPPER_PATH = Path(__file__).with_name("wrapper.sh")


def get_check_interval(stall_s: int) -> int:
    """Return the seconds between two checks for a stall of `stall_s` seconds."""
    return min(60, max(1, stall_s // 10))


def build_wrapper_variables(record: AttemptRecord, base: str, watchdog: str) -> dict[str, str]:
    """Return the environment variables that `wrapper.sh` reads.

    `base` is the path of the dispatch's files without a suffix, and `watchdog` is a shell command.
    """
    stall_s = record.stall_timeout_s
    return {
        WRAPPER_TOKEN_VARIABLE: record.token,
        "FAB__BASE": base,
        "FAB__COMMAND": record.spawn_cmd,
        "FAB__TIMEOUT": str(record.timeout_s or ""),
        "FAB__INTERVAL": str(get_check_interval(stall_s)) if stall_s else "",
        "FAB__WATCHDOG": watchdog,
    }
