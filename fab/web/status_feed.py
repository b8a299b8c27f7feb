"""The latest status of the repository, which all pages and event streams share."""

import threading
from collections.abc import Iterator, Sequence

import anyio
from anyio.abc import TaskStatus

from fab.merge.queue_entries import get_queue_directory
from fab.project import Project
from fab.run_state.requests import get_requests_dir
from fab.view.refresh_loop import run_refresh_loop
from fab.view.rows import ChangeRow
from fab.view.status_reader import StatusReader, StatusSnapshot
from supervisor.system.watcher import EventWatcher


class _SharedReader(StatusReader):
    """A thread-safe reader that also watches the queue's files."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._lock = threading.Lock()

    def read_snapshot(self) -> StatusSnapshot:
        with self._lock:
            return super().read_snapshot()

    def iterate_watch_directories(self, rows: Sequence[ChangeRow]) -> Iterator[str]:
        yield str(get_requests_dir(self.project))
        yield str(get_queue_directory(self.project))
        yield from super().iterate_watch_directories(rows)


class StatusFeed:
    """`snapshot` follows the files while `watch_files` runs. `next_update` is set when it does."""

    def __init__(self, project: Project) -> None:
        self.reader = _SharedReader(project)
        self.snapshot = StatusSnapshot([], {})
        self.next_update = anyio.Event()
        self.is_closed = False

    async def watch_files(self, task_status: TaskStatus[None]) -> None:
        """Update `snapshot` until cancelled. The task has started once there is a first one."""
        has_started = False

        def publish_snapshot(snapshot: StatusSnapshot) -> None:
            nonlocal has_started
            self.snapshot, update, self.next_update = snapshot, self.next_update, anyio.Event()
            update.set()
            if not has_started:
                has_started = True
                task_status.started()

        with EventWatcher() as watcher:
            await run_refresh_loop(self.reader, watcher, publish_snapshot)

    def close_streams(self) -> None:
        """End the event streams, which would otherwise delay the server's shutdown."""
        self.is_closed = True
        self.next_update.set()
