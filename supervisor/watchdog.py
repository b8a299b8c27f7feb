"""The program that `wrapper.sh` runs at a worker's deadline, and periodically to detect a stall.

A stall is measured by counting idle checks, not by the system clock. The wrapper's `sleep` does not
advance while the machine is suspended, so neither does the count.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from supervisor import health
from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptRecord
from supervisor.state import TerminationReason
from supervisor.storage import files
from supervisor.system import processes
from supervisor.wrapper import get_check_interval

CONTINUE_EXIT_CODE = 3
# The activity that the previous check observed must not appear to be later than that check.
_CLOCK_TOLERANCE_S = 0.05
# A worker that is reconnecting runs no command, so a slow test suite cannot explain its silence.
_RECONNECT_TIMEOUT_S = 300


def main(root: str, change: str, stage: str, token: str, reason: str) -> int:
    """Terminate the attempt with `token` for `reason`, which is `timeout` or `stalled`.

    Returns `CONTINUE_EXIT_CODE` instead if the check for a stall finds recent activity.
    """
    dispatch, termination_reason = Dispatch(Path(root), change, stage), TerminationReason(reason)
    record = dispatch.load_record()
    if record and record.token == token and not dispatch.exit_path.exists():
        cause = f"the deadline passed after {record.timeout_s} s"
        if termination_reason is TerminationReason.STALLED:
            limit_s = record.stall_timeout_s
            if health.is_reconnecting(dispatch):
                limit_s = min(limit_s, _RECONNECT_TIMEOUT_S)
            if _measure_stall_time(dispatch, record) < limit_s:
                return CONTINUE_EXIT_CODE
            cause = f"no activity for {limit_s} s"
        files.append_lines(
            dispatch.termination_reason_path, f"{termination_reason}\n", files.PRIVATE_MODE
        )
        files.append_lines(dispatch.log_path, f"fab: ending the worker: {cause}\n")

    import anyio

    from supervisor.system.termination import terminate_process_tree

    sigint_first = bool(record and record.metadata.needs_sigint and not dispatch.exit_path.exists())
    # The wrapper is excluded, as it records the exit code after the other processes have exited.
    anyio.run(
        lambda: terminate_process_tree(
            [], token, exclude=lambda process: process.is_wrapper, sigint_first=sigint_first
        )
    )
    return 0


def _measure_stall_time(dispatch: Dispatch, record: AttemptRecord) -> float:
    """Count this check in `{stage}.idle`, and return the seconds that the idle checks cover."""
    process_table, path = processes.ProcessTable(), dispatch.get_file_path(".idle")
    if all(process.is_wrapper for process in process_table.by_token[record.token]):
        return float("inf")
    idle_count, checked_at = 0, record.started_s
    with suppress(OSError, ValueError):
        token, count_text, time_text = path.read_text().split()
        if token == record.token:
            idle_count, checked_at = int(count_text), float(time_text)
    interval_s = get_check_interval(record.stall_timeout_s)
    idle_s = health.measure_idle_time(dispatch, record, process_table)
    now = time.time()
    if now - idle_s > checked_at + _CLOCK_TOLERANCE_S:
        idle_count = 0
    elif health.has_file_writes(dispatch.root, checked_at):
        idle_count = 0
        health.measure_idle_time(dispatch, record, process_table, is_active=True)
    else:
        idle_count += 1
    with suppress(OSError):
        text = f"{record.token} {idle_count} {now}\n"
        files.write_atomic(path, text, files.PRIVATE_MODE, sync=False)
    return min(idle_s, idle_count * interval_s)


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
