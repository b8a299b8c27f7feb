"""Reads a new status snapshot whenever a watched file changes or a process exits."""

import os
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import anyio
from anyio import to_thread

from fab.view.dispatch_summary import refresh_workers
from fab.view.status_reader import FULL_SCAN_INTERVAL_S, READ_ERRORS, StatusReader, StatusSnapshot
from supervisor.system.processes import ProcessIdentity
from supervisor.system.watcher import SLOW_TICK_S, EventWatcher
from supervisor.workers.base import BaseWorker
from supervisor.workers.factory import create_worker

# kqueue needs one descriptor per directory. Directories beyond the limit are polled.
_MAX_WATCHED_DIRECTORIES = 4000 if sys.platform == "linux" else 100
_POLL_INTERVAL_S = 2.0
_WORKER_REFRESH_INTERVAL_S = 5.0


async def read_fresh_snapshot(reader: StatusReader) -> StatusSnapshot:
    """Return a snapshot from `reader`, after refreshing the workers that respond in time."""
    snapshot = await to_thread.run_sync(reader.read_snapshot)
    if not _list_workers_to_refresh(snapshot):
        return snapshot
    with anyio.move_on_after(_WORKER_REFRESH_INTERVAL_S):
        await refresh_workers(_list_workers_to_refresh(snapshot), READ_ERRORS)
    return await to_thread.run_sync(reader.read_snapshot)


async def run_refresh_loop(
    reader: StatusReader, watcher: EventWatcher, on_snapshot: Callable[[StatusSnapshot], None]
) -> None:
    """Call `on_snapshot` now and after every event of `watcher`, until cancelled."""

    def read_snapshot() -> tuple[StatusSnapshot, frozenset[str], frozenset[ProcessIdentity], float]:
        started_s = time.thread_time()
        snapshot = reader.read_snapshot()
        directories = islice(
            filter(os.path.isdir, reader.iterate_watch_directories(snapshot.rows)),
            _MAX_WATCHED_DIRECTORIES,
        )
        stored_states = [row.stored_state for row in snapshot.rows if row.stored_state]
        workers = (
            observation.record.identity
            for each in stored_states
            for observation in each.running_attempts
        )
        identities = frozenset(
            filter(None, (*workers, *(each.run_state.owner_process for each in stored_states)))
        )
        return snapshot, frozenset(directories), identities, time.thread_time() - started_s

    async def refresh_workers_periodically() -> None:
        while True:
            await refresh_workers(_list_workers_to_refresh(snapshot), READ_ERRORS)
            await anyio.sleep(_WORKER_REFRESH_INTERVAL_S)

    snapshot, directories, identities, cpu_time_s = await to_thread.run_sync(read_snapshot)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(refresh_workers_periodically)
        while True:
            subscribed = directories, identities
            with watcher.subscribe(map(Path, directories), identities) as subscription:
                subscription.tick_s = (
                    FULL_SCAN_INTERVAL_S if subscription.tick_s == SLOW_TICK_S else _POLL_INTERVAL_S
                )
                subscription.notify()
                while (directories, identities) == subscribed:
                    on_snapshot(snapshot)
                    # Limits a burst of events to 20% of one core.
                    await anyio.sleep(max(0.05, cpu_time_s * 4))
                    await subscription.wait_for_event()
                    snapshot, directories, identities, cpu_time_s = await to_thread.run_sync(
                        read_snapshot
                    )


def _list_workers_to_refresh(snapshot: StatusSnapshot) -> list[BaseWorker]:
    running = (observation for row in snapshot.rows for observation in row.running_attempts)
    workers = (create_worker(observation.dispatch, observation.record) for observation in running)
    return [worker for worker in workers if worker.needs_refresh]
