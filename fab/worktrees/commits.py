"""Putting a snapshot on a change's branch, as a checkpoint or as the final commit."""

from fab.worktrees import objects
from fab.worktrees.change_sync import is_state_file
from fab.worktrees.managed import Worktree
from supervisor.git import GitError


def commit_checkpoint(tree: Worktree, snapshot: str, message: str, label: str) -> None:
    """Make the branch its base plus `snapshot`, and keep that commit as the checkpoint `label`."""
    branch = tree.branch
    content = snapshot, branch.base, message
    # A stage that edits nothing, as a review usually does, needs no new commit.
    if (commit := branch.last_checkpoint.get(content)) != branch.head or not commit:
        commit = objects.create_commit(tree.repository, snapshot, [branch.base], message)
    tree.attach_head()
    branch.move(commit, checkpoint=label, final="")
    branch.last_checkpoint = {content: commit}
    tree.publish_index()


def commit_final(tree: Worktree, snapshot: str, message: str) -> str:
    """Make the branch its base plus `snapshot`, signed if possible, and return that commit."""
    commit = create_final_commit(tree, snapshot, message, tree.branch.final)
    tree.attach_head()
    tree.branch.move(commit, final=commit)
    tree.publish_index()
    return commit


def create_final_commit(tree: Worktree, snapshot: str, message: str, previous: str) -> str:
    """Return a commit of `snapshot` on the branch's base: `previous`, if that is such a commit."""
    git, base = tree.repository, tree.branch.base
    if objects.get_tree(git, base) == snapshot:
        return base
    if previous and git("log", "-1", "--format=%T %P", previous) == f"{snapshot} {base}":
        return previous
    return objects.create_signed_commit(git, snapshot, [base], message)


def list_work_changes(tree: Worktree, old: str, new: str) -> list[str]:
    """Return the paths that differ between two snapshots, but for statuses, histories and plans.

    A snapshot that git no longer has differs in everything, which is reported as its own id.
    """
    try:
        paths = objects.list_changed_paths(tree.repository, old, new)
    except GitError:
        return [old]
    changes = f"{tree.checkout.prefix}fab/changes/"
    return [
        path
        for path in paths
        if not (path.startswith(changes) and (is_state_file(path) or path.endswith("/plan.md")))
    ]
