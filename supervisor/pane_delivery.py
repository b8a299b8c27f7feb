"""Exactly-once delivery of a prompt to a pane worker, even if the delivering process is killed.

Just before Enter, the line is saved as the record's `pending_delivery`. A process that finds it
there completes that delivery and never types the line again.

A worker that has a result is continued as a new attempt in the same pane. Nothing on disk changes
until the line is in the input box. Then the previous attempt is copied to `attempts/`, the new
record is saved with `is_superseding`, which hides the previous result, and that result is removed.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from readiness import delivery
from readiness.errors import PaneError
from readiness.input_text import format_prompt_instruction
from supervisor import attempt_archive, timestamps
from supervisor.dispatch import lock_dispatch, refresh_observation
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, LivenessUnknownError
from supervisor.observe import NoDispatchError, Observation
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.state import Liveness, ResultFileState
from supervisor.system.watcher import lock_file_async
from supervisor.workers.factory import create_pane_worker

_LOCK_TIMEOUT_S = 300.0


class NotWaitingError(FabError):
    """A delivery to a worker that already has its prompt, or is gone."""


def require_live_pane(observation: Observation) -> None:
    """Raise unless `observation` is of a pane worker that is known to be alive."""
    dispatch, record = observation.dispatch, observation.record
    if record.mode != "pane":
        raise FabError(
            f"{dispatch} is a headless dispatch, which gets its prompt from `fab dispatch start`; "
            "ready and deliver apply only to pane workers"
        )
    if observation.liveness_report.liveness is Liveness.UNKNOWN:
        raise LivenessUnknownError(
            f"cannot tell whether {dispatch} runs: {observation.liveness_report.detail}"
        )
    if observation.liveness_report.liveness is Liveness.GONE:
        raise NotWaitingError(
            f"pane {record.pane} for {dispatch} is gone; run "
            f"`fab dispatch restart {dispatch.change} {dispatch.stage}` to open another"
        )


def reject_if_stage_running(observation: Observation) -> None:
    """Raise NotWaitingError if the worker has its prompt and is still running."""
    if observation.record.is_delivered and observation.is_running:
        raise NotWaitingError(
            f"{observation.dispatch} already has its prompt and is still running; "
            "wait for it with `fab dispatch wait`, or run `fab dispatch kill`"
        )


async def deliver_prompt(
    dispatch: Dispatch,
    prompt: Path | None = None,
    *,
    metadata: AttemptMetadata | None = None,
    allow_repeat: bool = False,
    timeout_s: float = 60,
) -> AttemptRecord:
    """Instruct the agent to read the file `prompt`, and return the updated record.

    `prompt` defaults to that of a pending delivery, else to the stage's. `metadata` is stored in
    the record of a continuation. With `allow_repeat`, a pending delivery of the same line that has
    a result counts as an earlier request, so the line is delivered again.
    """
    async with lock_file_async(dispatch.get_file_path(".typing"), _LOCK_TIMEOUT_S):
        observation = await refresh_observation(dispatch)
        if observation is None:
            raise NoDispatchError(dispatch)
        require_live_pane(observation)
        record, worker = observation.record, create_pane_worker(dispatch, observation.record)
        if not (prompt or dispatch.prompt_path).is_file():
            raise FabError(
                f"no prompt at {prompt or dispatch.prompt_path} — nothing to deliver; write it "
                "first, or run `fab dispatch open` with the prompt on stdin"
            )
        reject_if_stage_running(observation)
        line = record.pending_delivery
        if prompt or not line:
            line = format_prompt_instruction(
                await worker.host.upload_prompt(record, prompt or dispatch.prompt_path)
            )
        if observation.is_running and record.pending_delivery not in ("", line):
            raise FabError(
                f'an earlier delivery to {dispatch} is unconfirmed ("{record.pending_delivery}"); '
                "deliver that one again to finish it, or run `fab dispatch kill`"
            )
        if allow_repeat or record.is_superseding or record.pending_delivery != line:
            record = await _submit_line(observation, line, metadata or AttemptMetadata(), timeout_s)
        elif observation.is_running:
            await delivery.resume_delivery(worker.get_pane(), line)
        return await mark_delivered(dispatch, record)


async def mark_delivered(dispatch: Dispatch, record: AttemptRecord) -> AttemptRecord:
    """Record that the pending delivery of `record`'s attempt is complete."""
    async with lock_dispatch(dispatch):
        return _update_record(dispatch, record, is_delivered=True, pending_delivery="")


async def _submit_line(
    observation: Observation, line: str, metadata: AttemptMetadata, timeout_s: float
) -> AttemptRecord:
    dispatch, previous = observation.dispatch, observation.record
    record, worker, is_recorded = previous, create_pane_worker(dispatch, previous), False

    async def record_pending_delivery() -> None:
        nonlocal record, is_recorded
        async with lock_dispatch(dispatch):
            if observation.result is ResultFileState.READY:
                record = _supersede_attempt(
                    dispatch, _reload_record(dispatch, previous), line, metadata
                )
            if record.is_superseding:
                await worker.host.remove_result(record)
            record, is_recorded = (
                _update_record(dispatch, record, pending_delivery=line, is_superseding=False),
                True,
            )

    try:
        await delivery.deliver_text(
            worker.get_pane(), line, before_enter=record_pending_delivery, timeout_s=timeout_s
        )
    except PaneError as error:
        if is_recorded and not error.enter_pressed:
            with suppress(FabError):
                await _roll_back_delivery(dispatch, record, previous)
        raise
    return record


def _supersede_attempt(
    dispatch: Dispatch, previous: AttemptRecord, line: str, metadata: AttemptMetadata
) -> AttemptRecord:
    inherited = AttemptMetadata(provider=previous.metadata.provider, model=previous.metadata.model)
    record = replace(
        create_pane_worker(dispatch, previous).host.resolve_record(previous),
        started_at=timestamps.format_timestamp(),
        attempt=attempt_archive.copy_attempt_to_archive(dispatch) + 1,
        token=os.urandom(12).hex(),
        first_token=previous.process_token,
        metadata=inherited.merge_with(metadata),
        is_delivered=False,
        pending_delivery=line,
        is_superseding=True,
    )
    dispatch.save_record(record)
    return record


async def _roll_back_delivery(
    dispatch: Dispatch, record: AttemptRecord, previous: AttemptRecord
) -> None:
    """Undo `record_pending_delivery` after a delivery that failed before Enter."""
    async with lock_dispatch(dispatch):
        if record.token == previous.token:
            _update_record(
                dispatch,
                record,
                pending_delivery=previous.pending_delivery,
                is_superseding=previous.is_superseding,
            )
            return
        _update_record(dispatch, record, is_superseding=True)
        archived_result = dispatch.get_archived_path(record.attempt - 1, "-result.yaml")
        await create_pane_worker(dispatch, record).host.restore_result(record, archived_result)
        dispatch.save_record(previous)
        attempt_archive.delete_archived_copy(dispatch, record.attempt - 1)


def _reload_record(dispatch: Dispatch, record: AttemptRecord) -> AttemptRecord:
    current = dispatch.load_record()
    if current is None or (current.token, current.pane) != (record.token, record.pane):
        raise NotWaitingError(f"{dispatch} was launched again or cleaned during the delivery")
    return current


def _update_record(dispatch: Dispatch, record: AttemptRecord, **changes: Any) -> AttemptRecord:
    """Apply `changes` to the stored record of this attempt. Requires the dispatch lock."""
    dispatch.save_record(record := replace(_reload_record(dispatch, record), **changes))
    return record
