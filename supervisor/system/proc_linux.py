"""Process information from /proc, which is four times faster than psutil and needs no import."""

import errno
import fcntl
import os
import signal
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

assert sys.platform == "linux"

_PF_EXITING = 0x4
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
# The start times in the last listing, by pid and the inode number of its directory in /proc.
_start_times: dict[tuple[int, int], int] = {}
# Whether the file system grants leases, by device number.
_lease_support: dict[int, bool] = {}


@cache
def get_boot_id() -> str:
    """Return an identifier that is unique to the current boot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def list_pids() -> list[int]:
    """List the ids of all processes."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def list_processes_started_since(earliest_start: int) -> list[tuple[int, int]]:
    """List the id and start time of each process that started at `earliest_start` or later.

    A reused pid has a new inode, so each process's start time is read only once.
    """
    global _start_times
    start_times = {}
    with os.scandir("/proc") as entries:
        keys = [(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()]
    for key in keys:
        # The kernel lists the inode number 1 if it could not create the inode.
        if key in _start_times and key[1] > 1:
            start_times[key] = _start_times[key]
        else:
            process_stat = read_process_stat(key[0])
            start_times[key] = process_stat[0] if process_stat else -1
    _start_times = start_times
    return [(pid, start) for (pid, _), start in start_times.items() if start >= earliest_start]


def read_process_stat(pid: int) -> tuple[int, int, int, float] | None:
    """Return start time, parent pid, session id and CPU seconds, or None if `pid` has exited.

    The CPU time includes reaped children.
    """
    fields = _read_stat_fields(pid)
    # A zombie with threads left is a main thread that has ended before them.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    cpu_s = sum(map(int, fields[11:15])) / _TICKS_PER_S
    return int(fields[19]), int(fields[1]), int(fields[3]), cpu_s


def is_exiting(pid: int) -> bool:
    """Return True if `pid` will run no more of its code, though it may still hold resources."""
    fields = _read_stat_fields(pid)
    return not fields or (bool(int(fields[6]) & _PF_EXITING) and int(fields[17]) <= 1)


def read_environment_variables(pid: int, names: Sequence[str]) -> list[str]:
    """Return the values of `names` in the initial environment of `pid`, with "" if unset."""
    block = b"\0" + _read_proc_file(pid, "environ")
    tails = (block.partition(b"\0%s=" % name.encode())[2] for name in names)
    return [os.fsdecode(tail.partition(b"\0")[0]) for tail in tails]


def read_command_line(pid: int) -> str:
    """Return the space-separated arguments of `pid`, or "" if they are unavailable."""
    return os.fsdecode(_read_proc_file(pid, "cmdline").rstrip(b"\0").replace(b"\0", b" "))


def read_cwd(pid: int) -> str:
    """Return the working directory of `pid`, or "" if it is unavailable."""
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return ""


def is_open_for_writing(fd: int) -> bool:
    """Return True if a process has the file of `fd` open for writing, which blocks a read lease."""
    if (error_number := _try_lease(fd)) is None:
        return False
    path = os.readlink(f"/proc/self/fd/{fd}")
    if error_number == errno.EAGAIN:
        if (device := os.fstat(fd).st_dev) not in _lease_support:
            _lease_support[device] = _probe_lease_support(os.path.dirname(path))
        if _lease_support[device]:
            return True
    # Some file systems refuse every lease. The search reads every descriptor on the machine.
    return _has_writer(path)


def _try_lease(fd: int) -> int | None:
    """Take and release a read lease on `fd`. Return the error number if it is refused."""
    try:
        # A writer that opens the file during the lease triggers a signal; SIGURG is ignored by
        # default.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno
    return None


def _probe_lease_support(directory: str) -> bool:
    """Return True if an unnamed file in `directory`, which has no writer, is granted a lease."""
    try:
        with open(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as writer:
            fd = os.open(f"/proc/self/fd/{writer.fileno()}", os.O_RDONLY)
    except OSError:
        return False
    try:
        return _try_lease(fd) is None
    finally:
        os.close(fd)


def _has_writer(path: str) -> bool:
    for pid in list_pids():
        try:
            links = list(os.scandir(f"/proc/{pid}/fd"))
        except OSError:
            continue
        for link in links:
            try:
                if os.readlink(link) == path and os.lstat(link).st_mode & 0o200:
                    return True
            except OSError:
                continue
    return False


def _read_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the command's name."""
    return _read_proc_file(pid, "stat").rpartition(b")")[2].split()


def _read_proc_file(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return b""
