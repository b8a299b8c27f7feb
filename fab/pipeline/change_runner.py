"""Everything that a run does for one change: its worktree, its stages and its merge."""

from anyio import to_thread

from fab.change import history
from fab.change.bypasses import BypassKind, record_run_bypass
from fab.change.resolve import Change
from fab.execution.context import ChangeContext, RunContext
from fab.merge.approval import require_approval
from fab.merge.strategy import MergeOutcome, MergeStrategy
from fab.pipeline.candidates import finish_candidates, run_candidates
from fab.pipeline.intake_stage import PlanOutdatedError
from fab.pipeline.job_slots import JobSlots
from fab.pipeline.planner import PlannedChange
from fab.pipeline.spike import require_go_decisions
from fab.pipeline.stage_driver import run_stages
from fab.pipeline.stage_transitions import DRIVER
from fab.pipeline.user_input import is_intake_edited
from fab.pipeline.worktree_setup import prepare_worktree
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import DirectorySynced, RunStarted, TargetReached
from fab.stage import Stage
from fab.worktrees.in_place import InPlace
from fab.worktrees.managed import Worktree
from fab.worktrees.submodules import find_unpublished_work
from fab.worktrees.uncommitted_files import update_checkout_files
from supervisor import attempt_archive
from supervisor.dispatch_paths import DISPATCH_DIR


def create_change_context(
    run: RunContext, change: Change, store: RunStateStore, base_ref: str, *, is_tree_shared: bool
) -> ChangeContext:
    """Return the context of `change`. `is_tree_shared` if others run in place beside it. Blocks."""
    if run.options.in_place:
        return ChangeContext(run, change, InPlace(run.project, shared=is_tree_shared), store)
    tree = Worktree(run.project, change.name)
    tree.follow_move()
    return ChangeContext(run, Change(tree.project, change.name), tree, store, base_ref=base_ref)


async def run_change(
    context: ChangeContext, planned: PlannedChange, strategy: MergeStrategy, slots: JobSlots
) -> None:
    """Return once the change has reached the run's target, or raise StoppedError."""
    tree, run_state = context.tree, context.state
    if planned.stages and not run_state.active_stage:
        require_go_decisions(planned.change, planned.dependencies)
        context.run.worker_pool.check_budget()
    if not isinstance(tree, Worktree):
        context.commit_transition(RunStarted(is_in_place=True))
        await _run_stages(context, planned)
        return
    if (
        planned.has_work
        and not tree.exists
        and _was_begun_in_place(planned.change, run_state.is_in_place)
    ):
        reason = (
            "it was begun in the checkout itself; add --in-place, or commit its work and "
            f"run `fab dispatch clean {planned.change.id}`"
        )
        raise StoppedError(Stop(code=StopCode.ERROR, reason=reason))

    context.commit_transition(RunStarted(is_in_place=False))
    is_unmerged = not run_state.merge_commit and (planned.has_work or run_state.branch_point)
    is_open = bool(planned.stages or tree.exists or is_unmerged)
    try:
        is_open = is_open and await prepare_worktree(
            context, tree, planned.dependencies, skips_setup=planned.needs_intake
        )
        if is_open:
            await _run_stages(context, planned)
        slots.release_slot(planned.change.id)
        while not await _finalize_change(context, tree, planned.change, strategy, is_open):
            await slots.acquire_slot(planned.change.id)
            if is_open := await prepare_worktree(context, tree):
                await run_stages(context, context.run.options.until)
            slots.release_slot(planned.change.id)
    finally:
        strategy.release_merge_lock(planned.change.id)
    context.commit_transition(TargetReached())


async def _run_stages(context: ChangeContext, planned: PlannedChange) -> None:
    options, root = context.run.options, context.tree.project.root
    message = f"working in {root}" if isinstance(context.tree, Worktree) else "working in place"
    if planned.has_work:
        context.emit_event("change-started", message, tree=str(root))
    if planned.stages and not context.state.base_revision and not context.state.candidate_count:
        history.append_history_event(context.change, "command", cmd=DRIVER)
        if options.force:
            arguments = (
                BypassKind.FORCE,
                "fab run --force skipped the intake gate",
                options.reason,
            )
            await to_thread.run_sync(record_run_bypass, context.change, *arguments)
    if context.state.winning_candidate:
        await finish_candidates(context)
    if planned.needs_intake and options.until is not Stage.INTAKE:
        # The worktree has no set-up yet, even if the user has written the intake meanwhile.
        await run_stages(context, Stage.INTAKE)
        raise PlanOutdatedError
    await run_stages(
        context,
        options.until,
        run_candidates if options.best_of > 1 or context.state.candidate_count else None,
    )


async def _finalize_change(
    context: ChangeContext, tree: Worktree, original: Change, strategy: MergeStrategy, is_open: bool
) -> bool:
    """Offer the final commit to `strategy`. Return False if the change must pass stages again.

    `is_open` is False for a change that git shows as landed, or that has no worktree.
    """
    if is_open:
        if await to_thread.run_sync(is_intake_edited, original, context.change, context.state):
            return False
        await to_thread.run_sync(_require_published_submodules, context, tree)
        arguments = (original, context.change, context.state.synced_digests)
        context.commit_transition(
            DirectorySynced(await to_thread.run_sync(update_checkout_files, *arguments))
        )
        # A pull request is opened first, and its strategy asks before it merges.
        if context.run.options.land and not strategy.is_remote:
            await to_thread.run_sync(require_approval, context, tree, context.state.final_commit)
    return await strategy.merge_change(context, tree) is not MergeOutcome.NEEDS_REWORK


def _require_published_submodules(context: ChangeContext, tree: Worktree) -> None:
    """The target must never name a submodule commit that others cannot fetch."""
    work = find_unpublished_work(tree.snapshots.git, tree.branch.base, context.state.final_commit)
    for path, description in work:
        reason = f"the submodule {path} {description}; commit and push there, then run it again"
        raise StoppedError(
            Stop(code=StopCode.LANDING, reason=reason, path=str(tree.top_level / path))
        )


def _was_begun_in_place(change: Change, is_in_place: bool) -> bool:
    root = change.project.root
    if not (root / DISPATCH_DIR / change.id).is_dir():
        return False
    return is_in_place or bool(attempt_archive.list_running_stages(root, change.id))
