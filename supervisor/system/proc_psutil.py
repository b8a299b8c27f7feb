"""The interface of `proc_linux`, implemented with psutil for systems without /proc."""

import os
import subprocess
import time
from collections.abc import Sequence
from functools import cache

import psutil

_WRITE_QUIET_PERIOD_S = 0.25


@cache
def get_boot_id() -> str:
    """Return an identifier that is unique to the current boot."""
    # The boot time changes when the clock is set; the boot session UUID of macOS does not.
    argv = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


def list_pids() -> list[int]:
    """List the ids of all processes."""
    return psutil.pids()


def list_processes_started_since(earliest_start: int) -> list[tuple[int, int]]:
    """List the id and start time of each process that started at `earliest_start` or later."""
    stats = ((pid, read_process_stat(pid)) for pid in list_pids())
    return [(pid, stat[0]) for pid, stat in stats if stat and stat[0] >= earliest_start]


def read_process_stat(pid: int) -> tuple[int, int, int, float] | None:
    """Return start time, parent pid, session id and CPU seconds, or None if `pid` has exited."""
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            # psutil tells processes apart by a start time that, unlike create_time(), is not
            # adjusted when the clock is set.
            start = int(vars(process)["_ident"][1] * 1000)
            return start, process.ppid(), os.getsid(pid), sum(process.cpu_times()[:4])
    except psutil.Error, ProcessLookupError, PermissionError:
        return None


def is_exiting(pid: int) -> bool:
    """Return True if `pid` will run no more of its code."""
    return read_process_stat(pid) is None


def read_environment_variables(pid: int, names: Sequence[str]) -> list[str]:
    """Return the values of `names` in the initial environment of `pid`, with "" if unset."""
    try:
        environment = psutil.Process(pid).environ()
    except psutil.Error, OSError:
        environment = {}
    return [environment.get(name, "") for name in names]


def read_command_line(pid: int) -> str:
    """Return the space-separated arguments of `pid`, or "" if they are unavailable."""
    try:
        return " ".join(psutil.Process(pid).cmdline())
    except psutil.Error:
        return ""


def read_cwd(pid: int) -> str:
    """Return the working directory of `pid`, or "" if it is unavailable."""
    try:
        return psutil.Process(pid).cwd()
    except psutil.Error:
        return ""


def is_open_for_writing(fd: int) -> bool:
    """Return True if the file of `fd` was just modified. These systems cannot list its writers."""
    return 0 <= time.time() - os.fstat(fd).st_mtime < _WRITE_QUIET_PERIOD_S
