"""The `PaneHost` for another machine. Only its async methods load anyio and asyncssh."""

import os
import shlex
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from readiness.errors import PaneError
from readiness.pane import Pane
from readiness.runner import CommandOutput, Runner
from supervisor.dispatch_paths import DISPATCH_DIR, Dispatch
from supervisor.errors import FabError
from supervisor.hosts.errors import HostUnreachableError
from supervisor.record import AttemptRecord, HostSpec, TmuxLocation
from supervisor.state import LivenessReport
from supervisor.storage import files
from supervisor.system.processes import WORKER_TOKEN_VARIABLE
from supervisor.workers.base import LaunchRequest
from supervisor.workers.pane import PaneOpener, PaneSetup, get_recorded_pane
from supervisor.workers.remote import RemoteWorker

if TYPE_CHECKING:
    from supervisor.system.watcher import EventWatcher, Subscription

SESSION_NAME = "fab"


@dataclass(frozen=True)
class HostRunner:
    """The `Runner` that executes commands on a host."""

    host_spec: HostSpec

    async def run(self, argv: Sequence[str], stdin: str, timeout_s: float) -> CommandOutput:
        """Run `argv` on the host. Raises ConnectionError if the host is unreachable."""
        from supervisor.hosts.client import get_host_client

        try:
            exit_code, stdout, stderr = await get_host_client(self.host_spec).run_command(
                "exec", *argv, stdin=os.fsencode(stdin), timeout_s=timeout_s
            )
        except HostUnreachableError as error:
            raise ConnectionError(str(error)) from None
        with stdout:
            return CommandOutput(exit_code, os.fsdecode(stdout.read()), stderr)


class RemotePaneHost:
    """The `PaneHost` that runs tmux on a host and monitors the pane through a `RemoteWorker`."""

    def __init__(self, dispatch: Dispatch, host_spec: HostSpec) -> None:
        self.dispatch = dispatch
        self.host_spec = host_spec
        self.runner: Runner = HostRunner(host_spec)

    async def validate_request(self, record: AttemptRecord, request: LaunchRequest) -> None:
        from supervisor.hosts.check import require_host_programs

        if self.host_spec.sbatch_options is not None:
            raise FabError(
                f"host {record.host} runs Slurm jobs, which have no pane; launch with --headless"
            )
        await require_host_programs(record.host, self.host_spec, ("git", "tmux", "stty"))

    async def launch_attempt(
        self, record: AttemptRecord, request: LaunchRequest, open_pane: PaneOpener
    ) -> AttemptRecord:
        from supervisor.hosts.client import get_host_client
        from supervisor.hosts.launcher import launch_remote

        assert request.pane is not None
        token = record.process_token
        options = {
            "server": request.pane.get("server", ""),
            "session": request.pane.get("session") or SESSION_NAME,
        }

        async def open_remote_pane(record: AttemptRecord, paths: str) -> AttemptRecord:
            script, attempt_directory, cwd = paths.splitlines()
            barrier = _build_start_barrier(script, attempt_directory, token)
            setup = PaneSetup(options, cwd, f"{attempt_directory}/run.log", {}, barrier)
            record = await open_pane(record, setup)
            assert record.location.tmux
            await get_host_client(self.host_spec).call_for_text(
                "claim_pane", token, record.pane_pid, record.location.tmux.tty
            )
            return record

        variables = {WORKER_TOKEN_VARIABLE: token}
        record = await launch_remote(
            self.dispatch, record, variables, b"", ["prepare_pane"], open_remote_pane
        )
        if not record.pane:
            raise HostUnreachableError(f"host {record.host} is {self.get_liveness(record).detail}")
        return record

    def identify_pane(self, record: AttemptRecord, pane: Pane, tmux: TmuxLocation) -> AttemptRecord:
        from supervisor.hosts.transport import format_ssh_destination

        destination = format_ssh_destination(self.host_spec.ssh_destination)
        attach = shlex.join(["tmux", "-S", pane.socket or "", "attach", "-t", pane.id])
        tmux = replace(
            tmux,
            socket=pane.socket or "",
            server_pid=pane.server_pid or 0,
            attach_command=f"ssh -t {destination} {shlex.quote(attach)}",
        )
        return replace(record, pane_pid=pane.pid, location=replace(record.location, tmux=tmux))

    def resolve_record(self, record: AttemptRecord) -> AttemptRecord:
        return record

    async def upload_prompt(self, record: AttemptRecord, path: Path) -> str:
        """Upload the prompt and the current tree, unless a pending delivery may have started it."""
        from supervisor.hosts.client import build_write_command
        from supervisor.hosts.launcher import sync_remote_tree

        dispatch = self.dispatch
        name = path.name if path.parent == dispatch.dir else f"{dispatch.stage}-given.md"
        remote_path = f"{DISPATCH_DIR}/{dispatch.change}/{name}"
        if not record.pending_delivery:
            collector = RemoteWorker(dispatch, record).collector
            async with collector.lock_attempt() as is_current:
                if is_current:
                    script = build_write_command(shlex.quote(remote_path), path.read_bytes())
                    await sync_remote_tree(collector, script)
        return remote_path

    async def remove_result(self, record: AttemptRecord) -> None:
        collector = RemoteWorker(self.dispatch, record).collector
        async with collector.lock_attempt():
            await self._put_file(record, "result", b"")
            replace(collector.cached_status, result_checksum="").save_status(self.dispatch)
            self.dispatch.result_path.unlink(missing_ok=True)

    async def restore_result(self, record: AttemptRecord, path: Path) -> None:
        async with RemoteWorker(self.dispatch, record).collector.lock_attempt():
            await self._put_file(record, "result", result := path.read_bytes())
            files.write_atomic(self.dispatch.result_path, result, files.PRIVATE_MODE)

    def get_liveness(self, record: AttemptRecord) -> LivenessReport:
        return RemoteWorker(self.dispatch, record).get_liveness()

    def get_tty_time(self, record: AttemptRecord) -> float | None:
        return None

    def needs_refresh(self, record: AttemptRecord) -> bool:
        return RemoteWorker(self.dispatch, record).needs_refresh

    async def refresh_status(self, record: AttemptRecord) -> None:
        await RemoteWorker(self.dispatch, record).refresh_status()

    def watch_state(
        self, record: AttemptRecord, watcher: EventWatcher
    ) -> AbstractAsyncContextManager[Subscription]:
        return RemoteWorker(self.dispatch, record).watch_state(watcher)

    async def terminate(self, record: AttemptRecord) -> bool:
        from supervisor.workers.pane_creation import HISTORY_LINES

        was_closed = False
        if self.needs_refresh(record):
            with suppress(PaneError, FabError):
                pane = get_recorded_pane(self, record)
                screen = await pane.capture_text(HISTORY_LINES)
                await self._put_file(record, "run.log", os.fsencode(screen))
                await pane.close()
                was_closed = True
        return await RemoteWorker(self.dispatch, record).terminate() or was_closed

    async def _put_file(self, record: AttemptRecord, name: str, data: bytes) -> None:
        from supervisor.hosts.client import get_host_client

        await get_host_client(self.host_spec).call_for_text(
            "put_file", record.process_token, name, len(data), stdin=data
        )


def _build_start_barrier(script: str, attempt_directory: str, token: str) -> str:
    """Return shell code that waits for the claim, then loads the host's environment."""
    wait = shlex.join(["sh", script, "await_claim", token])
    login, settings = (shlex.quote(f"{attempt_directory}/{name}") for name in ("login", "settings"))
    load = f". {login} && attempt={shlex.quote(attempt_directory)} && . {settings}"
    return f"{wait} $$ && {load} && rm {login} {settings} || exit"
