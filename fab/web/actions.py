"""What each button does. Each action blocks, and returns a message or raises `FabError`."""

from collections.abc import Callable
from itertools import pairwise

from pydantic import BaseModel, Json

from fab.change.human_items import tick_human_items
from fab.change.plan_checks import find_unmet_human_items
from fab.change.resolve import Change
from fab.detached_process import start_detached
from fab.intake.add import add_change
from fab.pipeline import steering
from fab.run_state.approvals import approve_change
from fab.run_state.questions import record_answer
from fab.run_state.queue_settings import read_queue_settings
from fab.run_state.requests import RequestKind, submit_request
from fab.run_state.run_registry import list_live_runs
from fab.run_state.store import read_run_state
from fab.view import actions as row_actions
from fab.view.change_diff import WorkReader
from fab.view.next_command import build_rerun_args
from fab.view.rows import ChangeRow
from fab.web.repository_view import RepositoryView
from supervisor.errors import FabError, UsageError


class StalePageError(FabError):
    """The subject of an action has changed since its page was rendered."""

    def __init__(self, subject: str) -> None:
        super().__init__(
            f"This page is out of date: {subject} has changed, so nothing was done. Reload it."
        )


class LineComment(BaseModel):
    """A comment on the `code` at `line` of `path`, numbered in the old file if `is_removed`."""

    path: str
    line: int
    is_removed: bool = False
    code: str = ""
    text: str


class ActionForm(BaseModel):
    """The fields of every form. `version` and `snapshot` identify what its page showed."""

    action: str
    change: str = ""
    version: str = ""
    snapshot: str = ""
    request: str = ""
    text: str = ""
    items: list[str] = []
    comments: Json[list[LineComment]] = []


def perform_action(view: RepositoryView, form: ActionForm) -> str:
    """Perform the action of `form`, unless `view` differs from what its page showed."""
    match form.action:
        case "add":
            return _add_change(view, form.text)
        case "pause" | "resume":
            steering.set_queue_paused(view.project, is_paused=form.action == "pause")
            return "Paused. Running workers finish." if form.action == "pause" else "Resumed."
        case "allow" | "deny":
            return _decide_guard_request(view, form)
    if form.action not in _CHANGE_ACTIONS:
        raise UsageError(f'there is no action "{form.action}"')
    row = next((each for each in view.rows if each.name == form.change), None)
    get_version = view.get_work_version if form.action in _WORK_ACTIONS else view.get_version
    if not (row and row.stored_state) or get_version(row) != form.version:
        raise StalePageError(form.change)
    change = Change(row.stored_state.change.project.checkout, row.name)
    if form.snapshot or form.action == "approve":
        work = WorkReader(change.project).find_range(change, row.stored_state.run_state)
        if not work or work.head != form.snapshot:
            raise StalePageError(form.change)
    if form.action == "approve" and RequestKind.REVISE in view.list_pending_requests(row):
        raise FabError(f"{row.change} has a pending revision; approve the revised work")
    return _CHANGE_ACTIONS[form.action](row, change, form)


def format_revision(text: str, comments: list[LineComment]) -> str:
    """Return one revision that has `text`, and then each of `comments` with its line."""
    paragraphs = [text.strip()]
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        location = f"{comment.path}:{comment.line}{' (removed line)' * comment.is_removed}"
        if comment.text.strip():
            paragraphs.append(f"{location}\n> {comment.code.strip()[:300]}\n{comment.text.strip()}")
    return "\n\n".join(filter(None, paragraphs))


def _add_change(view: RepositoryView, text: str) -> str:
    added = add_change(view.project, text)
    if not added.is_new:
        return f"That change exists already: {added.change.name}."
    is_taken_up = any(run.is_watching for run in list_live_runs(view.project))
    next_step = "The live run takes it up." if is_taken_up else "Press Run to start it."
    return f"Added {added.change.id}. {next_step}"


def _decide_guard_request(view: RepositoryView, form: ActionForm) -> str:
    for request in (each for row in view.rows for each in row.runtime_state.requests):
        if (request.id, request.ts) == (form.request, form.version):
            is_allowed = form.action == "allow"
            decide = row_actions.approve_command if is_allowed else row_actions.deny_command
            return f"The command is {decide(view.project, request)}."
    raise StalePageError("the request")


def _continue_change(change: Change) -> str:
    """Start a run for `change` with its previous flags, unless a live run has it."""
    run_state = read_run_state(change.project, change.id)
    if run_state.has_live_owner:
        return "The live run continues it."
    start_detached(change.project, build_rerun_args(change.id, run_state), change.project.root)
    return "A new run continues it."


def _answer_question(_row: ChangeRow, change: Change, form: ActionForm) -> str:
    if not form.text.strip():
        raise FabError("the answer is empty")
    record_answer(change, form.text)
    return f"Answered {change.id}. {_continue_change(change)}"


def _approve_change(_row: ChangeRow, change: Change, form: ActionForm) -> str:
    approve_change(change, expected_snapshot=form.snapshot)
    state = read_run_state(change.project, change.id)
    if state.approval_request and state.has_live_owner:
        return f"Approved {change.id}. The live run lands it."
    if state.approval_request and "--land" not in state.flags:
        return f"Approved {change.id}. The autopilot merges it when it is run again."
    until = dict(pairwise(state.flags)).get("--until")
    flags = [flag for flag in state.flags if flag not in ("--land", "--until", until)]
    start_detached(change.project, ["run", change.id, *flags, "--land"], change.project.root)
    return f"Approved {change.id}. A new run lands it."


def _revise_change(_row: ChangeRow, change: Change, form: ActionForm) -> str:
    steering.revise_change(change, format_revision(form.text, form.comments))
    return f"{change.id} goes back to apply. {_continue_change(change)}"


def _confirm_items(row: ChangeRow, change: Change, form: ActionForm) -> str:
    assert row.stored_state
    instance = row.stored_state.change
    unmet_items = find_unmet_human_items(instance)
    if not set(form.items) <= set(unmet_items):
        raise StalePageError("its plan")
    if unmet_items and not form.items:
        raise FabError("tick the items that you have checked")
    tick_human_items(instance, form.items)
    if remaining_count := len(find_unmet_human_items(instance)):
        return f"Saved. {remaining_count} left to check."
    submit_request(change.project, change.id, RequestKind.RESUME)
    return f"All items are checked. {_continue_change(change)}"


def _retry_change(row: ChangeRow, _change: Change, _form: ActionForm) -> str:
    return row_actions.retry_change(row)


def _cancel_change(_row: ChangeRow, change: Change, _form: ActionForm) -> str:
    steering.cancel_change(change)
    return f"Cancelled {change.id}. Its work is kept."


def _reorder_change(_row: ChangeRow, change: Change, form: ActionForm) -> str:
    lowest_priority = min([0, *read_queue_settings(change.project).priorities.values()])
    steering.set_priority(change, None if form.action == "first" else lowest_priority - 1)
    return f"{change.id} starts {form.action}."


_WORK_ACTIONS = ("approve", "revise")
_CHANGE_ACTIONS: dict[str, Callable[[ChangeRow, Change, ActionForm], str]] = {
    "answer": _answer_question,
    "approve": _approve_change,
    "revise": _revise_change,
    "confirm": _confirm_items,
    "run": _retry_change,
    "retry": _retry_change,
    "cancel": _cancel_change,
    "first": _reorder_change,
    "last": _reorder_change,
}
