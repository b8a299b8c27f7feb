"""A worker in a tmux pane, and the interface to the machine that the pane is on.

The pane is opened with no prompt; `supervisor.pane_delivery` delivers one.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from readiness.errors import PaneError, PaneMissingError
from readiness.pane import Pane
from readiness.runner import Runner
from readiness.tmux import Tmux
from supervisor import timestamps
from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptRecord, TmuxLocation
from supervisor.state import QUIET_AFTER_S, Liveness, LivenessReport
from supervisor.system.processes import ProcessIdentity
from supervisor.workers.base import BaseWorker, LaunchRequest

if TYPE_CHECKING:
    from supervisor.system.watcher import EventWatcher, Subscription


class PaneSetup(NamedTuple):
    """The parameters of a new pane, with paths as its machine resolves them.

    `options` select the placement. tmux saves the last screen to `log_path`. `start_barrier` is
    shell code that returns once the record is saved, and exits if the launch is abandoned.
    """

    options: Mapping[str, Any]
    cwd: str
    log_path: str
    environment: dict[str, str]
    start_barrier: str


# Opens the pane of a record, and returns the record as it was saved.
type PaneOpener = Callable[[AttemptRecord, PaneSetup], Awaitable[AttemptRecord]]


class PaneHost(Protocol):
    """The machine that a pane is on. Methods named as in `BaseWorker` have the same contract."""

    runner: Runner

    async def validate_request(self, record: AttemptRecord, request: LaunchRequest) -> None:
        """Raise if this machine cannot open the pane."""

    async def launch_attempt(
        self, record: AttemptRecord, request: LaunchRequest, open_pane: PaneOpener
    ) -> AttemptRecord:
        """Prepare the machine, call `open_pane`, and release the start barrier."""

    def identify_pane(self, record: AttemptRecord, pane: Pane, tmux: TmuxLocation) -> AttemptRecord:
        """Return `record` with `tmux` and the other fields that identify `pane` later."""

    def resolve_record(self, record: AttemptRecord) -> AttemptRecord:
        """Return `record`, completed by `refresh_status` if fab-kit wrote it."""

    async def upload_prompt(self, record: AttemptRecord, path: Path) -> str:
        """Make the prompt at `path` readable by the agent, and return its path there."""

    async def remove_result(self, record: AttemptRecord) -> None:
        """Remove the result, which has been archived, before a continuation."""

    async def restore_result(self, record: AttemptRecord, path: Path) -> None:
        """Restore the result from its archived copy at `path`."""

    def get_liveness(self, record: AttemptRecord) -> LivenessReport:
        """Return the pane's liveness from local information."""

    def get_tty_time(self, record: AttemptRecord) -> float | None:
        """Return the modification time of the pane's tty, if this machine can read it."""

    def needs_refresh(self, record: AttemptRecord) -> bool:
        """Return True if `get_liveness` depends on a call of `refresh_status`."""

    async def refresh_status(self, record: AttemptRecord) -> None:
        """Update `get_liveness` and the local files."""

    def watch_state(
        self, record: AttemptRecord, watcher: EventWatcher
    ) -> AbstractAsyncContextManager[Subscription]:
        """Subscribe to the events that can change the state."""

    async def terminate(self, record: AttemptRecord) -> bool:
        """Save the screen as the log, close the pane and terminate its processes."""


def get_recorded_pane(host: PaneHost, record: AttemptRecord) -> Pane:
    """Return the pane of `record`. Raises PaneMissingError for an unresolved fab-kit record."""
    record = host.resolve_record(record)
    if not (location := record.location.tmux):
        raise PaneMissingError(f"pane {record.pane} not found")
    tmux = Tmux(host.runner, socket=location.socket or None)
    return Pane(tmux, record.pane, record.pane_pid, location.server_pid or None)


class PaneWorker(BaseWorker):
    """A worker in a tmux pane on `host`."""

    def __init__(self, dispatch: Dispatch, record: AttemptRecord, host: PaneHost) -> None:
        super().__init__(dispatch, record)
        self.host = host

    def get_pane(self) -> Pane:
        """Return the pane. Raises PaneMissingError for an unresolved fab-kit record."""
        return get_recorded_pane(self.host, self.record)

    async def validate_request(self, request: LaunchRequest) -> None:
        await self.host.validate_request(self.record, request)

    async def launch_attempt(self, request: LaunchRequest) -> AttemptRecord:
        open_pane = partial(self._open_pane, request.command)
        self.record = await self.host.launch_attempt(self.record, request, open_pane)
        return self.record

    def get_process_identity(self) -> ProcessIdentity | None:
        return self.host.resolve_record(self.record).identity

    def get_liveness(self) -> LivenessReport:
        report = self.host.get_liveness(self.record)
        if report.liveness is Liveness.ALIVE:
            return LivenessReport(Liveness.ALIVE, self._describe_inactivity())
        return report

    def get_last_output_time(self) -> float:
        return self.host.get_tty_time(self.record) or super().get_last_output_time()

    @property
    def needs_refresh(self) -> bool:
        return self.host.needs_refresh(self.record)

    async def refresh_status(self) -> None:
        await self.host.refresh_status(self.record)

    @asynccontextmanager
    async def watch_state(self, watcher: EventWatcher) -> AsyncIterator[Subscription]:
        async with self.host.watch_state(self.record, watcher) as subscription:
            yield subscription

    async def terminate(self) -> bool:
        return await self.host.terminate(self.record)

    async def _open_pane(
        self, command: str, record: AttemptRecord, setup: PaneSetup
    ) -> AttemptRecord:
        import anyio

        from readiness.pane_creation import open_pane
        from supervisor.workers.pane_creation import open_worker_pane

        server = setup.options.get("server", "")
        tmux = Tmux(self.host.runner, server)

        async def create_pane(placement: Sequence[str]) -> Pane:
            return await open_pane(
                tmux,
                command,
                cwd=setup.cwd,
                environment=setup.environment,
                placement=placement,
                name=record.window,
                prelude=setup.start_barrier,
            )

        # A pane with no record would wait at its start barrier for as long as this process lives.
        with anyio.CancelScope(shield=True):
            opened = await open_worker_pane(tmux, setup.options, create_pane, setup.log_path)
            pane = opened.pane
            location = TmuxLocation(
                tty=opened.tty,
                is_split=opened.is_split,
                split_failure_reason=opened.split_failure_reason,
            )
            try:
                record = replace(record, pane=pane.id, server=server)
                record = self.host.identify_pane(record, pane, location)
                self.dispatch.save_record(record)
            except OSError, PaneError:
                with suppress(PaneError):
                    await pane.close()
                raise
        return record

    def _describe_inactivity(self) -> str:
        if self.record.pending_delivery:
            return "delivery unconfirmed"
        if not self.record.is_delivered:
            return "no prompt yet"
        idle_s = time.time() - max(self.get_last_output_time(), self.record.started_s)
        return f"silent for {timestamps.format_duration(idle_s)}" if idle_s >= QUIET_AFTER_S else ""
