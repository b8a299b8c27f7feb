"""A worker on a host. Only the async methods load anyio and asyncssh."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from supervisor.hosts.cached_status import read_cached_status
from supervisor.record import AttemptRecord
from supervisor.state import LivenessReport
from supervisor.system.processes import ProcessIdentity
from supervisor.workers.base import BaseWorker, LaunchRequest

if TYPE_CHECKING:
    import asyncio

    from supervisor.hosts.collector import AttemptCollector
    from supervisor.hosts.monitor import PollResult
    from supervisor.system.watcher import EventWatcher, Subscription

# With more workers than this on a host, each one's log is fetched less often.
_LOGS_PER_TICK = 8

_collection_tasks: set[asyncio.Task[None]] = set()


class RemoteWorker(BaseWorker):
    """A worker whose state is polled from its host and cached in `{stage}.host`."""

    @cached_property
    def collector(self) -> AttemptCollector:
        """The collector of this attempt."""
        from supervisor.hosts.collector import AttemptCollector

        return AttemptCollector(self.dispatch, self.record)

    async def validate_request(self, request: LaunchRequest) -> None:
        from supervisor.hosts.check import require_host_programs

        await require_host_programs(self.record.host, self.record.host_spec, ("git",))

    async def launch_attempt(self, request: LaunchRequest) -> AttemptRecord:
        from supervisor.hosts.launcher import launch_headless

        self.record = await launch_headless(self.dispatch, self.record, request.command)
        return self.record

    def get_process_identity(self) -> ProcessIdentity | None:
        return None

    def get_liveness(self) -> LivenessReport:
        return read_cached_status(self.dispatch, self.record).liveness_report

    @property
    def needs_refresh(self) -> bool:
        return not read_cached_status(self.dispatch, self.record).is_finalized

    async def refresh_status(self) -> None:
        await self.collector.apply_report(
            await self.collector.monitor.poll_attempt(self.record.process_token)
        )

    async def terminate(self) -> bool:
        if not self.needs_refresh:
            return False
        async with self.collector.lock_attempt() as current:
            return current and await self.collector.terminate()

    @asynccontextmanager
    async def watch_state(self, watcher: EventWatcher) -> AsyncIterator[Subscription]:
        """Collect in a task that is not awaited: a task group would wrap the caller's errors."""
        import asyncio

        import anyio

        with watcher.subscribe(self.dispatch.dir) as subscription:
            scope = anyio.CancelScope()

            async def collect_until_cancelled() -> None:
                with scope:
                    await self._apply_poll_results()

            if self.needs_refresh:
                _collection_tasks.add(task := asyncio.create_task(collect_until_cancelled()))
                task.add_done_callback(_collection_tasks.discard)
            try:
                yield subscription
            finally:
                scope.cancel()

    async def _apply_poll_results(self) -> None:
        """Apply the latest poll result. An exit is final, so a slower poll never replaces it."""
        import asyncio

        from supervisor.hosts.monitor import TICK_S
        from supervisor.hosts.status_report import RemoteProcessState

        collector, has_result = self.collector, asyncio.Event()
        latest: list[PollResult] = []

        def store_result(poll_result: PollResult) -> None:
            if not (
                latest and getattr(latest[0], "process_state", None) is RemoteProcessState.EXITED
            ):
                latest[:] = [poll_result]
            has_result.set()

        log_due = 0.0
        with collector.monitor.watch_attempt(self.record.process_token, store_result):
            while True:
                await has_result.wait()
                has_result.clear()
                if fetch_log := time.monotonic() >= log_due:
                    log_due = time.monotonic() + TICK_S * (
                        collector.monitor.watched_count // _LOGS_PER_TICK
                    )
                await collector.apply_report(latest.pop(), fetch_log=fetch_log)
