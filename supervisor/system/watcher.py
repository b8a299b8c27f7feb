"""Notification of file changes and process exits.

Events carry no data: subscribe, read the files, then wait. Every wait also ends after
`SLOW_TICK_S`, so a lost event only causes a delay. One `EventWatcher` serves any number of
subscriptions with one inotify instance or kqueue. If those are unavailable, it polls every
`FAST_TICK_S`.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Self

import anyio

from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity

if sys.platform == "linux":
    from supervisor.system.watcher_linux import InotifyEventSource as EventSource
else:
    from supervisor.system.watcher_kqueue import KqueueEventSource as EventSource

SLOW_TICK_S = 30.0
FAST_TICK_S = 0.05


class Subscription:
    """A source of wake-ups for one waiter. `tick_s` is its fallback polling interval."""

    def __init__(self) -> None:
        self.tick_s = SLOW_TICK_S
        self._event = asyncio.Event()

    def notify(self) -> None:
        """Wake the current or next call of `wait_for_event`."""
        self._event.set()

    async def wait_for_event(self, timeout_s: float | None = None) -> None:
        """Return at the first event since the last wait, after a tick, or after `timeout_s`."""
        loop = asyncio.get_running_loop()
        # Round the deadline so that nearby ticks share one process wake-up, which is the main cost.
        due_s = loop.time() + self.tick_s
        due_s -= due_s % (self.tick_s / 10)
        if timeout_s is not None:
            due_s = min(due_s, loop.time() + timeout_s)
        timer = loop.call_at(due_s, self.notify)
        try:
            await self._event.wait()
        finally:
            timer.cancel()
        self._event.clear()


class EventWatcher:
    """A file and process watcher. Use it as a context manager inside the event loop."""

    def __enter__(self) -> Self:
        self._source = EventSource()
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    @contextmanager
    def subscribe(
        self,
        paths: Path | Iterable[Path] = (),
        identities: Iterable[ProcessIdentity] = (),
        *,
        on_write: bool = False,
    ) -> Iterator[Subscription]:
        """Subscribe to changes in the directories `paths` and to the exit of `identities`.

        A change is a file being created, closed after writing, renamed or deleted. With `on_write`,
        every write is also a change.
        """
        subscription = Subscription()
        with ExitStack() as stack:
            try:
                for path in [paths] if isinstance(paths, Path) else paths:
                    stack.callback(self._source.watch_path(path, subscription.notify, on_write))
                for identity in filter(processes.is_alive, identities):
                    with suppress(ProcessLookupError):
                        stack.callback(
                            self._source.watch_process_exit(identity.pid, subscription.notify)
                        )
            except OSError:
                subscription.tick_s = FAST_TICK_S
            if on_write and not EventSource.REPORTS_WRITES:
                subscription.tick_s = FAST_TICK_S
            yield subscription


@asynccontextmanager
async def lock_file_async(
    path: Path, timeout_s: float = files.LOCK_TIMEOUT_S
) -> AsyncIterator[None]:
    """Hold the lock on `path`, without blocking the event loop while acquiring it."""
    fd = await acquire_lock(path, timeout_s)
    try:
        yield
    finally:
        os.close(fd)


async def acquire_lock(path: Path, timeout_s: float) -> int:
    """Wait for the lock at `path`, and return the descriptor whose closing releases it."""
    delays = files.generate_lock_delays(path, timeout_s)
    while (fd := files.try_lock(path)) is None:
        await anyio.sleep(next(delays))
    return fd
