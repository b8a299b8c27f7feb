"""Keeping a pull request mergeable while what it was built on is merged, squashed or rebased."""

from collections.abc import Sequence

from fab.execution.checkpoints import (
    capture_with_state,
    list_unreviewed_paths,
    save_checkpoint,
    save_final_commit,
)
from fab.execution.context import ChangeContext
from fab.merge.origin import Origin
from fab.run_state.transitions import ChangeReopened, SnapshotReviewed
from fab.worktrees import objects
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import ConflictError, merge_work, regenerate_memory, touches_memory
from supervisor.git import Git


def needs_restack(git: Git, head: str, target: str, *, is_required: bool) -> bool:
    """Return True if `head` must be brought up to date with `target` before it is merged.

    Unless that `is_required`, it must only if both have changed one file: a push restarts CI, and
    may cost approvals.
    """
    if git.is_ancestor(target, head):
        return False
    spans = (f"{head}...{target}", f"{target}...{head}")
    ours, theirs = (
        git.list_paths("diff", "--name-only", "--no-renames", span, "--") for span in spans
    )
    return is_required or not set(ours).isdisjoint(theirs)


def restack_worktree(context: ChangeContext, tree: Worktree, target: str) -> bool:
    """Move the change's final commit onto `target`. Raises ConflictError if they conflict.

    Returns False, and moves nothing, if the worktree has edits that must be reviewed first.
    """
    git, snapshot = tree.repository, capture_with_state(tree)
    if list_unreviewed_paths(context, tree, snapshot) or tree.branch.has_moved():
        return False
    merged = merge_work(
        git, tree.checkout, tree.branch.base, snapshot, target, tree.change_directory
    )
    if merged.conflicts:
        raise ConflictError(target, merged.conflicts)
    tree.write_tree(snapshot, merged.tree, base=target)
    context.commit_transition(ChangeReopened())
    context.commit_transition(SnapshotReviewed(snapshot := merged.tree))
    if touches_memory(tree.checkout, objects.list_changed_paths(git, target, snapshot)):
        save_checkpoint(context, tree, snapshot, "rebase")
        context.commit_transition(SnapshotReviewed(snapshot := regenerate_memory(tree) or snapshot))
    save_final_commit(context, tree, snapshot)
    return True


def restack_remote_branch(
    origin: Origin, name: str, head: str, target: str, merged_tips: Sequence[str]
) -> str:
    """Merge `target` into origin's branch `name`, which is the user's, and return its new head.

    `merged_tips` are the branches that it was built on, which `target` may have only squashed.
    """
    git = objects.open_repository(origin.project)
    included = [tip for tip in merged_tips if git.is_ancestor(tip, head)]
    bases = git("merge-base", "--independent", git("merge-base", head, target), *included).split()
    directory = f"{origin.project.prefix}fab/changes/{name}/"
    merged = merge_work(git, origin.project, bases[0], head, target, directory)
    if merged.conflicts:
        raise ConflictError(target, merged.conflicts)
    message = f"Merge {origin.default_branch} into {name}\n"
    commit = objects.create_signed_commit(git, merged.tree, [head, target], message)
    origin.push_branch(name, commit, head)
    return commit
