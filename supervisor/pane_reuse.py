"""Starting a stage in the pane of a finished one, so that the agent keeps its context."""

import os
from dataclasses import replace

from supervisor import attempt_archive, timestamps
from supervisor.dispatch import AlreadyRunningError, lock_dispatch, refresh_observation
from supervisor.dispatch_paths import Dispatch, list_dispatches
from supervisor.errors import FabError
from supervisor.observe import NoDispatchError
from supervisor.pane_delivery import require_live_pane
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.state import DispatchState
from supervisor.storage import files
from supervisor.workers.factory import create_pane_worker, create_worker


async def reuse_pane(
    source: Dispatch, target: Dispatch, prompt: bytes, metadata: AttemptMetadata
) -> AttemptRecord:
    """Record a new, undelivered attempt of `target` on the live local pane of the done `source`.

    Afterwards both records name the pane, so terminating either closes it.
    """
    if source.stage == target.stage:
        raise FabError(
            f"{target} cannot reuse its own pane; continue it with `fab dispatch deliver`"
        )
    # One lock covers all stages of a change.
    async with lock_dispatch(target):
        source_record = await _require_idle_pane(source, target)
        previous = await refresh_observation(target)
        if previous and previous.is_running:
            raise AlreadyRunningError(previous)
        if previous and not _is_same_pane(previous.record, source_record):
            await create_worker(target, previous.record).terminate()
        target.prepare_tree_directory()
        inherited = AttemptMetadata(source_record.metadata.provider, source_record.metadata.model)
        record = replace(
            source_record,
            started_at=timestamps.format_timestamp(),
            attempt=attempt_archive.archive_attempt(target),
            token=os.urandom(12).hex(),
            first_token=source_record.process_token,
            metadata=inherited.merge_with(metadata),
            is_delivered=False,
            pending_delivery="",
            is_superseding=False,
            kind="reuse",
            run="",
        )
        files.write_atomic(target.prompt_path, prompt, files.PRIVATE_MODE, sync=False)
        target.save_record(record)
        return record


async def _require_idle_pane(source: Dispatch, target: Dispatch) -> AttemptRecord:
    """Return the record of `source`. Raise FabError unless `target` may take its pane."""
    observation = await refresh_observation(source)
    if observation is None:
        raise NoDispatchError(source)
    record = observation.record
    if record.mode != "pane" or record.host:
        problem = "is not a pane on this machine"
    elif observation.state is not DispatchState.DONE:
        problem = f"is {observation.state}, not done"
    else:
        require_live_pane(observation)
        for other in list_dispatches(source.root, source.change):
            sibling = None if other.stage == target.stage else await refresh_observation(other)
            if sibling and sibling.is_running and _is_same_pane(sibling.record, record):
                problem = f"shares its pane with {other}, which is running"
                break
        else:
            return create_pane_worker(source, record).host.resolve_record(record)
    raise FabError(f"{source} {problem}; open a new pane without --reuse-pane")


def _is_same_pane(first: AttemptRecord, second: AttemptRecord) -> bool:
    return (first.pane, first.server, first.host) == (second.pane, second.server, second.host)
