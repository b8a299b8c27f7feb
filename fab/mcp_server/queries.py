"""The tools that only read. Each docstring is the description that the model gets."""

from contextlib import aclosing
from itertools import islice
from typing import Annotated

import anyio
from pydantic import Field

from fab.agents.stream_format import format_log
from fab.change.instance_lookup import get_current_instance
from fab.change.name_search import enable_name_cache
from fab.change.resolve import resolve_including_archived
from fab.change.stages import get_display_stage
from fab.change.status import read_status
from fab.events.log import Event
from fab.mcp_server import models
from fab.mcp_server.models import MAX_ITEMS, MAX_PAGE_CHARS, ChangeRef, Offset
from fab.project import Project, require_project
from fab.run_state.model import StopCode
from fab.run_state.questions import read_answer
from fab.run_state.run_registry import list_live_runs
from fab.run_state.store import read_own_run_state
from fab.view import event_reader
from fab.view.change_diff import read_change_diff
from fab.view.markdown_report import render_markdown_report
from fab.view.report import build_report
from fab.view.status_reader import StatusReader
from fab.view.time_argument import parse_time_argument
from supervisor.dispatch_paths import list_dispatches
from supervisor.errors import FabError
from supervisor.storage import logs
from supervisor.text import strip_control_characters

MAX_WAIT_S = 540
_LOG_TAIL_BYTES = 256 << 10
# A model would spend a turn on each of these, and have nothing to decide.
_ROUTINE_EVENTS = frozenset(
    {"run-started", "change-started", "prompt-delivered", "verifying"}
    | {"worker-started", "worker-adopted", "worker-resumed", "worker-ended"}
)


def get_cursor(project: Project) -> int:
    """Return the position in the event log at which the next event will be written."""
    return event_reader.create_event_reader(project, None, follow=True).tail.offset


def list_changes(offset: Offset = 0) -> models.ChangeList:
    """List the changes that are not archived, with those that need attention first."""
    project = require_project()
    cursor = get_cursor(project)
    rows = [row for row in StatusReader(project).read_snapshot().rows if row.change]
    return models.ChangeList(
        changes=[models.ChangeRow.model_validate(row) for row in rows[offset:][:MAX_ITEMS]],
        total_count=len(rows),
        next_offset=models.get_next_offset(offset + MAX_ITEMS, len(rows)),
        cursor=cursor,
    )


# It is a coroutine because reading three small files takes less time than a thread switch.
async def get_status(change: ChangeRef) -> models.ChangeStatus:
    """Get the stage progress of one change, and the reason or question if it has stopped."""
    with enable_name_cache():
        target = resolve_including_archived(require_project(), change)
    run_state, record = read_own_run_state(target), target.ledger_record
    status = None if record else read_status(get_current_instance(target))
    stage, state = get_display_stage(status.progress) if status else ("", "")
    stop = run_state.stop
    if stop and stop.code is StopCode.QUESTION and read_answer(target.project, run_state):
        stop = None
    return models.ChangeStatus(
        change=target.id,
        name=target.name,
        stage=stage,
        state=state,
        progress={key.value: value for key, value in status.progress.items()} if status else {},
        summary=(status and status.summary) or (record and record.summary) or run_state.summary,
        has_live_run=run_state.has_live_owner,
        is_landed=bool(run_state.merge_commit),
        is_archived=bool(target.archive_directory),
        rework_count=run_state.rework_count,
        stop=models.StopDetails.model_validate(stop) if stop else None,
    )


async def wait_for_news(
    cursor: Annotated[
        int | None, Field(ge=0, description="From the previous result. Default: from now on.")
    ] = None,
    timeout_s: Annotated[float, Field(ge=0, le=MAX_WAIT_S)] = 50,
) -> models.EventPage:
    """Wait until a stage finishes, a change is reworked, waits, stops or lands, or a run ends.

    Use it instead of polling. With the last `cursor` that a tool returned, no event is missed.
    """
    project = require_project()
    reader = event_reader.EventReader(project)
    reader.tail.offset = get_cursor(project) if cursor is None else cursor
    events: list[Event] = []
    with anyio.move_on_after(timeout_s):
        async with aclosing(event_reader.stream_events(reader, follow=True)) as stream:
            async for event in stream:
                if _is_notable_event(event):
                    events = [event]
                    break
    events += islice(filter(_is_notable_event, reader.read_events()), MAX_ITEMS - 1)
    keys = models.EventItem.model_fields
    return models.EventPage(
        events=[models.EventItem(**{k: str(event.get(k, "")) for k in keys}) for event in events],
        cursor=reader.tail.offset,
        has_live_run=bool(list_live_runs(project)),
    )


def _is_notable_event(event: Event) -> bool:
    return event["event"] not in _ROUTINE_EVENTS


def get_diff(change: ChangeRef, offset: Offset = 0) -> models.DiffPage:
    """Get the reviewed diff of a change, or its latest checkpoint if it has had no review."""
    diff = read_change_diff(resolve_including_archived(require_project().checkout, change))
    return models.DiffPage.create_page(
        diff.patch,
        offset,
        state=diff.state,
        head=diff.head,
        file_count=len(diff.files),
        files=() if offset else diff.files[:MAX_ITEMS],
    )


def get_log(
    change: ChangeRef,
    stage: Annotated[str, Field(description="Default: the one that wrote last.")] = "",
    max_chars: Annotated[int, Field(ge=1, le=MAX_PAGE_CHARS)] = 4000,
) -> models.LogTail:
    """Get the end of the log of a change's latest worker."""
    target = resolve_including_archived(require_project().checkout, change)
    paths = [
        (dispatch.log_path, dispatch.stage)
        for tree in filter(None, (target.project, target.project.find_worktree(target.name)))
        for dispatch in list_dispatches(tree.root, target.id)
        if dispatch.log_path.exists()
    ]
    if not (matches := [pair for pair in paths if stage in ("", pair[1])]):
        stages = ", ".join(name for _, name in paths) or "none"
        raise FabError(f"{target.id} has no such log; the stages that have one: {stages}")
    path, stage = max(matches, key=lambda pair: pair[0].stat().st_mtime)
    text = strip_control_characters(format_log(logs.read_tail(path, _LOG_TAIL_BYTES)))
    is_truncated = len(text) > max_chars or path.stat().st_size > _LOG_TAIL_BYTES
    return models.LogTail(stage=stage, text=text[-max_chars:], is_truncated=is_truncated)


def get_report(
    since: Annotated[
        str,
        Field(description="Such as 90m, 2d or an ISO 8601 time. Default: the last day of runs."),
    ] = "",
    offset: Offset = 0,
) -> models.TextPage:
    """Get the Markdown report on recent runs: what changed, what waits for the user, and cost."""
    report = build_report(require_project(), parse_time_argument(since) if since else None)
    return models.TextPage.create_page(render_markdown_report(report), offset)
