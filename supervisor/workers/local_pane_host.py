"""The `PaneHost` for this machine.

A record's `TmuxLocation` shows whether its pane is alive without running tmux. fab-kit's records
have none, so tmux is queried for it once per process.
"""

import os
import shlex
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from readiness.errors import NoServerError, PaneError, PaneMissingError, TmuxError
from readiness.pane import Pane
from readiness.runner import LocalRunner, Runner
from readiness.tmux import Tmux
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, LivenessUnknownError
from supervisor.record import AttemptRecord, TmuxLocation
from supervisor.state import Liveness, LivenessReport
from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity
from supervisor.workers.base import LaunchRequest, get_watched_directories, get_worker_variables
from supervisor.workers.pane import PaneOpener, PaneSetup, get_recorded_pane

if TYPE_CHECKING:
    from supervisor.system.watcher import EventWatcher, Subscription

# No event reports a pane that is closed while its program ignores SIGHUP.
_POLL_INTERVAL_S = 3.0
_GONE = LivenessReport(Liveness.GONE)
# For each fab-kit pane that was looked up: its completed record, or why there is none.
_lookups: dict[tuple[str, str, str], AttemptRecord | LivenessReport] = {}


class LocalPaneHost:
    """The `PaneHost` whose tmux server and processes are on this machine."""

    runner: Runner = LocalRunner()

    def __init__(self, dispatch: Dispatch) -> None:
        self.dispatch = dispatch

    async def validate_request(self, record: AttemptRecord, request: LaunchRequest) -> None:
        assert request.pane is not None
        name = request.pane.get("server")
        try:
            if not request.pane.get("session"):
                await Tmux(self.runner, name).run(["has-session"])
        except PaneError as error:
            target = f'tmux socket "{name}"' if name else "the default tmux server"
            raise FabError(
                f"pane mode requires a reachable tmux server, but {target} is unreachable; "
                f"start tmux, name a server with --server, or launch headless ({error})"
            ) from None

    async def launch_attempt(
        self, record: AttemptRecord, request: LaunchRequest, open_pane: PaneOpener
    ) -> AttemptRecord:
        from supervisor.system.environment import build_worker_environment

        assert request.pane is not None
        dispatch = self.dispatch
        variables = get_worker_variables(dispatch) | {processes.WORKER_TOKEN_VARIABLE: record.token}
        is_saved = shlex.join(["grep", "-qs", record.token, str(dispatch.record_path)])
        is_launching = f"kill -0 {os.getpid()} 2>/dev/null"
        setup = PaneSetup(
            request.pane,
            str(dispatch.root),
            str(dispatch.log_path),
            build_worker_environment({**request.environment, **variables}),
            f"until {is_saved}; do {is_launching} || {is_saved} || exit 0; sleep 0.01; done",
        )
        return await open_pane(record, setup)

    def identify_pane(self, record: AttemptRecord, pane: Pane, tmux: TmuxLocation) -> AttemptRecord:
        process = processes.get_process_identity(pane.pid)
        server = processes.get_process_identity(pane.server_pid or 0)
        if process is None or server is None:
            raise PaneMissingError(f"pane {pane.id} has ended, or is in another container")
        tmux = replace(
            tmux, socket=pane.socket or "", server_pid=server.pid, server_start=server.start
        )
        return replace(
            record,
            pane_pid=pane.pid,
            process_start=process.start,
            boot_id=process.boot_id,
            location=replace(record.location, tmux=tmux),
        )

    def resolve_record(self, record: AttemptRecord) -> AttemptRecord:
        resolved = None if record.token else _lookups.get(_get_lookup_key(record))
        if not isinstance(resolved, AttemptRecord):
            return record
        return replace(
            record,
            pane_pid=resolved.pane_pid,
            process_start=resolved.process_start,
            boot_id=resolved.boot_id,
            location=resolved.location,
        )

    async def upload_prompt(self, record: AttemptRecord, path: Path) -> str:
        dispatch, root = self.dispatch, self.dispatch.root
        if path.parent == dispatch.dir != dispatch.tree_dir:
            dispatch.prepare_tree_directory()
            text, path = path.read_bytes(), dispatch.tree_dir / path.name
            files.write_atomic(path, text, files.PRIVATE_MODE, sync=False)
        return str(path.relative_to(root) if path.is_relative_to(root) else path)

    async def remove_result(self, record: AttemptRecord) -> None:
        self.dispatch.result_path.unlink(missing_ok=True)

    async def restore_result(self, record: AttemptRecord, path: Path) -> None:
        files.write_atomic(self.dispatch.result_path, path.read_bytes(), files.PRIVATE_MODE)

    def get_liveness(self, record: AttemptRecord) -> LivenessReport:
        record = self.resolve_record(record)
        if not (tmux := record.location.tmux):
            if record.pane_pid and not processes.get_process_identity(record.pane_pid):
                return _GONE
            if isinstance(report := _lookups.get(_get_lookup_key(record)), LivenessReport):
                return report
            return LivenessReport(Liveness.UNKNOWN, "tmux has not been asked")
        # A program that ignores SIGHUP outlives its pane, but the tty does not.
        if all(map(processes.is_alive, _list_identities(record))) and os.path.exists(tmux.tty):
            return LivenessReport(Liveness.ALIVE)
        return _GONE

    def get_tty_time(self, record: AttemptRecord) -> float | None:
        # Linux updates a tty's modification time in steps of 8 s.
        if tmux := self.resolve_record(record).location.tmux:
            with suppress(OSError):
                return os.stat(tmux.tty).st_mtime
        return None

    def needs_refresh(self, record: AttemptRecord) -> bool:
        return self.get_liveness(record).liveness is Liveness.UNKNOWN

    async def refresh_status(self, record: AttemptRecord) -> None:
        key = _get_lookup_key(record)
        try:
            _lookups[key] = await self._look_up_pane(record)
        except PaneMissingError, NoServerError:
            _lookups[key] = _GONE
        except TmuxError as error:
            _lookups[key] = LivenessReport(Liveness.UNKNOWN, str(error))

    @asynccontextmanager
    async def watch_state(
        self, record: AttemptRecord, watcher: EventWatcher
    ) -> AsyncIterator[Subscription]:
        if not self.dispatch.result_path.exists():
            await self._require_known_liveness(record)
        identities = _list_identities(self.resolve_record(record))
        with watcher.subscribe(get_watched_directories(self.dispatch), identities) as subscription:
            subscription.tick_s = min(subscription.tick_s, _POLL_INTERVAL_S)
            yield subscription

    async def terminate(self, record: AttemptRecord) -> bool:
        from supervisor.system.termination import terminate_process_tree
        from supervisor.workers.pane_creation import HISTORY_LINES

        await self._require_known_liveness(record)
        # Listed first, because the processes that survive SIGHUP lose their parent.
        root, token = self.resolve_record(record).identity, record.process_token
        tree = processes.ProcessTable().find_worker_processes([root] if root else [], token)
        if any(process.pid == os.getpid() for process in tree):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with suppress(PaneError):
            pane = get_recorded_pane(self, record)
            screen = await pane.capture_text(HISTORY_LINES)
            with suppress(OSError):
                files.write_atomic(self.dispatch.log_path, screen, files.PRIVATE_MODE, sync=False)
            await pane.close()
        await terminate_process_tree([process.identity for process in tree], token)
        return bool(tree)

    async def _require_known_liveness(self, record: AttemptRecord) -> None:
        if self.needs_refresh(record):
            await self.refresh_status(record)
        if self.needs_refresh(record):
            raise LivenessUnknownError(
                f"cannot tell whether {self.dispatch} runs: {self.get_liveness(record).detail}"
            )

    async def _look_up_pane(self, record: AttemptRecord) -> AttemptRecord | LivenessReport:
        """Find the pane of a fab-kit record, which has no socket and sometimes no pid."""
        pid, socket = record.pane_pid, None
        if pid and processes.read_environment_variable(pid, "TMUX_PANE") == record.pane:
            socket = processes.read_environment_variable(pid, "TMUX").rsplit(",", 2)[0]
        pane = await Pane.find_by_id(Tmux(self.runner, record.server, socket), record.pane)
        fields = ("pane_tty", "pane_dead", "start_time", "window_name", "pane_title")
        (tty, dead, server_started_s, *names), _ = await pane.read_fields(fields)
        is_same_pane = pane.pid == pid if pid else record.window in names
        # A server never reuses a pane id, so only a newer server can have reassigned it.
        if not is_same_pane or dead == "1" or int(server_started_s) > record.started_s + 1:
            return _GONE
        return self.identify_pane(record, pane, TmuxLocation(tty=tty))


def _get_lookup_key(record: AttemptRecord) -> tuple[str, str, str]:
    return record.server, record.pane, record.started_at


def _list_identities(record: AttemptRecord) -> list[ProcessIdentity]:
    """Return the pane's first process and its tmux server."""
    if not (record.identity and (tmux := record.location.tmux)):
        return []
    return [record.identity, ProcessIdentity(tmux.server_pid, tmux.server_start, record.boot_id)]
