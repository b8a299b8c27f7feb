"""The interface of `watcher_linux`, implemented with kqueue."""

import asyncio
import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

assert sys.platform != "linux"

type Callback = Callable[[], None]


class KqueueEventSource:
    """A source of directory and process events for macOS and BSD."""

    # Directory events report changes to entries, not writes to the files.
    REPORTS_WRITES = False

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue = select.kqueue()
        self._listeners: dict[tuple[int, int], list[Callback]] = {}
        self._loop.add_reader(self._queue.fileno(), self._dispatch_events)

    def watch_path(self, path: Path, callback: Callback, on_write: bool) -> Callback:
        """Call `callback` when directory `path` changes. Return a function that cancels this."""
        fd = os.open(path, os.O_RDONLY)
        filter_flags = select.KQ_NOTE_WRITE | select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME

        def handle_change() -> None:
            # A new file is reported before it is written, so notify again after a delay.
            callback()
            self._loop.call_later(0.1, callback)

        remove_listener = self._add_listener(
            fd, select.KQ_FILTER_VNODE, filter_flags, handle_change
        )

        def cancel_watch() -> None:
            remove_listener()
            os.close(fd)

        return cancel_watch

    def watch_process_exit(self, pid: int, callback: Callback) -> Callback:
        """Call `callback` when `pid` exits. Return a function that cancels this."""
        return self._add_listener(pid, select.KQ_FILTER_PROC, select.KQ_NOTE_EXIT, callback)

    def close(self) -> None:
        """Close the kqueue."""
        self._loop.remove_reader(self._queue.fileno())
        self._queue.close()

    def _add_listener(
        self, ident: int, event_filter: int, filter_flags: int, callback: Callback
    ) -> Callback:
        flags = select.KQ_EV_ADD | select.KQ_EV_CLEAR
        self._queue.control([select.kevent(ident, event_filter, flags, filter_flags)], 0)
        self._listeners.setdefault((ident, event_filter), []).append(callback)

        def remove_listener() -> None:
            self._listeners[ident, event_filter].remove(callback)
            if not self._listeners[ident, event_filter]:
                del self._listeners[ident, event_filter]
                with suppress(OSError):
                    self._queue.control(
                        [select.kevent(ident, event_filter, select.KQ_EV_DELETE)], 0
                    )

        return remove_listener

    def _dispatch_events(self) -> None:
        for event in self._queue.control(None, 256, 0):
            for callback in self._listeners.get((event.ident, event.filter), []):
                callback()
