"""File reads, writes and locks that lose no data on a kill or a full disk.

Every write is a rename or an append. Locks are flocks, which the kernel releases when the holder
exits, so they cannot become stale.
"""

import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from supervisor.errors import BadFileError, FabError

MAX_TEXT_BYTES = 16 * 1024 * 1024
LOCK_TIMEOUT_S = 30.0
# How often a thread that waits for another one checks its timeout.
_THREAD_LOCK_INTERVAL_S = 0.25
PRIVATE_MODE = 0o600
BOM = "\ufeff"


class _ThreadQueue:
    """The threads of this process that need one file lock. Only the holder of `lock` polls it."""

    def __init__(self) -> None:
        self.lock, self.acquisition_count = threading.Lock(), 0


_thread_queues: WeakValueDictionary[Path, _ThreadQueue] = WeakValueDictionary()


@lru_cache(maxsize=4096)
def join_path(directory: Path, name: str) -> Path:
    """Return `directory / name`, cached: on hot paths, joining costs as much as a file read."""
    return directory / name


def read_raw_text(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return a file's text with its BOM and line endings as saved."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit_bytes:
            raise BadFileError(path, f"is over the limit of {limit_bytes >> 20} MiB; shorten it")
        data = file.read()
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFileError(path, "is not UTF-8 text; save it as UTF-8", line) from None


def normalize_text(raw: str) -> str:
    """Remove the BOM from `raw` and convert every line ending to a newline."""
    return raw.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the text of `path`, without a BOM and with newline line endings."""
    return normalize_text(read_raw_text(path, limit_bytes))


def write_text(path: Path, text: str) -> None:
    """Replace a user-editable file, preserving its BOM and line endings."""
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        previous_data = file.read()
        if previous_data.count(b"\r\n") * 2 > previous_data.count(b"\n"):
            text = text.replace("\n", "\r\n")
        if previous_data.startswith(BOM.encode()):
            text = BOM + text
    write_atomic(path, text)


def write_atomic(
    path: Path, data: str | bytes, mode: int | None = None, *, sync: bool = True
) -> None:
    """Replace `path` atomically, following a symlink. Without `mode`, the file keeps its mode.

    `sync=False` skips fsync, for files that are irrelevant after a reboot.
    """
    target = resolve_symlink(path)
    if mode is None:
        with suppress(FileNotFoundError):
            mode = stat.S_IMODE(target.stat().st_mode)
    temporary_path = os.path.join(os.path.dirname(target), f".fab-tmp-{os.urandom(6).hex()}")
    try:
        fd = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        try:
            if mode is not None:
                os.fchmod(fd, mode)
            _write_all(fd, data)
            if sync:
                os.fsync(fd)
        finally:
            os.close(fd)
        os.replace(temporary_path, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise OSError(error.errno, error.strerror, str(path)) from None


def resolve_symlink(path: Path) -> Path:
    """Return the final target of `path` if it is a symlink, otherwise `path`."""
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


def _write_all(fd: int, data: str | bytes) -> None:
    remaining = memoryview(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
    while remaining:
        remaining = remaining[os.write(fd, remaining) :]


def write_state(path: Path, text: str) -> None:
    """Replace a private state file whose write latency delays the next stage.

    Only the first version is fsynced. ext4 and btrfs write a file's data before a rename that
    replaces another file, so a power failure leaves at worst an older version, which is safe to
    resume from.
    """
    write_atomic(path, text, PRIVATE_MODE, sync=not path.exists())


def append_lines(path: Path, text: str, mode: int = 0o666) -> None:
    """Append all of `text` or none of it. A line that a crash truncated is terminated first."""
    fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, mode)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        size = os.fstat(fd).st_size
        if size and os.pread(fd, 1, size - 1) != b"\n":
            text = "\n" + text
        try:
            _write_all(fd, text)
        except OSError as error:
            os.ftruncate(fd, size)
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(fd)


def create_private_directory(path: Path) -> Path:
    """Create directory `path` with mode 0700 and a `.gitignore` that ignores its contents."""
    if not (ignore_path := join_path(path, ".gitignore")).exists():
        path.mkdir(mode=0o700, exist_ok=True)
        write_atomic(ignore_path, "*\n")
    return path


def try_lock(path: Path) -> int | None:
    """Lock `path` and return a descriptor to close for release, or None if it is locked."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder may have unlinked the file; a lock on that inode excludes no one.
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        except BlockingIOError:
            os.close(fd)
            return None
        except FileNotFoundError:
            pass
        os.close(fd)


def generate_lock_delays(path: Path, timeout_s: float) -> Iterator[float]:
    """Yield the delays between attempts to lock `path`. Raise FabError after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    delay_s = 0.0005
    while time.monotonic() < deadline:
        yield delay_s
        delay_s = min(delay_s * 2, 0.02)
    raise FabError(
        f"{path} has been locked by another process for {timeout_s:.0f} s; "
        "wait for that process to finish or terminate it, then retry"
    )


@contextmanager
def lock_file(path: Path, timeout_s: float = LOCK_TIMEOUT_S) -> Iterator[None]:
    """Hold the lock on `path`, blocking to acquire it. Async code uses `lock_file_async`.

    `timeout_s` restarts whenever another thread acquires it, so a long queue is not an error.
    """
    queue = _thread_queues.setdefault(path, _ThreadQueue())
    delays, acquisition_count = generate_lock_delays(path, timeout_s), queue.acquisition_count
    while True:
        is_first = queue.lock.acquire(timeout=_THREAD_LOCK_INTERVAL_S)
        if acquisition_count != queue.acquisition_count:
            delays, acquisition_count = (
                generate_lock_delays(path, timeout_s),
                queue.acquisition_count,
            )
        if is_first:
            break
        next(delays)
    try:
        while (fd := try_lock(path)) is None:
            time.sleep(next(delays))
        queue.acquisition_count += 1
        try:
            yield
        finally:
            os.close(fd)
    finally:
        queue.lock.release()


@contextmanager
def lock_temporary_file(path: Path) -> Iterator[None]:
    """Hold the lock on `path` and delete the file on release, for locks among user files."""
    with lock_file(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
