"""Continuing a change that release 0.1.0 began, or whose branch the user made."""

from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.execution.stage_inputs import read_inputs, write_inputs
from fab.run_state.transitions import SnapshotReviewed
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.adoption import adopt_branch, migrate_worktree
from fab.worktrees.command_outputs import record_copies
from fab.worktrees.managed import Worktree
from fab.worktrees.slots import assign_slot, read_slot_variables
from supervisor.storage import files


def adopt_worktree(context: ChangeContext, tree: Worktree) -> None:
    """Give `tree` the state directory, slot, refs and evidence that it lacks. Blocks."""
    run_state, branch = context.state, tree.branch
    if tree.is_nested:
        migrate_worktree(tree)
    if not read_slot_variables(tree.state_directory):
        with files.lock_file(tree.checkout.run_dir / "git.lock"):
            assign_slot(tree.state_directory)
    if not branch.base:
        if not (run_state.reviewed_snapshot or run_state.verified_snapshot):
            context.commit_transition(SnapshotReviewed(_find_reviewed_commit(context, tree)))
        record_copies(tree, context.run.config.get("run.copy") or ())
        _save_committed_inputs(context, tree)
        start = (
            run_state.branch_point if run_state.branch_point or run_state.synced_digests else None
        )
        adopt_branch(tree, context.change, context.upstream, start, run_state.final_commit)
    elif branch.final and not (run_state.reviewed_snapshot or run_state.verified_snapshot):
        # The run state has been deleted. No commit becomes final with unreviewed edits in it.
        context.commit_transition(SnapshotReviewed(branch.final))


def _find_reviewed_commit(context: ChangeContext, tree: Worktree) -> str:
    """Return the checkpoint that release 0.1.0 made after the review, if it made one."""
    run_state, change = context.state, context.change
    if not change.status_path.exists() or not run_state.synced_digests:
        return ""
    if read_status(change).progress[Stage.REVIEW] not in FINISHED_STATES:
        return ""
    if run_state.final_commit:
        is_variant = objects.read_message(tree.repository, run_state.final_commit).startswith(
            "folder: leave"
        )
        return tree.repository("rev-parse", run_state.final_commit + "^" * is_variant)
    if run_state.active_stage and run_state.active_stage.revision:
        return run_state.active_stage.revision
    checkpoint = rf"^(review|hydrate|ship|review-pr): .* \({change.id}\)$"
    return tree.repository(
        "log", "-1", "--format=%H", "-E", f"--grep={checkpoint}", tree.branch.ref
    )


def _save_committed_inputs(context: ChangeContext, tree: Worktree) -> None:
    """Release 0.1.0 committed the change's files before each stage, and kept no other copy."""
    if context.state.active_stage and not read_inputs(context.change):
        revision = context.state.active_stage.revision or tree.branch.ref
        names = {name: tree.change_directory + name for name in ("plan.md", "intake.md")}
        texts = {n: objects.read_file(tree.repository, revision, path) for n, path in names.items()}
        write_inputs(context.change, {name: text for name, text in texts.items() if text})
