"""Whether an attempt resumes the previous attempt's conversation, and what it is told about it."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fab.agents.adapters.protocol import Capability
from fab.agents.adapters.registry import build_stream_command, find_adapter, has_cost_reporting
from fab.agents.live_input import build_live_command, has_live_input
from fab.agents.stream import StreamReader
from fab.agents.stream_format import format_entry
from fab.agents.usage import extract_final_message
from fab.execution.context import ChangeContext
from fab.execution.message_delivery import build_messages_note
from fab.run_state.messages import get_messages_dir, read_messages
from fab.run_state.results import read_result
from fab.stage import Stage
from fab.worktrees.in_place import get_diff_base
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import BadFileError
from supervisor.record import AttemptMetadata
from supervisor.recovery import FailureCause
from supervisor.storage import logs
from supervisor.workers.base import LaunchRequest

# Codex prints the end of a usage limit in the host's time zone, without naming it.
UTC_OFFSET_PREFIX = "fab: UTC offset "
_MAX_QUOTED_CHARS = 6000
_UNRESUMABLE_OUTCOMES = (FailureCause.CONTEXT_FULL, FailureCause.CONVERSATION_LOST, "failure")
_COMPLETED_OUTCOMES = ("success", "rejected")
_RESUME_NOTE = (
    "You are continuing this conversation, and your instructions are repeated below. Files may "
    "have changed, and a command that was running has ended. Do not repeat finished work."
)


class Continuation(NamedTuple):
    """How an attempt follows the previous one. Both are false for unrelated work."""

    is_resumed: bool = False
    needs_handover: bool = False


def decide_continuation(
    previous: AttemptMetadata, current: AttemptMetadata, *, is_rework: bool, context_limit: int
) -> Continuation:
    """Decide how the attempt `current` follows `previous`, an attempt at the same stage."""
    is_interrupted = (
        previous.iteration == current.iteration and previous.outcome not in _COMPLETED_OUTCOMES
    )
    if not (is_interrupted or is_rework):
        return Continuation()
    is_full = 0 < context_limit <= (previous.context_tokens or 0)
    if is_full or previous.outcome == FailureCause.CONTEXT_FULL:
        return Continuation(needs_handover=True)
    is_same_agent = (previous.provider, previous.model) == (current.provider, current.model)
    is_resumable = previous.conversation_id and previous.outcome not in _UNRESUMABLE_OUTCOMES
    return Continuation(is_resumed=bool(is_same_agent and is_resumable))


def prepare_request(context: ChangeContext, stage: str, request: LaunchRequest) -> LaunchRequest:
    """Add the adapter's arguments, the conversation, notes and messages to `request`. Blocks.

    Only attempts at one stage share a conversation, so a reviewer never has the author's.
    """
    dispatch, metadata = context.get_dispatch(stage), request.metadata
    adapter = find_adapter(request.command) if request.pane is None else None
    notes, is_resumed = [], False
    if record := dispatch.load_record():
        previous = record.metadata
        is_rework = bool(context.state.get_rework_text(stage, metadata.iteration or 0))
        limit = context.run.config.get("run.context_limit")
        continuation = decide_continuation(
            previous, metadata, is_rework=is_rework, context_limit=limit
        )
        metadata = replace(metadata, unpriced_tokens=previous.unpriced_tokens or None)
        can_resume = adapter and Capability.RESUME in adapter.capabilities
        if continuation.is_resumed and can_resume and record.host == request.host:
            notes.append(_RESUME_NOTE)
            is_resumed = True
            metadata = replace(
                metadata,
                conversation_id=previous.conversation_id,
                conversation_totals=previous.conversation_totals,
            )
        elif continuation.needs_handover:
            notes.append(_build_handover_note(context, dispatch))
        notes.append(build_protocol_note(dispatch, metadata))
    messages = read_messages(context.run.project, context.change.id)
    notes.append(build_messages_note(dispatch, messages, is_resumed=is_resumed))
    metadata = replace(metadata, message_count=len(messages) or None)
    command = request.command
    if request.pane is None:
        is_declared = context.run.config.get_by_path("providers", metadata.provider, "reports_cost")
        if is_declared or has_cost_reporting(command):
            metadata = replace(metadata, needs_sigint=True)
        command = build_stream_command(command, metadata.conversation_id or "")
        if request.host:
            command = f"date '+{UTC_OFFSET_PREFIX}%z'; {command}"
        elif (
            adapter
            and Capability.LIVE_MESSAGES in adapter.capabilities
            and has_live_input(request.command)
        ):
            directory = get_messages_dir(context.run.project, context.change.id)
            results = (dispatch.stored_result_path, *dispatch.uncollected_result_paths)
            command = build_live_command(
                command, dispatch.log_path, directory, len(messages), results
            )
            metadata = replace(metadata, has_live_input=True)
    prefix = "".join(f"{note}\n\n" for note in notes if note).encode(errors="replace")
    return replace(
        request, command=command, metadata=metadata, prompt=prefix + (request.prompt or b"")
    )


def build_protocol_note(dispatch: Dispatch, current: AttemptMetadata) -> str:
    """Return the error in the result of the last attempt at `dispatch`, or an empty string."""
    record = dispatch.load_record()
    if not record or record.metadata.iteration != current.iteration:
        return ""
    path = dispatch.tree_result_path.relative_to(dispatch.root)
    if record.metadata.outcome == FailureCause.NO_RESULT:
        return (
            f"The last attempt ended without a result. Nobody reads your messages, and background "
            f"tasks end with your turn. Finish what remains, then write `{path}`. To ask a "
            "question, use `status: paused` there."
        )
    if record.metadata.outcome == FailureCause.BAD_RESULT:
        with suppress(OSError):
            try:
                read_result(dispatch.result_path, dispatch.base_stage)
            except BadFileError as error:
                # The supervisor's copy is outside the worker's tree.
                message = str(error).replace(str(dispatch.result_path), str(path))
                return (
                    f"The result of the last attempt cannot be read: {message}\n\nIt was:\n\n"
                    f"{_quote_text(logs.read_tail(dispatch.result_path))}\n\nWrite `{path}` "
                    "again in the required format. Keep its meaning, including every finding."
                )
    return ""


def _build_handover_note(context: ChangeContext, dispatch: Dispatch) -> str:
    entries = StreamReader(dispatch.log_path).read_new_events().recent_entries
    history = "\n".join(map(format_entry, entries)) or extract_final_message(
        logs.read_tail(dispatch.log_path)
    )
    task = "review" if dispatch.base_stage == Stage.REVIEW else "work"
    return (
        f"# Handover\n\nAn earlier conversation filled its context, and you continue its {task}. "
        f"Read `fab/changes/{context.change.name}/plan.md` for the progress, and `git status` and "
        f"`git diff {get_diff_base(context.state.base_revision)}` for the edits so far. Do not "
        f"repeat finished work. Its last messages and tool calls were:\n\n{_quote_text(history)}"
    )


def _quote_text(text: str) -> str:
    return "\n".join(f"    {line}" for line in text[-_MAX_QUOTED_CHARS:].splitlines())
