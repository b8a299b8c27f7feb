"""The user's approvals to land a change.

A request is in the change's run state. An approval is a file of its own, so that the user can give
it while a run has the claim on the change.
"""

from pathlib import Path

from pydantic import ValidationError

from fab.change.resolve import Change
from fab.guard.approvals import is_worker
from fab.project import Project
from fab.run_state.model import CommitRange, RunState, StopCode, StoredModel
from fab.run_state.paths import get_approvals_dir
from fab.run_state.store import read_run_state
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.storage import files


class Approval(StoredModel, frozen=True):
    """The approval of the difference from `base` to `commit`."""

    base: str
    commit: str
    reason: str
    at: str


def approve_change(change: Change, reason: str = "", expected_snapshot: str = "") -> Approval:
    """Approve the finished work of `change`, which need not have been offered for landing yet.

    Raises FabError unless the id of its commit starts with `expected_snapshot`.
    """
    if is_worker():
        raise FabError("a worker cannot approve a change; the user must run `fab approve`")
    run_state = read_run_state(change.project, change.id)
    if run_state.merge_commit:
        raise FabError(f"{change.id} has already landed")
    final = run_state.final_commit
    request = _get_request(run_state) or (final and CommitRange(f"{final}^", final))
    if not request:
        raise FabError(f"{change.id} has no finished work to approve; `fab run {change.id}` first")
    if not request.commit.startswith(expected_snapshot):
        raise FabError(
            f"{change.id} is now at {request.commit[:12]}, not {expected_snapshot[:12]}; "
            "examine its diff again"
        )
    approved_at = timestamps.format_timestamp()
    reason = reason.encode(errors="replace").decode()
    approval = Approval(base=request.base, commit=request.commit, reason=reason, at=approved_at)
    get_approvals_dir(change.project).mkdir(exist_ok=True)
    path = _get_approval_path(change.project, run_state)
    files.write_atomic(path, approval.model_dump_json() + "\n", files.PRIVATE_MODE)
    return approval


def read_approval(project: Project, run_state: RunState) -> Approval | None:
    """Return the last approval of the change of `run_state`. A damaged one approves nothing."""
    try:
        return Approval.model_validate_json(_get_approval_path(project, run_state).read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def is_request_approved(project: Project, run_state: RunState) -> bool:
    """Return whether `run_state` is stopped for an approval that has since been given."""
    request = _get_request(run_state)
    approval = read_approval(project, run_state) if request else None
    return bool(request and approval and approval.commit == request.commit)


def _get_request(run_state: RunState) -> CommitRange | None:
    is_waiting = run_state.stop and run_state.stop.code is StopCode.APPROVAL
    return run_state.approval_request if is_waiting else None


def _get_approval_path(project: Project, run_state: RunState) -> Path:
    return get_approvals_dir(project) / f"{run_state.name}.json"
