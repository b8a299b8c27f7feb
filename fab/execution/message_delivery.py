"""Which of the user's messages a worker has received, and giving it the others."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from fab.agents.adapters.claude_input import MESSAGE_PREFIX
from fab.agents.stream import StreamReader
from fab.execution.context import ChangeContext
from fab.execution.section_context import quote_text
from fab.run_state.messages import read_messages
from fab.stage import Stage
from readiness.errors import PaneError
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch, list_dispatches
from supervisor.errors import FabError
from supervisor.observe import read_observation
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.storage import files

_POLL_INTERVAL_S = 1.0
_MAX_TYPED_CHARS = 500
_INTRODUCTION = (
    "The user sent these while the change was under way. Each overrides the intake and the plan."
)
_REVIEW_RULE = "Check that the change follows each one. If it does not, that is a must-fix."


def count_received_messages(dispatch: Dispatch) -> int:
    """Return how many messages the last conversation at `dispatch` has received. Blocks."""
    if not (record := dispatch.load_record()):
        return 0
    count = record.metadata.message_count or 0
    if record.metadata.has_live_input:
        return max(count, StreamReader(dispatch.log_path).read_new_events().message_count)
    return count


def build_messages_note(dispatch: Dispatch, messages: Sequence[str], *, is_resumed: bool) -> str:
    """Return the part of the next prompt at `dispatch` that quotes `messages`. Blocks.

    A resumed conversation gets those that it lacks. A new one gets those that no worker has
    received. It also gets the earlier ones at apply and review, for which they are requirements,
    and if it replaces a conversation that had them.
    """
    if not messages:
        return ""
    sources = [dispatch] if is_resumed else list_dispatches(dispatch.root, dispatch.change)
    received_count = max(map(count_received_messages, sources), default=0)
    needs_earlier = not is_resumed and (
        dispatch.base_stage in (Stage.APPLY, Stage.REVIEW) or count_received_messages(dispatch) > 0
    )
    earlier, new = messages[:received_count] if needs_earlier else [], messages[received_count:]
    if not (earlier or new):
        return ""
    parts = ["# Messages from the user", _INTRODUCTION]
    parts += [_REVIEW_RULE] * (dispatch.base_stage == Stage.REVIEW)
    for heading, texts in (("An earlier worker has received:", earlier), ("New:", new)):
        parts += [heading, *map(quote_text, texts)] if texts else []
    return "\n\n".join(parts)


def has_new_message(context: ChangeContext, record: AttemptRecord) -> bool:
    """Return True if the attempt `record` can get a message only by being interrupted."""
    return not record.metadata.has_live_input and (record.metadata.message_count or 0) < len(
        read_messages(context.run.project, context.change.id)
    )


async def type_messages(context: ChangeContext, dispatch: Dispatch) -> None:
    """Type each new message into the pane of `dispatch` while it works, until cancelled."""
    while True:
        await anyio.sleep(_POLL_INTERVAL_S)
        if not (messages := read_messages(context.run.project, context.change.id)):
            continue
        # A pane that is busy or shows a dialog is tried again.
        with suppress(PaneError, FabError):
            observation = read_observation(dispatch)
            if observation and observation.is_running and observation.record.is_delivered:
                number = (observation.record.metadata.message_count or 0) + 1
                if number <= len(messages):
                    await _type_message(dispatch, observation.record, number, messages[number - 1])
                    context.emit_event("notice", f"{observation.record.label} has message {number}")


async def _type_message(dispatch: Dispatch, record: AttemptRecord, number: int, text: str) -> None:
    """The record has `number` before Enter is pressed, so the line is never typed twice."""
    from readiness import delivery
    from readiness.input_text import format_prompt_instruction
    from supervisor.workers.factory import create_pane_worker

    async def record_typed() -> None:
        metadata = AttemptMetadata(typed_message_number=number)
        await supervise.update_metadata(dispatch, record.token, metadata)

    worker, line = create_pane_worker(dispatch, record), MESSAGE_PREFIX + text
    # `@` and `$` open completion menus, and a final backslash continues the line.
    if len(text) > _MAX_TYPED_CHARS or not text.isprintable() or set(text) & set("@$\\"):
        path = dispatch.get_file_path(f"-message-{number}.md")
        files.write_atomic(path, f"{line}\n\nThen continue your stage.\n", files.PRIVATE_MODE)
        line = format_prompt_instruction(await worker.host.upload_prompt(record, path))
    if record.metadata.typed_message_number == number:
        await delivery.resume_delivery(worker.get_pane(), line)
    else:
        try:
            await delivery.deliver_text(worker.get_pane(), line, before_enter=record_typed)
        except PaneError as error:
            if not error.enter_pressed:
                metadata = AttemptMetadata(typed_message_number=0)
                await supervise.update_metadata(dispatch, record.token, metadata)
            raise
    await supervise.update_metadata(dispatch, record.token, AttemptMetadata(message_count=number))
