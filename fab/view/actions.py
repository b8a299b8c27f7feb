"""The actions bound to the keys of `fab top`. Each returns a message or raises `FabError`."""

import os
import shlex
from contextlib import suppress

from fab.detached_process import start_detached
from fab.guard import approvals
from fab.pipeline import steering
from fab.project import Project
from fab.run_state.questions import record_answer
from fab.run_state.store import read_run_state
from fab.view.next_command import build_rerun_args
from fab.view.rows import ChangeRow, DisplayState, StoredState
from readiness.errors import PaneError
from readiness.pane import Pane
from readiness.tmux import Tmux
from supervisor import dispatch as supervise
from supervisor.errors import FabError
from supervisor.workers.factory import create_pane_worker


async def find_row_pane(row: ChangeRow) -> Pane | None:
    """Return the pane of the row's worker, or else of an agent that the user runs on the change."""
    for observation in row.running_attempts:
        if observation.record.pane:
            return create_pane_worker(observation.dispatch, observation.record).get_pane()
    return await Pane.find_by_id(Tmux(), row.pane) if row.pane else None


async def switch_to_pane(row: ChangeRow) -> str:
    """Switch to the row's pane. For a pane on another tmux server, return how to attach."""
    pane = await find_row_pane(row)
    if pane is None:
        raise FabError(f"{row.change} has no pane; its log is below")
    await pane.read_fields(())
    await pane.tmux.run(["select-window", "-t", pane.id], ["select-pane", "-t", pane.id])
    if row.host or os.environ.get("TMUX", "").rsplit(",", 2)[0] != pane.socket:
        attach_command = shlex.join(["tmux", "-S", pane.socket, "attach", "-t", pane.id])
        if row.host:
            attach_command = row.running_attempts[0].record.attach_command
        return f"to attach, run: {attach_command}"
    # This fails if no client is attached, in which case there is nothing to switch.
    with suppress(PaneError):
        await pane.tmux.run(["switch-client", "-t", pane.id])
    return ""


def get_open_question(row: ChangeRow) -> str:
    """Return the unanswered question of the row's worker."""
    stop = _require_stored_state(row).stop
    if row.state is not DisplayState.QUESTION or stop is None:
        raise FabError(f"{row.change} has no open question")
    return stop.evidence


def answer_question(row: ChangeRow, text: str) -> str:
    """Record `text` as the answer, unless another question has replaced the one displayed."""
    stored_state = _require_stored_state(row)
    change, displayed_state = stored_state.change, stored_state.run_state
    if (
        read_run_state(change.project, change.id).processed_attempt_token
        != displayed_state.processed_attempt_token
    ):
        raise FabError(f"{change.id} has had another attempt since it asked that question")
    has_owner = record_answer(change, text).has_live_owner
    return f"answered {change.id}; {'its run continues' if has_owner else 'press r to continue'}"


def get_pending_request(row: ChangeRow) -> approvals.ApprovalRequest:
    """Return the first guard request of `row` that awaits approval."""
    if not row.runtime_state.requests:
        raise FabError(f"the guard holds no command for {row.change or row.name}")
    return row.runtime_state.requests[0]


def approve_command(project: Project, request: approvals.ApprovalRequest) -> str:
    """Approve one execution of the command in `request`."""
    approvals.approve_request(project, request.id)
    return f"approved for one run within {approvals.APPROVAL_TTL_S // 60} minutes"


def deny_command(project: Project, request: approvals.ApprovalRequest) -> str:
    """Deny the command in `request`."""
    approvals.deny_request(project, request.id)
    return "denied"


def build_retry_args(row: ChangeRow) -> list[str]:
    """Return the `fab` arguments that run the row's change again with its previous flags."""
    change = _require_stored_state(row).change
    run_state = read_run_state(change.project, change.id)
    if run_state.owner_process and run_state.has_live_owner and not run_state.stop:
        raise FabError(f"a live run (pid {run_state.owner_process.pid}) is working on {change.id}")
    if row.state is DisplayState.QUESTION:
        raise FabError(f"{change.id} waits for an answer; press a")
    return build_rerun_args(change.id, run_state)


def retry_change(row: ChangeRow) -> str:
    """Retry the row's change in the run that has it, or in a new one with its previous flags."""
    change = _require_stored_state(row).change
    checkout = change.project.checkout
    if read_run_state(checkout, change.id).has_live_owner:
        steering.retry_change(change)
        return f"the live run retries {row.change}"
    pid, log_path = start_detached(checkout, build_retry_args(row), checkout.root)
    return f"running {row.change} (pid {pid}); its log is {log_path.relative_to(checkout.root)}"


async def kill_workers(row: ChangeRow) -> str:
    """Kill the attempts that `row` displayed, but none that has started since."""
    killed = []
    for observation in row.running_attempts:
        record, displayed = observation.dispatch.load_record(), observation.record
        is_same_attempt = (
            record and record.token == displayed.token and record.label == displayed.label
        )
        if is_same_attempt and await supervise.kill_dispatch(observation.dispatch):
            killed.append(str(observation.dispatch))
    return f"killed {', '.join(killed)}" if killed else "that worker had already ended"


def _require_stored_state(row: ChangeRow) -> StoredState:
    if row.stored_state is None:
        raise FabError(row.reason)
    return row.stored_state
