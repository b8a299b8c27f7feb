"""Events from inotify and pidfds. A method raises OSError if its mechanism is unavailable."""

import asyncio
import ctypes
import errno
import os
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from asyncinotify import Inotify, Mask, Watch

assert sys.platform == "linux"

type Callback = Callable[[], None]
_CHANGE_MASK = Mask.CLOSE_WRITE | Mask.MOVE | Mask.CREATE | Mask.DELETE | Mask.DELETE_SELF
# Descriptors reserved for subprocesses and files, however many workers are watched.
_RESERVED_FD_COUNT = 128
_LIBC = ctypes.CDLL(None, use_errno=True)
_PIDFD_OPEN = 434


class InotifyEventSource:
    """A source of directory and process events for Linux."""

    REPORTS_WRITES = True

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._inotify: Inotify | None = None
        self._listeners: dict[Watch | None, list[Callback]] = {}

    def watch_path(self, path: Path, callback: Callback, on_write: bool) -> Callback:
        """Call `callback` when directory `path` changes. Return a function that cancels this."""
        if self._inotify is None:
            self._inotify = Inotify(sync_timeout=0)
            self._loop.add_reader(self._inotify.fd, self._dispatch_events, self._inotify)
        inotify = self._inotify
        mask = _CHANGE_MASK | Mask.MODIFY if on_write else _CHANGE_MASK
        watch = inotify.add_watch(path, mask | Mask.MASK_ADD)
        self._listeners.setdefault(watch, []).append(callback)

        def cancel_watch() -> None:
            self._listeners[watch].remove(callback)
            if not self._listeners[watch]:
                del self._listeners[watch]
                with suppress(OSError):
                    inotify.rm_watch(watch)

        return cancel_watch

    def watch_process_exit(self, pid: int, callback: Callback) -> Callback:
        """Call `callback` once when `pid` exits. Return a function that cancels this."""
        # Not os.pidfd_open, which portable builds of Python lack.
        fd: int = _LIBC.syscall(_PIDFD_OPEN, pid, 0)
        if fd < 0:
            raise OSError(ctypes.get_errno(), "pidfd_open failed")
        if fd > resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_FD_COUNT:
            os.close(fd)
            raise OSError(errno.EMFILE, "too few descriptors are left")

        def handle_exit() -> None:
            self._loop.remove_reader(fd)
            callback()

        def cancel_watch() -> None:
            self._loop.remove_reader(fd)
            os.close(fd)

        self._loop.add_reader(fd, handle_exit)
        return cancel_watch

    def close(self) -> None:
        """Close the inotify instance in a background thread."""
        if self._inotify:
            self._loop.remove_reader(self._inotify.fd)
            # The kernel takes about 10 ms to close an instance that has had watches.
            threading.Thread(target=self._inotify.close, daemon=True).start()

    def _dispatch_events(self, inotify: Inotify) -> None:
        while event := inotify.sync_get():
            if Mask.Q_OVERFLOW in event.mask:
                callbacks = [listener for group in self._listeners.values() for listener in group]
            else:
                callbacks = self._listeners.get(event.watch, [])
            for callback in callbacks:
                callback()
