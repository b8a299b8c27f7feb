"""Acting on a running headless worker: its first reply, its context size, and new messages."""

import anyio
from anyio import to_thread

from fab.agents.adapters.registry import find_adapter
from fab.agents.stream import StreamReader
from fab.execution.attempt_metrics import get_retry_counts
from fab.execution.circuit_breaker import close_probed_breakers
from fab.execution.context import ChangeContext
from fab.execution.message_delivery import has_new_message
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch
from supervisor.observe import read_observation
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.recovery import FailureCause, RecoveryAction, decide_recovery
from supervisor.state import ResultFileState

_READ_INTERVAL_S = 1.0
# A CLI that is interrupted before its first reply may not have stored its prompt.
_FIRST_REPLY_TIMEOUT_S = 20.0


async def monitor_stream(context: ChangeContext, dispatch: Dispatch, record: AttemptRecord) -> None:
    """Follow the log of the attempt `record` until cancelled, or until it must be interrupted."""
    stream = StreamReader(dispatch.log_path, record.metadata.started_s or 0.0)
    limit = context.run.config.get("run.context_limit")
    action = decide_recovery(FailureCause.CONTEXT_FULL, get_retry_counts(record.metadata))
    # The last conversation that the policy allows runs until the model's own limit.
    if action is not RecoveryAction.RETRY:
        limit = 0
    log_size = 0
    has_adapter = find_adapter(record.spawn_cmd) or record.metadata.conversation_id
    deadline_s = anyio.current_time() + (_FIRST_REPLY_TIMEOUT_S if has_adapter else 0)
    while True:
        await anyio.sleep(_READ_INTERVAL_S)
        is_resumable = stream.has_reply or anyio.current_time() > deadline_s
        if is_resumable and not stream.final_event and has_new_message(context, record):
            await interrupt_attempt(dispatch, record, FailureCause.MESSAGE)
        if log_size == (log_size := _get_log_size(dispatch)) and not stream.adapter:
            continue
        had_reply = stream.has_reply
        await to_thread.run_sync(stream.read_new_events)
        if stream.has_reply and not had_reply:
            await close_probed_breakers(context)
        # Codex records a request's tokens before it prints the reply that the handover quotes.
        is_full = stream.has_reply and 0 < limit <= (stream.context_tokens or 0)
        if is_full and not stream.final_event:
            await interrupt_attempt(dispatch, record, FailureCause.CONTEXT_FULL)


async def interrupt_attempt(dispatch: Dispatch, record: AttemptRecord, cause: FailureCause) -> None:
    """Terminate the attempt `record` as failed with `cause`, unless it has written a result."""
    observation = read_observation(dispatch)
    if observation and observation.is_running and observation.result is ResultFileState.ABSENT:
        # The waiter cancels this task as soon as the wrapper has exited.
        with anyio.CancelScope(shield=True):
            metadata = AttemptMetadata(interruption_cause=cause.value)
            await supervise.update_metadata(dispatch, record.token, metadata)
            await supervise.kill_dispatch(dispatch)


def _get_log_size(dispatch: Dispatch) -> int:
    try:
        return dispatch.log_path.stat().st_size
    except FileNotFoundError:
        return 0
