"""Getting a change's worktree ready: its branch, its base, its directory and its set-up."""

from collections.abc import Iterable, Sequence
from itertools import chain

from anyio import to_thread

from fab.change.active_change import set_active_change
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.execution.attempt_runner import has_unprocessed_attempt
from fab.execution.checkpoints import capture_with_state, save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.stage_inputs import restore_lost_progress, save_inputs
from fab.execution.worktree_commands import (
    finish_interrupted_command,
    report_reverted,
    set_up_worktree,
)
from fab.pipeline.migration import adopt_worktree
from fab.pipeline.user_input import is_intake_edited, request_intake_rework
from fab.project import Project
from fab.run_state.decisions import list_remaining_stages
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import (
    BranchCreated,
    ChangeDiscarded,
    ChangeFinalized,
    ChangeReopened,
    DirectorySynced,
    ProgressSuperseded,
    SetupCompleted,
    WorktreeCreated,
)
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.branch import INTAKE_CHECKPOINT
from fab.worktrees.change_sync import (
    compute_digests,
    exclude_state_files,
    remove_exclusions,
    sync_change_directory,
)
from fab.worktrees.history import find_landing
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import ConflictError, build_base, merge_work
from fab.worktrees.saved_work import format_recovery
from fab.worktrees.uncommitted_files import get_complete_tree, restore_uncommitted_files
from fab.worktrees.user_commits import take_user_commits
from supervisor import attempt_archive
from supervisor import dispatch as supervise
from supervisor.text import truncate_line


async def prepare_worktree(
    context: ChangeContext,
    tree: Worktree,
    dependencies: Sequence[Change] = (),
    *,
    skips_setup: bool = False,
) -> bool:
    """Make `tree` ready for the change's next stage. Return False if it has already landed.

    `skips_setup` is for an intake, after which the base usually moves before apply starts.
    """
    if tree.exists:
        # An interrupted run may have left these, and they are run again from the start.
        for name in ("setup", "verify"):
            if context.get_dispatch(name).record_path.exists():
                await supervise.kill_dispatch(context.get_dispatch(name))
    if not await to_thread.run_sync(_check_out, context, tree, dependencies):
        return False
    if not (context.state.is_setup_complete or skips_setup):
        if failure := await set_up_worktree(context, tree):
            reason = truncate_line(f"run.setup failed: {failure}")
            raise StoppedError(
                Stop(
                    code=StopCode.COMMAND,
                    reason=reason,
                    evidence=failure.output,
                    path=str(failure.log_path),
                )
            )
        context.commit_transition(SetupCompleted())
    return True


def reset_if_discarded(project: Project, store: RunStateStore) -> None:
    """Reset the run state of a change whose worktree and branch the user has deleted."""
    run_state = store.state
    if run_state.synced_digests and not run_state.is_in_place:
        tree = Worktree(project, run_state.name)
        if not tree.exists and tree.branch.get_tip() is None:
            store.commit_transition(ChangeDiscarded())
            remove_exclusions(Change(project, run_state.name))


def _check_out(context: ChangeContext, tree: Worktree, dependencies: Sequence[Change]) -> bool:
    if not tree.exists:
        _create_worktree(context, tree, dependencies)
    adopt_worktree(context, tree)
    active_stage = context.state.active_stage
    restore_lost_progress(context.change, is_stage_active=active_stage is not None)
    effects = finish_interrupted_command(tree, context.change.id)
    report_reverted(context, effects.reverted, effects.ref)
    has_attempt = active_stage and has_unprocessed_attempt(
        context, active_stage.stage, active_stage.iteration
    )
    if has_attempt or attempt_archive.list_running_stages(tree.project.root, context.change.id):
        return True
    if context.candidate is None and not _sync_worktree(context, tree, dependencies):
        return False
    if context.candidate and not context.change.status_path.exists():
        # The project ignores its changes, so the branch does not have this one.
        sync_change_directory(
            get_current_instance(Change(tree.checkout, context.change.name)), context.change, None
        )
    if not context.state.is_setup_complete:
        set_active_change(context.change)
    return True


def _create_worktree(
    context: ChangeContext, tree: Worktree, dependencies: Sequence[Change]
) -> None:
    original = Change(tree.checkout, context.change.name)
    if (tip := tree.branch.get_tip()) is None:
        read_status(original)
        compute_digests(original)
        start = tree.repository("rev-parse", context.base)
        context.commit_transition(BranchCreated(start))
        tip = _build_base(tree, start, dependencies)
        tree.branch.create(tip, tip)
    # Only a final commit is sure to have the status that the rework was counted in.
    context.commit_transition(
        WorktreeCreated(bool(tree.branch.final or context.state.final_commit))
    )
    tree.create(get_complete_tree(tree, tip))


def _sync_worktree(context: ChangeContext, tree: Worktree, dependencies: Sequence[Change]) -> bool:
    """Merge the user's and the dependencies' edits. Return False if the change has landed."""
    git = tree.repository
    original = Change(tree.checkout, context.change.name)
    is_new = not context.state.synced_digests and tree.branch.head == tree.branch.base
    is_superseded = not is_new and get_current_instance(original) == original
    final = tree.branch.final or context.state.final_commit
    has_landed = bool(final and find_landing(git, context.change, final, context.upstream))
    if (
        has_landed
        and _is_finished(context.change)
        and (not is_superseded or _is_finished(original))
    ):
        if context.state.final_commit != final:
            context.commit_transition(ChangeFinalized(final))
        return False
    restore_uncommitted_files(tree)
    if ref := take_user_commits(tree, context.upstream):
        context.emit_event(
            "notice", f"took in your commits on its branch, and kept them as {format_recovery(ref)}"
        )
    if is_superseded or has_landed:
        _rebase_work(context, tree, git("rev-parse", context.upstream), final if has_landed else "")
        context.commit_transition(ChangeReopened())
    if is_superseded:
        context.commit_transition(ProgressSuperseded())
    elif is_intake_edited(original, context.change, context.state):
        request_intake_rework(context, original)
    if not (is_new or (context.state.final_commit and context.state.base_revision)):
        _follow_dependencies(context, tree, dependencies)
    synced = (
        None
        if is_new or is_superseded
        else (context.state.synced_digests or compute_digests(original))
    )
    digests = sync_change_directory(original, context.change, synced)
    if synced is None:
        save_inputs(context.change, in_worktree=True)
        remove_exclusions(original)
        save_checkpoint(context, tree, capture_with_state(tree), INTAKE_CHECKPOINT)
    if synced is None or not context.state.is_setup_complete:
        exclude_state_files(original)
    context.commit_transition(DirectorySynced(digests))
    return True


def _is_finished(change: Change) -> bool:
    return not list_remaining_stages(read_status(change).progress, Stage.HYDRATE)


def _build_base(tree: Worktree, root: str, dependencies: Sequence[Change]) -> str:
    """Return a commit that has `root` and the branches of the `dependencies`."""
    git = tree.repository
    tips = [git.resolve_commit(f"refs/heads/{each.name}") for each in dependencies]
    try:
        return build_base(git, tree.checkout, root, filter(None, tips))
    except ConflictError as conflict:
        ids = " ".join(dependency.id for dependency in dependencies)
        reason = (
            f"the work that it depends on conflicts in {truncate_line(str(conflict), 120)}; "
            f"land that first, with `fab run {ids} --land`"
        )
        raise StoppedError(
            Stop(code=StopCode.DEPENDENCY, reason=reason, evidence="\n".join(conflict.paths))
        ) from None


def _follow_dependencies(
    context: ChangeContext, tree: Worktree, dependencies: Sequence[Change]
) -> None:
    """Rebase the change if a dependency has moved on since the worktree was made.

    With `--land`, a worktree that has only had its intake also follows the target branch.
    """
    git, base, start = tree.repository, tree.branch.base, context.state.branch_point
    tips: Iterable[str] = filter(
        None, (git.resolve_commit(f"refs/heads/{dependency.name}") for dependency in dependencies)
    )
    has_begun = context.state.base_revision or context.state.is_setup_complete
    if context.run.options.land and not has_begun and context.change.request_path.exists():
        tips = chain([context.base], tips)
    if not all(git.is_ancestor(tip, base) for tip in tips):
        root = start if start and not context.run.options.land else context.base
        _rebase_work(context, tree, _build_base(tree, git("rev-parse", root), dependencies))


def _rebase_work(
    context: ChangeContext, tree: Worktree, onto: str, landed_version: str = ""
) -> None:
    """Move the change's work to the base `onto`, which may have its commit `landed_version`."""
    git, snapshot = tree.repository, capture_with_state(tree)
    ancestor = landed_version or tree.branch.base
    merged = merge_work(git, tree.checkout, ancestor, snapshot, onto, tree.change_directory)
    if merged.conflicts:
        reason = (
            f"what it is to be built on conflicts with its tree in "
            f"{truncate_line(', '.join(merged.conflicts), 120)}; "
            f"run `git merge {onto[:12]}` there and commit"
        )
        evidence, path = "\n".join(merged.conflicts), str(tree.project.root)
        raise StoppedError(
            Stop(code=StopCode.DEPENDENCY, reason=reason, evidence=evidence, path=path)
        )
    if onto != tree.branch.base or merged.tree != objects.get_tree(git, snapshot):
        tree.write_tree(snapshot, merged.tree, base=onto)
        save_checkpoint(context, tree, merged.tree, "rebase")
