"""The user's commands to a live run or the next one. Every function blocks."""

import time

import anyio

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change
from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.project import Project
from fab.run_state.messages import append_message
from fab.run_state.model import StopCode
from fab.run_state.questions import read_answer
from fab.run_state.queue_settings import edit_queue_settings
from fab.run_state.requests import Request, RequestKind, list_requests, submit_request
from fab.run_state.run_registry import list_live_runs
from fab.run_state.store import read_run_state
from fab.stage import Stage
from supervisor import dispatch as supervise
from supervisor.attempt_archive import list_running_stages
from supervisor.errors import FabError

MAX_REVISION_LENGTH = 100_000
_APPLY_TIMEOUT_S = 60.0


def retry_change(change: Change) -> None:
    """Ask for the stopped `change` to be run again, with new budgets."""
    project = change.project.checkout
    state = read_run_state(project, change.id)
    if state.stop and state.stop.code is StopCode.QUESTION and not read_answer(project, state):
        raise FabError(
            f"{change.id} waits for an answer; run `fab pause resolve {change.id} --answer TEXT`"
        )
    if not (state.stop or any(each.key == change.id for each in list_requests(project))):
        raise FabError(f"{change.id} has not stopped; `fab queue list` shows its state")
    submit_request(project, change.id, RequestKind.RETRY)


def cancel_change(change: Change) -> None:
    """Terminate the workers of `change`, and keep runs from continuing it until it is retried."""
    _require_unlanded(change)
    request = submit_request(change.project.checkout, change.id, RequestKind.CANCEL)
    if not _wait_until_applied(change, request):
        for tree in filter(None, (change.project, change.project.find_worktree(change.name))):
            anyio.run(supervise.kill_change_workers, tree.root, change.id)


def release_change(change: Change) -> None:
    """Make a live run cancel `change` and release its claim, so that it can be removed."""
    project = change.project.checkout
    if read_run_state(project, change.id).has_live_owner:
        request = submit_request(project, change.id, RequestKind.RELEASE)
        _wait_until_applied(change, request)
        request.mark_applied()


def revise_change(change: Change, comment: str) -> None:
    """Send `change` back to apply with `comment`, once any stage that is running has ended."""
    if not comment.strip() or len(comment) > MAX_REVISION_LENGTH:
        raise FabError(f"the comment must have 1 to {MAX_REVISION_LENGTH:,} characters")
    _require_unlanded(change)
    read_status(get_current_instance(change))
    submit_request(change.project.checkout, change.id, RequestKind.REVISE, comment.strip())


def send_message(change: Change, text: str) -> tuple[int, str]:
    """Store `text` for the workers of `change`. Return its number, and any running stage."""
    if not text.strip() or len(text) > MAX_REVISION_LENGTH:
        raise FabError(f"the message must have 1 to {MAX_REVISION_LENGTH:,} characters")
    _require_unlanded(change)
    project, instance = change.project.checkout, get_current_instance(change)
    text = text.strip().encode(errors="replace").decode()
    stages = list_running_stages(instance.project.root, change.id)
    is_finished = read_run_state(project, change.id).final_commit and not stages
    if is_finished and read_status(instance).progress[Stage.HYDRATE] in FINISHED_STATES:
        raise FabError(
            f"{change.id} is finished, so no worker would act on the message; send it back with "
            f"`fab revise {change.id} TEXT`"
        )
    return append_message(project, change.id, text), next(iter(stages), "")


def set_queue_paused(project: Project, *, is_paused: bool) -> None:
    """Let no run start a worker while `is_paused`. Running workers finish their stages."""
    with edit_queue_settings(project.checkout) as settings:
        settings.paused = is_paused


def set_priority(change: Change, priority: int | None = None) -> int:
    """Set the priority of `change`, by default above all others, and return it."""
    with edit_queue_settings(change.project.checkout) as settings:
        others = {key: value for key, value in settings.priorities.items() if key != change.id}
        priority = max([0, *others.values()]) + 1 if priority is None else priority
        settings.priorities = others | ({change.id: priority} if priority else {})
    return priority


def has_live_run(change: Change) -> bool:
    """Return True if a live run will apply a request or an answer for `change`."""
    is_claimed = read_run_state(change.project, change.id).has_live_owner
    return is_claimed or any(run.is_watching for run in list_live_runs(change.project))


def _require_unlanded(change: Change) -> None:
    if read_run_state(change.project, change.id).merge_commit:
        raise FabError(f"{change.id} has already landed; add a new change, or revert its commit")


def _wait_until_applied(change: Change, request: Request) -> bool:
    """Return False if no live run applies `request`."""
    deadline_s = time.monotonic() + _APPLY_TIMEOUT_S
    while request.path.exists():
        is_live = read_run_state(change.project, change.id).has_live_owner
        if not is_live or time.monotonic() > deadline_s:
            return False
        time.sleep(0.02)
    return True
