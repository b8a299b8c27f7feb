"""The Board: every change in the order of the queue, and the merge queue."""

from fab.merge.queue_entries import read_entries
from fab.run_state.queue_settings import read_queue_settings
from fab.run_state.run_registry import list_live_runs
from fab.view.detail import read_progress
from fab.view.rows import ChangeRow, DisplayState
from fab.web.repository_view import RepositoryView

_SECTION_TITLES = ("Needs you", "Running", "Up next", "Stopped", "Finished", "Landed")
_SECTIONS_BY_STATE = {
    DisplayState.RUNNING: "Running",
    DisplayState.WAITING: "Up next",
    DisplayState.QUEUED: "Up next",
    DisplayState.IDLE: "Up next",
    DisplayState.DONE: "Finished",
    DisplayState.LANDED: "Landed",
}


def read_board(view: RepositoryView) -> dict[str, object]:
    """Return the variables of the Board's template."""
    settings = read_queue_settings(view.project)
    sections: dict[str, list[ChangeRow]] = {title: [] for title in _SECTION_TITLES}
    for row in view.rows:
        title = "Needs you" if row.needs_attention else _SECTIONS_BY_STATE.get(row.state, "Stopped")
        sections[title].append(row)
    sections["Up next"].sort(key=lambda row: (-settings.priorities.get(row.change, 0), row.name))
    sections["Landed"].reverse()
    return {
        "sections": {title: rows for title, rows in sections.items() if rows},
        "notes": {row.name: _describe_row(view, row, settings.paused) for row in view.rows},
        "is_paused": settings.paused,
        "has_live_run": bool(list_live_runs(view.project)),
        "merge_queue": [entry for entry in read_entries(view.project) if not entry.has_landed],
        "cost_usd": sum(row.cost_usd or 0 for row in view.rows),
    }


def _describe_row(view: RepositoryView, row: ChangeRow, is_paused: bool) -> str:
    """Return why `row` waits, or what its worker is doing."""
    reason = row.reason
    if row.state is DisplayState.QUEUED and not reason:
        reason = "the queue is paused" if is_paused else "waits for a free slot"
    requests = (f"{kind} requested" for kind in view.list_pending_requests(row))
    progress = map(read_progress, row.running_attempts)
    return " · ".join(filter(None, (*requests, reason, row.worker, *progress)))
