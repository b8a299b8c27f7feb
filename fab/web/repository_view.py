"""One status snapshot with the queue's files: what pages show, and actions are checked by."""

import hashlib
from collections import defaultdict
from functools import cached_property

from fab.change.resolve import NoSuchChangeError
from fab.project import Project
from fab.run_state.model import StopCode
from fab.run_state.requests import RequestKind, list_requests
from fab.view.rows import ChangeRow, DisplayState
from fab.view.status_reader import StatusSnapshot

_ACTIONS = {
    DisplayState.BLOCKED: ("cancel",),
    DisplayState.QUESTION: ("cancel",),
    DisplayState.STOPPED: ("retry",),
    DisplayState.FAILED: ("retry",),
    DisplayState.INTERRUPTED: ("retry",),
    DisplayState.RUNNING: ("cancel",),
    DisplayState.WAITING: ("first", "last", "cancel"),
    DisplayState.QUEUED: ("first", "last", "cancel"),
    DisplayState.IDLE: ("first", "last", "run"),
}


class RepositoryView:
    """The `rows` of `project` at one time. Methods block."""

    def __init__(self, project: Project, snapshot: StatusSnapshot) -> None:
        self.project, self.snapshot, self.rows = project, snapshot, snapshot.rows

    def find_row(self, reference: str) -> ChangeRow:
        """Return the row whose id or name is `reference`. Raises NoSuchChangeError."""
        for row in self.rows:
            if row.change and reference in (row.change, row.name):
                return row
        raise NoSuchChangeError(f"there is no open change {reference}")

    def list_pending_requests(self, row: ChangeRow) -> list[RequestKind]:
        """Return the requests for `row` that no run has applied yet."""
        return self._requests.get(row.change, [])

    def list_actions(self, row: ChangeRow) -> tuple[str, ...]:
        """Return the actions for `row` that need no input."""
        stop = row.stored_state.stop if row.stored_state else None
        if stop and stop.code is StopCode.APPROVAL and row.stored_state:
            return ("retry",) * row.stored_state.is_answered
        return _ACTIONS.get(row.state, ()) if row.stored_state else ()

    def get_version(self, row: ChangeRow) -> str:
        """Return a value that changes whenever an action on `row` would mean something else."""
        stored = row.stored_state
        return _compute_digest(
            self.get_work_version(row),
            row.state,
            row.stage,
            self.list_pending_requests(row),
            stored and (stored.stop, stored.run_state.processed_attempt_token, stored.is_answered),
            [attempt.record.token for attempt in row.running_attempts],
        )

    def get_work_version(self, row: ChangeRow) -> str:
        """Return a value that changes with the reviewed diff of `row`, and with each revision."""
        if row.stored_state is None:
            return ""
        state = row.stored_state.run_state
        return _compute_digest(
            row.name,
            state.merge_commit,
            state.final_commit,
            state.last_review and state.last_review.snapshot,
            len(state.revisions) + self.list_pending_requests(row).count(RequestKind.REVISE),
        )

    @cached_property
    def _requests(self) -> dict[str, list[RequestKind]]:
        requests = defaultdict(list)
        for request in list_requests(self.project):
            requests[request.key].append(request.kind)
        return requests


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
