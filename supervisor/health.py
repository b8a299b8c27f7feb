"""The activity of a running worker, measured from its output, CPU time and file writes.

An unchanged log alone proves nothing: `claude -p` prints only when it exits. CPU time has no
history, so each measurement stores a sample in `{stage}.pulse` for the next to compare with.
"""

import json
import os
import re
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptRecord
from supervisor.state import QUIET_AFTER_S
from supervisor.storage import files
from supervisor.system import processes
from supervisor.workers.factory import create_worker

STALE_AFTER_S = 600
# Below this, CPU time is only timers and keep-alives.
_ACTIVE_CPU_FRACTION = 0.005
# An idle TUI uses more CPU than that, and an active one also writes to its screen.
_ACTIVE_CPU_FRACTION_IN_PANE = 0.05
_MIN_ACTIVE_CPU_S = 0.025
# `run_watchdog` in hosts/sh/attempts.sh has the same pattern.
_RECONNECT_LINE = re.compile(rb'Reconnecting\.\.\.|"subtype": ?"api_retry"')
_MAX_RECONNECT_LINE_BYTES = 1024


class WorkerHealth(StrEnum):
    """The activity level of a running worker."""

    WORKING = "working"
    QUIET = "quiet"
    STALE = "stale"

    @classmethod
    def from_idle_time(cls, idle_s: float) -> WorkerHealth:
        """Classify a worker that has been idle for `idle_s` seconds."""
        if idle_s < QUIET_AFTER_S:
            return cls.WORKING
        return cls.QUIET if idle_s < STALE_AFTER_S else cls.STALE


def measure_idle_time(
    dispatch: Dispatch,
    record: AttemptRecord,
    process_table: processes.ProcessTable,
    *,
    is_active: bool = False,
    ignores_output: bool = False,
) -> float:
    """Return the seconds since the worker last wrote output or was observed to be active.

    `is_active` records activity that the caller has observed. A reconnect loop is not output.
    """
    now = time.time()
    worker = create_worker(dispatch, record)
    identity = worker.get_process_identity()
    worker_processes = process_table.find_worker_processes(
        [identity] if identity else [], record.process_token
    )
    cpu_s = sum(process.cpu_s for process in worker_processes if not process.is_wrapper)

    path = dispatch.get_file_path(".pulse")
    # The timestamp is truncated to seconds, so the start may be up to 1 s later.
    sampled_at, sampled_cpu_s, active_at = (started_at := record.started_s + 1), 0.0, started_at
    with suppress(OSError, ValueError, TypeError):
        token, *sample = json.loads(path.read_bytes())
        if token == record.token:
            sampled_at, sampled_cpu_s, active_at = map(float, sample)
    # The sum drops when a busy process exits, which also counts as activity.
    fraction = _ACTIVE_CPU_FRACTION_IN_PANE if record.pane else _ACTIVE_CPU_FRACTION
    if is_active or abs(cpu_s - sampled_cpu_s) > max(
        _MIN_ACTIVE_CPU_S, (now - sampled_at) * fraction
    ):
        active_at = now
    is_reconnect_loop = not record.pane and is_reconnecting(dispatch)
    output_at = 0.0 if ignores_output or is_reconnect_loop else worker.get_last_output_time()
    if not record.pane:
        # Stored, because a reconnect loop replaces the log's modification time.
        active_at = max(active_at, output_at)
    if active_at == now or now - sampled_at >= _MIN_ACTIVE_CPU_S / _ACTIVE_CPU_FRACTION:
        with suppress(OSError):
            sample_text = json.dumps([record.token, now, cpu_s, active_at])
            files.write_atomic(path, sample_text, files.PRIVATE_MODE, sync=False)
    return max(0.0, now - max(active_at, output_at))


def is_reconnecting(dispatch: Dispatch) -> bool:
    """Return True if the last line of the worker's log announces a retry of a model request."""
    with suppress(OSError), dispatch.log_path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_RECONNECT_LINE_BYTES))
        return bool(_RECONNECT_LINE.search(file.read().rstrip().rpartition(b"\n")[2]))
    return False


def has_file_writes(root: Path, since_s: float) -> bool:
    """Return True if a file under `root` was written, created or deleted after `since_s`. Blocks.

    The files of git and of fab are excluded, since other processes write them.
    """
    directories = [str(root)]
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            if os.stat(directory).st_ctime > since_s:
                return True
            for entry in entries:
                if entry.name == ".git" or entry.name.startswith(".fab-"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif entry.stat(follow_symlinks=False).st_ctime > since_s:
                    return True
    return False
