"""The rows of `fab queue list`."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from fab.change.planning import Horizon, Planning, get_planning
from fab.change.stages import FINISHED_STATES
from fab.project import Project
from fab.run_state.queue_settings import read_queue_settings
from fab.run_state.requests import list_requests
from fab.stage import Stage
from fab.view.rows import ChangeRow, DisplayState
from fab.view.status_reader import StatusReader
from supervisor.errors import FabError

_ORDER = {
    DisplayState.RUNNING: 0,
    DisplayState.BLOCKED: 0,
    DisplayState.WAITING: 1,
    DisplayState.QUEUED: 1,
    DisplayState.IDLE: 1,
}


class QueueRow(NamedTuple):
    """One change. The field names are the keys of `fab queue list --json`."""

    change: str
    name: str
    state: str
    stage: str
    priority: int
    requests: list[str]
    reason: str


def list_queued_changes(project: Project) -> tuple[bool, list[QueueRow]]:
    """Return whether the queue is paused, and the changes that have work or a merge left."""
    settings, requests = read_queue_settings(project), defaultdict[str, list[str]](list)
    for request in list_requests(project):
        requests[request.key].append(request.kind.value)
    open_rows = [
        row for row in StatusReader(project).read_snapshot().rows if row.change and _is_open(row)
    ]
    plannings = {row.change: _get_planning(row) for row in open_rows}
    rows = [
        QueueRow(
            row.change,
            row.name,
            row.state.value,
            row.stage,
            settings.priorities.get(row.change, 0),
            requests[row.change],
            row.reason or "its horizon is later" * (plannings[row.change].horizon is Horizon.LATER),
        )
        for row in open_rows
    ]
    rows.sort(key=lambda row: row.name)
    rows.sort(key=lambda row: plannings[row.change].rank, reverse=True)
    rows.sort(key=lambda row: (_ORDER.get(DisplayState(row.state), 2), -row.priority))
    return settings.paused, rows


def _get_planning(row: ChangeRow) -> Planning:
    with suppress(FabError):
        if row.stored_state:
            return get_planning(row.stored_state.status)
    return Planning()


def _is_open(row: ChangeRow) -> bool:
    """A change that was finished without `fab run` has no final commit, and is not in the queue."""
    has_run = bool(row.stored_state and row.stored_state.run_state.final_commit)
    is_finished = row.progress.get(Stage.HYDRATE) in FINISHED_STATES
    is_settled = row.state in (DisplayState.DONE, DisplayState.IDLE) and is_finished and not has_run
    return row.state is not DisplayState.LANDED and not is_settled
