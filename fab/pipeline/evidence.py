"""Making sure, before each stage and before the final commit, that the evidence fits the files."""

from anyio import to_thread

from fab.change.plan_checks import check_applied_plan
from fab.change.stages import StageEvent
from fab.change.status import read_status
from fab.execution.attempt_runner import has_unprocessed_attempt
from fab.execution.change_secrets import check_user_files, redact_records
from fab.execution.checkpoints import (
    capture_with_state,
    commit_edits,
    list_unreviewed_paths,
    save_checkpoint,
    save_final_commit,
)
from fab.execution.context import ChangeContext
from fab.execution.integrity_gate import check_work
from fab.execution.stage_runner import request_rework
from fab.merge.origin import publish_if_pushed
from fab.pipeline.stage_transitions import fire_stage_event
from fab.run_state.decisions import Evidence, GateFailure, decide_recheck, get_required_evidence
from fab.run_state.transitions import ResolutionStarted, ReworkUpdated
from fab.stage import Stage
from fab.worktrees.commits import list_work_changes
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import merge_work
from supervisor.text import truncate_line


async def prepare_snapshot(
    context: ChangeContext, tree: Worktree, stage: Stage | None = None, snapshot: str = ""
) -> str:
    """Return the snapshot that `stage` starts from, or with None make it the final commit.

    `snapshot` is the last one, if it is still current. Returns an empty string if the change has
    first been sent back, because the evidence does not hold for the snapshot.
    """
    status = read_status(context.change)
    if stage and has_unprocessed_attempt(context, stage, status.get_iteration_count(stage)):
        return snapshot or await to_thread.run_sync(tree.capture)
    is_final = stage is None or stage.position >= Stage.SHIP.position
    if is_final or stage in (Stage.INTAKE, Stage.APPLY):
        await to_thread.run_sync(check_user_files, context)
    if is_final:
        await to_thread.run_sync(redact_records, context)
        snapshot = await to_thread.run_sync(capture_with_state, tree)
    elif not snapshot:
        snapshot = await to_thread.run_sync(commit_edits, context, tree)
    if stage is Stage.REVIEW and context.state.resolution_start:
        await to_thread.run_sync(_check_resolution_scope, context, tree, snapshot)
    match get_required_evidence(stage, status.progress):
        case Evidence.VERIFICATION:
            return await _ensure_verified(context, tree, snapshot)
        case Evidence.REVIEW if not await _ensure_reviewed(context, tree, snapshot):
            return ""
    if stage is Stage.APPLY and (rework := context.state.rework) and rework.merge_commit:
        if rework.apply_iteration == status.get_iteration_count(stage):
            return await to_thread.run_sync(_rebase_for_rework, context, tree, snapshot)
    elif is_final:
        await to_thread.run_sync(save_final_commit, context, tree, snapshot)
        if stage and not await to_thread.run_sync(publish_if_pushed, context, tree):
            return ""
    return snapshot


def _check_resolution_scope(context: ChangeContext, tree: Worktree, snapshot: str) -> None:
    """Repeat the whole review and hydrate if the resolution has discarded reviewed work. Blocks."""
    before, after = (
        set(list_work_changes(tree, tree.branch.base, each))
        for each in (context.state.resolution_start, snapshot)
    )
    if (before - after).difference(context.state.rework.conflicts if context.state.rework else ()):
        context.commit_transition(ResolutionStarted(""))


def _rebase_for_rework(context: ChangeContext, tree: Worktree, snapshot: str) -> str:
    """Rebase onto the commit that the rework names, leaving any conflicts in the files."""
    git, base, rework = tree.repository, tree.branch.base, context.state.rework
    if rework is None:
        return snapshot
    # Edits that the user made while it waited to land need a whole review.
    is_reviewed = context.state.reviewed_snapshot and not list_unreviewed_paths(
        context, tree, snapshot
    )
    if git.is_ancestor(target := rework.merge_commit, base):
        if is_reviewed:
            context.commit_transition(ResolutionStarted(snapshot))
        return snapshot
    snapshot = capture_with_state(tree)
    merged = merge_work(git, tree.checkout, base, snapshot, target, tree.change_directory)
    context.commit_transition(ResolutionStarted(merged.tree if is_reviewed else ""))
    rework = rework.replace_fields(conflicts=tuple(merged.conflicts), conflict_tree=merged.tree)
    context.commit_transition(ReworkUpdated(rework))
    tree.write_tree(snapshot, merged.tree, base=target)
    save_checkpoint(context, tree, merged.tree, f"merge-{rework.apply_iteration}")
    return merged.tree


async def _ensure_verified(context: ChangeContext, tree: Worktree, snapshot: str) -> str:
    """Verify `snapshot` unless it has passed. Return an empty string if it goes back to apply."""
    verified, integrity = context.state.verified_snapshot, context.state.integrity
    if (
        integrity
        and integrity.snapshot == verified
        and (
            verified == snapshot
            or not await to_thread.run_sync(list_work_changes, tree, verified, snapshot)
        )
    ):
        return snapshot
    problem = check_applied_plan(context.change) if verified else None
    failure = GateFailure(*problem) if problem else await check_work(context, snapshot)
    if failure is None:
        return context.state.verified_snapshot
    request_rework(context, failure)
    return ""


async def _ensure_reviewed(context: ChangeContext, tree: Worktree, snapshot: str) -> bool:
    """Return True if the review holds for `snapshot`. Otherwise return the change to review."""
    if snapshot == context.state.reviewed_snapshot:
        return True
    if not (paths := await to_thread.run_sync(list_unreviewed_paths, context, tree, snapshot)):
        return True
    context.commit_decision(decide_recheck(context.state, paths))
    reason = f"edited after review: {truncate_line(', '.join(paths), 120)}"
    context.emit_event("notice", f"{reason}; it is verified and reviewed again", paths=paths[:100])
    await fire_stage_event(context, StageEvent.RESET, Stage.REVIEW, reason)
    return False
