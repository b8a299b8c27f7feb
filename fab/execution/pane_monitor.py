"""Supervision of pane workers in a run: prompt delivery, timeouts, limits and idle detection."""

import math
import os
import re
import shlex
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from fab.config.cascade import Config
from fab.execution.pane_screens import find_limit_message, is_clock_tick, is_turn_running
from fab.execution.worker_pool import get_worker_slot
from fab.project import Project
from fab.run_state.model import Stop, StopCode, StoppedError
from readiness.errors import InputNotEmptyError, PaneError, PaneMissingError
from readiness.input_lock import format_snippet, read_pane_snapshot
from readiness.pane import Pane
from readiness.readiness_probe import wait_for_screen_change
from supervisor import dispatch as supervise
from supervisor import health, pane_delivery
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, LivenessUnknownError
from supervisor.observe import read_observation
from supervisor.record import AttemptRecord
from supervisor.state import QUIET_AFTER_S, DispatchState, Liveness, TerminationReason
from supervisor.storage import files, yaml
from supervisor.system import processes
from supervisor.workers.base import LaunchRequest
from supervisor.workers.factory import create_pane_worker, create_worker
from supervisor.workers.placement import WINDOW_SIZE_ARGS

if TYPE_CHECKING:
    from fab.execution.context import ChangeContext

_POLLS_PER_IDLE_TIMEOUT = 6
_RETRY_DELAY_S = 2.0
# A limit counts once the screen has shown it, unchanged, for this long.
_LIMIT_CONFIRMATION_S = 2.0
_TIMEOUT_EXIT_CODE = 124
# A blocking dialog is probed at this interval even if the screen is unchanged.
_REPROBE_INTERVAL_S = 300.0
_CONTINUE_TIMEOUT_S = 20.0
_SETTLE_INTERVAL_S = 2.0
_SETTLE_POLL_S = 0.2
# A screen that shows a clock never stops changing.
_SETTLE_TIMEOUT_S = 60.0


async def open_detached_session(project: Project) -> tuple[str, str]:
    """Create a tmux session for the workers of `project`. Return its name and a user notice.

    A placeholder window keeps the session open until this process exits; after that, the session
    closes with its last worker.
    """
    session = "fab-" + re.sub(r"[^\w-]", "-", project.root.name, flags=re.ASCII)
    banner = "Each worker of `fab run` has a window here. To choose one: the prefix key, then w."
    script = f"echo {shlex.quote(banner)}; while kill -0 {os.getpid()}; do sleep 1; done"

    def open_placeholder_window() -> None:
        from readiness.sessions import open_detached_window

        open_detached_window(session, "fab", ("/bin/sh", "-c", script), WINDOW_SIZE_ARGS)

    try:
        await anyio.to_thread.run_sync(open_placeholder_window)
    except PaneError as error:
        raise FabError(f"--pane needs tmux, but {error}; install it, or run headless") from None
    return session, f"the workers are in a tmux session; watch them with: tmux attach -t {session}"


async def continue_in_pane(
    dispatch: Dispatch, prompt: str, request: LaunchRequest
) -> AttemptRecord | None:
    """Deliver the rework `prompt` to the finished, live pane worker of `dispatch`.

    Returns the new attempt record, or None if a new worker must be launched for `request`.
    """
    observation = await supervise.refresh_observation(dispatch)
    if (
        not observation
        or observation.state is not DispatchState.DONE
        or observation.liveness_report.liveness is not Liveness.ALIVE
    ):
        return None
    record = observation.record
    if (record.mode, record.spawn_cmd, record.host) != ("pane", request.command, request.host):
        return None
    path = dispatch.get_file_path("-continuation.md")
    files.write_atomic(path, prompt, files.PRIVATE_MODE, sync=False)
    try:
        record = await pane_delivery.deliver_prompt(
            dispatch,
            path,
            metadata=request.metadata,
            allow_repeat=True,
            timeout_s=_CONTINUE_TIMEOUT_S,
        )
    except PaneError, FabError:
        current_record = dispatch.load_record()
        if current_record and current_record.token != record.token:
            # The worker may have received the prompt, so it must not run beside its replacement.
            await supervise.kill_dispatch(dispatch)
        return None
    if request.prompt is not None:
        # `fab dispatch restart` starts a new worker, which needs the full prompt.
        files.write_atomic(dispatch.prompt_path, request.prompt, files.PRIVATE_MODE, sync=False)
    return record


async def monitor_pane(context: ChangeContext, dispatch: Dispatch) -> None:
    """Deliver the prompt, then watch for idleness until cancelled.

    The caller detects the completion of the worker.
    """
    deadline_s = None
    try:
        while (
            (observation := read_observation(dispatch))
            and observation.is_running
            and observation.record.pane
        ):
            monitor = _PaneMonitor(context, dispatch, observation.record)
            try:
                if not observation.record.is_delivered:
                    await monitor.deliver_prompt()
                # The event loop's clock does not advance while the machine is suspended.
                timeout_s = observation.record.timeout_s or math.inf
                deadline_s = deadline_s or anyio.current_time() + timeout_s
                await monitor.supervise_turn(deadline_s)
            except PaneMissingError, pane_delivery.NotWaitingError, LivenessUnknownError:
                pass
            except PaneError as error:
                # An unreachable host is retried without involving the user.
                if not observation.record.host:
                    monitor.request_user_action(f"cannot be reached: {error}", "")
            await anyio.sleep(_RETRY_DELAY_S)
    finally:
        # A result can arrive before the delivery is confirmed, and proves the delivery.
        with anyio.CancelScope(shield=True), suppress(FabError, OSError):
            if (
                (observation := read_observation(dispatch))
                and observation.state is DispatchState.DONE
                and observation.record.pending_delivery
            ):
                await pane_delivery.mark_delivered(dispatch, observation.record)


async def wait_for_stable_result(dispatch: Dispatch) -> None:
    """Wait until a pane worker has finished writing its result, which may take several edits.

    Returns once neither the result file nor the screen has changed for `_SETTLE_INTERVAL_S`, once
    the pane's program has exited, or after `_SETTLE_TIMEOUT_S`.
    """
    previous, changed_at = None, time.monotonic()
    with anyio.move_on_after(_SETTLE_TIMEOUT_S):
        while (
            observation := await supervise.refresh_observation(dispatch)
        ) and observation.record.pane:
            if observation.liveness_report.liveness is Liveness.GONE:
                return
            screen = content = None
            with suppress(PaneError, LivenessUnknownError):
                screen = (
                    await read_pane_snapshot(
                        create_pane_worker(dispatch, observation.record).get_pane()
                    )
                ).screen
            with suppress(OSError), dispatch.result_path.open("rb") as file:
                content = file.read(yaml.MAX_BYTES)
            if (screen, content) != previous:
                previous, changed_at = (screen, content), time.monotonic()
            elif time.monotonic() - changed_at >= _SETTLE_INTERVAL_S:
                return
            await anyio.sleep(_SETTLE_POLL_S)


async def reap_if_configured(dispatch: Dispatch, config: Config) -> None:
    """Close a finished pane if `dispatch.reap_done` is set. A failure does not stop the change."""
    if config.get("dispatch.reap_done"):
        with suppress(FabError):
            await reap_finished_pane(dispatch)


async def reap_finished_pane(dispatch: Dispatch) -> bool:
    """Terminate the pane worker of `dispatch` if it is done and alive. Return True if it was."""
    async with supervise.lock_dispatch(dispatch):
        observation = await supervise.refresh_observation(dispatch)
        if (
            not observation
            or observation.state is not DispatchState.DONE
            or observation.liveness_report.liveness is Liveness.GONE
        ):
            return False
        return await create_worker(dispatch, observation.record).terminate()


class _PaneMonitor:
    def __init__(self, context: ChangeContext, dispatch: Dispatch, record: AttemptRecord) -> None:
        self.context, self.dispatch, self.record = context, dispatch, record

    @property
    def pane(self) -> Pane:
        return create_pane_worker(self.dispatch, self.record).get_pane()

    async def deliver_prompt(self) -> None:
        while True:
            try:
                await pane_delivery.deliver_prompt(self.dispatch)
            except PaneError as error:
                if error.exit_code != 1:
                    raise
                self.request_user_action(_describe_delivery_error(error), error.snippet)
                screen = (await read_pane_snapshot(self.pane)).screen
                if format_snippet(screen) == error.snippet:
                    await wait_for_screen_change(self.pane, screen, _REPROBE_INTERVAL_S)
                else:
                    await anyio.sleep(_RETRY_DELAY_S / 4)
            else:
                self.report_resumed("prompt-delivered", f"pane {self.record.pane} has its prompt")
                return

    async def supervise_turn(self, deadline_s: float) -> None:
        """Close the pane when it shows a limit, or at `deadline_s` on the event loop's clock."""
        with anyio.CancelScope(deadline=deadline_s) as scope:
            message = await self._wait_for_limit()
        if scope.cancelled_caught:
            message = f"fab: ending the worker: the deadline passed after {self.record.timeout_s} s"
            await self._fail_attempt(_TIMEOUT_EXIT_CODE, message, TerminationReason.TIMEOUT)
        else:
            await self._fail_attempt(1, message)

    async def _fail_attempt(
        self, exit_code: int, message: str, reason: TerminationReason | None = None
    ) -> None:
        """Close the pane, and leave the files of a headless worker that failed with `message`."""
        dispatch = self.dispatch
        # The caller cancels this task as soon as the pane is gone.
        with anyio.CancelScope(shield=True):
            async with supervise.lock_dispatch(dispatch):
                current = await supervise.refresh_observation(dispatch)
                if not (
                    current and current.is_running and current.record.token == self.record.token
                ):
                    return
                if reason:
                    supervise.record_termination_reason(dispatch, reason)
                files.write_atomic(dispatch.exit_path, f"{exit_code}\n", files.PRIVATE_MODE)
                await create_worker(dispatch, current.record).terminate()
                files.append_lines(dispatch.log_path, f"\n{message}\n", files.PRIVATE_MODE)

    async def _wait_for_limit(self) -> str:
        """Return the message of a limit on the screen, and report idleness meanwhile.

        A screen on which only a clock changes is unchanged. Nothing is typed.
        """
        stall_s = self.context.run.launch_options.stall_s or math.inf
        idle_timeout_s = min(stall_s, QUIET_AFTER_S)
        screen, changed_at, scanned_at = "", time.monotonic(), time.time()
        while True:
            snapshot = await read_pane_snapshot(self.pane)
            previous, screen = screen, "\n".join(snapshot.screen.rows)
            is_waiting_for_user = self.context.state.is_waiting_for_user
            unchanged_s = time.monotonic() - changed_at
            limit_message = find_limit_message(screen, time.time())
            # A running turn may wait for the model, or for a silent command, for a long time.
            timeout_s = stall_s if is_turn_running(screen) else idle_timeout_s
            if not is_clock_tick(previous, screen):
                changed_at, scanned_at = time.monotonic(), time.time()
                if is_waiting_for_user:
                    self.report_resumed(
                        "worker-resumed", f"pane {self.record.pane} is active again"
                    )
            elif limit_message:
                if unchanged_s >= _LIMIT_CONFIRMATION_S:
                    return limit_message
            elif (
                not is_waiting_for_user
                and min(self._measure_cpu_idle_time(), unchanged_s) >= timeout_s
            ):
                since_s, scanned_at = scanned_at, time.time()
                if await anyio.to_thread.run_sync(
                    health.has_file_writes, self.dispatch.root, since_s
                ):
                    changed_at = time.monotonic()
                else:
                    self.request_user_action(
                        "has gone idle with no result", format_snippet(snapshot.screen)
                    )
            poll_s = idle_timeout_s / _POLLS_PER_IDLE_TIMEOUT
            await anyio.sleep(min(poll_s, _LIMIT_CONFIRMATION_S) if limit_message else poll_s)

    def _measure_cpu_idle_time(self) -> float:
        table = processes.ProcessTable()
        return health.measure_idle_time(self.dispatch, self.record, table, ignores_output=True)

    def request_user_action(self, problem: str, screen: str) -> None:
        """Report `problem` and release the worker slot, or stop the change in an attended run."""
        context, stage = self.context, self.dispatch.base_stage
        attach_command = self.record.attach_command
        reason = f"pane {self.record.pane} {problem}" + (
            f" ({attach_command})" if attach_command else ""
        )
        if not context.run.is_unattended:
            reason += "; the pane is left open; run the same command again to resume"
            raise StoppedError(
                Stop(code=StopCode.HUMAN, reason=reason, stage=stage, evidence=screen.rstrip())
            )
        context.run.worker_pool.release_slot(context.slot_key)
        context.report_waiting(reason, stage, needs_user=True, screen=screen, pane=self.record.pane)

    def report_resumed(self, event: str, message: str) -> None:
        context, stage = self.context, self.dispatch.base_stage
        context.run.worker_pool.adopt_slot(context.slot_key, get_worker_slot(self.record))
        context.report_waiting("", stage)
        context.emit_event(event, message, stage=stage, pane=self.record.pane)


def _describe_delivery_error(error: PaneError) -> str:
    """Describe `error` in text that is identical across retries, so that it is reported once."""
    if error.enter_pressed:
        return "may not have taken its prompt, which will not be typed again"
    if isinstance(error, InputNotEmptyError):
        return "has a draft in its input box; send or clear it"
    return "is parked; answer what it shows"
