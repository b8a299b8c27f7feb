"""Taking up the user's corrections between two stages: an edited intake, and `fab revise`."""

from difflib import unified_diff

from anyio import to_thread

from fab.change.resolve import Change
from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.execution.section_context import format_code_block
from fab.execution.stage_inputs import INTAKE
from fab.run_state.model import Rework, RunState
from fab.run_state.requests import RequestKind, list_requests
from fab.run_state.transitions import DirectorySynced, IntakeEdited, RevisionRequested
from fab.stage import Stage
from fab.worktrees.change_sync import is_edited, sync_change_directory
from fab.worktrees.managed import Worktree
from supervisor.storage import files
from supervisor.text import truncate_line


def is_intake_edited(original: Change, copy: Change, run_state: RunState) -> bool:
    """Return True if the user has edited the checkout's intake since work on `copy` began."""
    has_begun = bool(run_state.base_revision and run_state.synced_digests)
    return has_begun and is_edited(original, copy, run_state.synced_digests, INTAKE)


async def take_user_input(context: ChangeContext) -> bool:
    """Send the change back to apply if the user has corrected it. Return True if so."""
    if context.candidate or context.state.active_stage or context.state.pending_hook_stage:
        return False
    has_input = False
    for request in list_requests(context.run.project):
        if (request.key, request.kind) == (context.change.id, RequestKind.REVISE):
            text, detail = request.read_text(), "Make the user's last correction, quoted below."
            rework = _create_rework(context, f"revision: {truncate_line(text, 120)}", detail)
            context.commit_transition(RevisionRequested(text, rework))
            context.emit_event("rework", f"back to apply: {rework.reason}", reason=rework.reason)
            request.mark_applied()
            has_input = True
    original = Change(context.run.project, context.change.name)
    if isinstance(context.tree, Worktree) and is_intake_edited(
        original, context.change, context.state
    ):
        request_intake_rework(context, original)
        arguments = (original, context.change, context.state.synced_digests)
        digests = await to_thread.run_sync(sync_change_directory, *arguments)
        context.commit_transition(DirectorySynced(digests))
        has_input = True
    return has_input


def request_intake_rework(context: ChangeContext, original: Change) -> None:
    """Request an apply, since what was built from the old intake must not land with the new one."""
    old, new = (
        files.read_text(path).splitlines() if path.exists() else []
        for path in (context.change.intake_path, original.intake_path)
    )
    diff = "\n".join(unified_diff(old, new, f"a/{INTAKE}", f"b/{INTAKE}", lineterm=""))
    detail = (
        "intake.md has been edited since the plan was written. Update the plan, and then the "
        f"code, to match it.\n\n{format_code_block(diff, 'diff')}"
    )
    context.commit_transition(
        IntakeEdited(_create_rework(context, "the intake was edited", detail))
    )
    context.emit_event("intake-edited", "the intake was edited, so it goes back to apply")


def _create_rework(context: ChangeContext, reason: str, detail: str) -> Rework:
    """Return the rework for the next apply, which adds to what that was already asked to fix."""
    status, earlier = read_status(context.change), context.state.rework
    iteration = status.get_iteration_count(Stage.APPLY) + (
        status.progress[Stage.APPLY] in FINISHED_STATES
    )
    if earlier and earlier.apply_iteration == iteration:
        is_repeated = detail in earlier.gate_detail
        return (
            earlier
            if is_repeated
            else earlier.replace_fields(gate_detail=f"{earlier.gate_detail}\n\n{detail}")
        )
    return Rework(reason=reason, detail=detail, apply_iteration=iteration)
