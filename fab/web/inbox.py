"""The Inbox: everything that needs the user, with its evidence."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from fab.change.plan_checks import find_unmet_human_items
from fab.change.resolve import Change
from fab.guard.approvals import ApprovalRequest
from fab.run_state.model import Stop, StopCode
from fab.view.change_summary import ChangeSummary, read_change_summary
from fab.view.next_command import suggest_next_command
from fab.view.rows import ChangeRow, DisplayState
from fab.view.status_reader import READ_ERRORS
from fab.web.repository_view import RepositoryView

# Each costs several git commands. Later approvals show theirs once earlier ones are decided.
_MAX_SUMMARY_COUNT = 5


@dataclass(frozen=True)
class InboxItem:
    """One decision about `row`. `since` is a timestamp, or "" if it is unknown."""

    kind: Literal["question", "guard", "human", "approval", "stop"]
    row: ChangeRow
    since: str = ""
    stop: Stop | None = None
    request: ApprovalRequest | None = None
    human_items: tuple[str, ...] = ()
    next_command: str = ""


def list_inbox_items(view: RepositoryView, rows: list[ChangeRow]) -> list[InboxItem]:
    """Return the items of `rows`, oldest first, so that a new one moves no button."""
    items = (item for row in rows if row.needs_attention for item in _create_items(view, row))
    return sorted(items, key=lambda item: item.since or "~")


def read_summaries(items: list[InboxItem]) -> dict[str, ChangeSummary]:
    """Return the summaries of the first approvals in `items`, by change name."""
    summaries = {}
    states = [item.row.stored_state for item in items if item.kind == "approval"]
    for stored in filter(None, states[:_MAX_SUMMARY_COUNT]):
        with suppress(*READ_ERRORS):
            change = Change(stored.change.project.checkout, stored.change.name)
            summaries[change.name] = _read_summary(change, stored.run_state.final_commit)
    return summaries


@lru_cache(64)
def _read_summary(change: Change, _final_commit: str) -> ChangeSummary:
    return read_change_summary(change)


def _create_items(view: RepositoryView, row: ChangeRow) -> Iterator[InboxItem]:
    stored, requests = row.stored_state, row.runtime_state.requests
    yield from (InboxItem("guard", row, each.ts, request=each) for each in requests)
    stop = stored.stop if stored else None
    if stored is None or stop is None:
        if not requests:
            yield InboxItem("stop", row, next_command=suggest_next_command(row, view.project))
    elif row.state is DisplayState.QUESTION:
        yield InboxItem("question", row, stop.at, stop)
    elif stop.code is StopCode.APPROVAL and not stored.is_answered:
        yield InboxItem("approval", row, stop.at, stop)
    elif stop.code is StopCode.HUMAN and stop.path and (texts := _read_items(stored.change)):
        yield InboxItem("human", row, stop.at, stop, human_items=texts)
    else:
        yield InboxItem("stop", row, stop.at, stop)


def _read_items(change: Change) -> tuple[str, ...]:
    with suppress(*READ_ERRORS):
        return tuple(find_unmet_human_items(change))
    return ()
