"""Launching, waiting for and terminating workers, for `fab dispatch` and `fab run`."""

import math
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from supervisor import attempt_archive, timestamps
from supervisor.dispatch_paths import Dispatch, list_dispatches
from supervisor.errors import BadFileError, FabError
from supervisor.observe import NoDispatchError, Observation, read_observation
from supervisor.record import AttemptMetadata, AttemptRecord, WorkerLocation
from supervisor.state import ResultFileState, TerminationReason
from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.termination import terminate_process_tree
from supervisor.system.watcher import FAST_TICK_S, EventWatcher, lock_file_async
from supervisor.workers.base import LaunchRequest
from supervisor.workers.factory import create_worker


class AlreadyRunningError(FabError):
    """A launch that was refused because the previous attempt may still be running."""

    def __init__(self, observation: Observation) -> None:
        description = (
            f"may still be running ({observation.liveness_report.detail})"
            if observation.is_unreachable
            else "is already running"
        )
        super().__init__(
            f"a dispatch for {observation.dispatch} {description} ({observation.record.label}); "
            "run `fab dispatch kill` first"
        )


@asynccontextmanager
async def lock_dispatch(dispatch: Dispatch) -> AsyncIterator[None]:
    """Hold the lock that guards launching, terminating and changing the record of `dispatch`."""
    attempt_archive.create_dispatch_directories(dispatch)
    async with lock_file_async(dispatch.lock_path):
        yield


async def refresh_observation(dispatch: Dispatch) -> Observation | None:
    """Query the worker's host or tmux if necessary, then return `read_observation`'s result."""
    if (record := dispatch.load_record()) and (
        worker := create_worker(dispatch, record)
    ).needs_refresh:
        await worker.refresh_status()
    return read_observation(dispatch)


async def launch_attempt(dispatch: Dispatch, request: LaunchRequest) -> AttemptRecord:
    """Terminate what remains of the previous attempt, archive it, and launch the next.

    Raises AlreadyRunningError while the previous attempt is running.
    """
    async with lock_dispatch(dispatch):
        previous = await refresh_observation(dispatch)
        if previous and previous.is_running:
            raise AlreadyRunningError(previous)
        if request.prompt is None and not dispatch.prompt_path.exists():
            raise FabError(
                f"no persisted prompt at {dispatch.prompt_path} — nothing to relaunch; run "
                "`fab dispatch start` (headless) or `fab dispatch open` (pane) with the prompt "
                "on stdin"
            )
        record = AttemptRecord(
            spawn_cmd=request.command,
            started_at=timestamps.format_timestamp(),
            timeout_s=math.ceil(request.timeout_s),
            window="" if request.pane is None else f"fab-{dispatch.change}-{dispatch.stage}",
            token=os.urandom(12).hex(),
            stall_timeout_s=math.ceil(request.stall_s),
            host=request.host,
            location=WorkerLocation(request.host_spec),
            metadata=request.metadata,
        )
        await create_worker(dispatch, record).validate_request(request)
        if previous:
            await create_worker(dispatch, previous.record).terminate()
        # Repeated, because `fab dispatch clean` may have held the lock first.
        attempt_archive.create_dispatch_directories(dispatch)
        dispatch.prepare_tree_directory()
        record = replace(record, attempt=attempt_archive.archive_attempt(dispatch))
        if request.prompt is not None:
            files.write_atomic(dispatch.prompt_path, request.prompt, files.PRIVATE_MODE, sync=False)
        dispatch.log_path.touch(files.PRIVATE_MODE)
        if request.sandbox:
            from supervisor.sandbox.lifecycle import build_host_command, prepare_sandbox

            confine = build_host_command if request.host else partial(prepare_sandbox, dispatch)
            command = await to_thread.run_sync(confine, request.sandbox, request.command)
            request = replace(request, command=command)
        return await create_worker(dispatch, record).launch_attempt(request)


async def wait_for_dispatch(
    dispatch: Dispatch,
    watcher: EventWatcher,
    *,
    grace_s: float | None = None,
    on_observation: Callable[[Observation], None] | None = None,
) -> Observation:
    """Wait until `dispatch` is not running. Cancellation leaves the worker running.

    A worker that is alive `grace_s` seconds after its result is terminated, and the result is kept.
    `on_observation` receives each observation of the running worker.
    """
    while True:
        record = dispatch.load_record() or await _load_record_after_launch(dispatch)
        async with create_worker(dispatch, record).watch_state(watcher) as subscription:
            finished_at: float | None = None
            while (
                observation := read_observation(dispatch)
            ) and observation.record.token == record.token:
                if not observation.is_running:
                    return observation
                if on_observation:
                    on_observation(observation)
                # The close event of a file arrives just before the close takes effect.
                delay_s = FAST_TICK_S if observation.result is ResultFileState.WRITING else None
                if (
                    observation.result is not ResultFileState.READY
                    and observation.exit_code is None
                ):
                    finished_at = None
                elif grace_s is not None and not observation.is_unreachable:
                    finished_at = finished_at or time.monotonic()
                    remaining_s = finished_at + grace_s - time.monotonic()
                    if remaining_s <= 0:
                        await kill_dispatch(dispatch, keep_result=True)
                    delay_s = min(max(remaining_s, 0), delay_s or remaining_s)
                await subscription.wait_for_event(delay_s)


async def wait_for_dispatches(
    dispatches: Sequence[Dispatch], timeout_s: float | None, wait_for_all: bool
) -> list[Observation]:
    """Wait for the first of `dispatches` to end, or for all with `wait_for_all`.

    Returns an observation of each, also when `timeout_s` expires first.
    """
    finished: dict[Dispatch, Observation] = {}

    async def wait_for_one(dispatch: Dispatch) -> None:
        finished[dispatch] = await wait_for_dispatch(dispatch, watcher)
        if not wait_for_all:
            tasks.cancel_scope.cancel()

    with EventWatcher() as watcher, anyio.move_on_after(timeout_s):
        async with anyio.create_task_group() as tasks:
            for dispatch in dispatches:
                tasks.start_soon(wait_for_one, dispatch)
    return [
        observation
        for dispatch in dispatches
        if (observation := finished.get(dispatch) or read_observation(dispatch))
    ]


async def follow_log(dispatch: Dispatch, on_write: Callable[[], None]) -> None:
    """Call `on_write` whenever the log may have grown, and once more after the worker ends."""

    async def notify_writes() -> None:
        with watcher.subscribe(dispatch.dir, on_write=True) as subscription:
            while True:
                on_write()
                await subscription.wait_for_event()

    with EventWatcher() as watcher:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(notify_writes)
            await wait_for_dispatch(dispatch, watcher)
            tasks.cancel_scope.cancel()
    on_write()


async def _load_record_after_launch(dispatch: Dispatch) -> AttemptRecord:
    """Wait for the lock, which a relaunch holds while there is no record, and load the record."""
    if dispatch.dir.is_dir():
        async with lock_file_async(dispatch.lock_path):
            if record := dispatch.load_record():
                return record
    raise NoDispatchError(dispatch)


async def kill_dispatch(dispatch: Dispatch, *, keep_result: bool = False) -> bool:
    """Terminate the processes of the last attempt. Return True if there were any.

    With `keep_result`, an attempt that has written a complete result counts as done.
    """
    async with lock_dispatch(dispatch):
        observation = await refresh_observation(dispatch)
        if observation is None:
            return False
        if observation.is_running and not observation.is_unreachable:
            keep_result = keep_result and observation.result is ResultFileState.READY
            # A full disk is no reason to leave a worker running.
            with suppress(OSError):
                record_termination_reason(
                    dispatch,
                    TerminationReason.GRACE_EXPIRED if keep_result else TerminationReason.KILLED,
                )
        had_processes = await create_worker(dispatch, observation.record).terminate()
        if observation.is_running and keep_result and not dispatch.exit_path.exists():
            files.append_lines(dispatch.exit_path, "0\n", files.PRIVATE_MODE)
        return had_processes


def record_termination_reason(dispatch: Dispatch, reason: TerminationReason) -> None:
    """Write `reason` to `{stage}.ended`."""
    files.write_atomic(
        dispatch.termination_reason_path, f"{reason}\n", files.PRIVATE_MODE, sync=False
    )


async def kill_change_workers(root: Path, change: str) -> None:
    """Terminate every worker of `change`. A damaged record is deleted after its worker ends."""
    for dispatch in list_dispatches(root, change):
        try:
            await kill_dispatch(dispatch)
        except BadFileError:
            expected_paths = (str(dispatch.stored_result_path), str(dispatch.sandbox_result_path))
            for process in processes.ProcessTable().by_pid.values():
                if (
                    process.token
                    and processes.read_environment_variable(process.pid, "FAB_WORKER_RESULT")
                    in expected_paths
                ):
                    await terminate_process_tree([], process.token)
            dispatch.record_path.unlink()


async def update_metadata(dispatch: Dispatch, token: str, metadata: AttemptMetadata) -> None:
    """Merge `metadata` into the record, unless the attempt with `token` has been replaced."""
    async with lock_dispatch(dispatch):
        if (record := dispatch.load_record()) and record.token == token:
            dispatch.save_record(replace(record, metadata=record.metadata.merge_with(metadata)))
