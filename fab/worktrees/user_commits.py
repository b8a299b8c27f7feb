"""Taking in the commits that the user has made on a change's branch between runs."""

from dataclasses import replace

from fab.worktrees import objects
from fab.worktrees.commits import list_work_changes
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import follow_base
from fab.worktrees.outputs import is_within
from fab.worktrees.saved_work import save_commit


def take_user_commits(tree: Worktree, upstream: str) -> str | None:
    """Make the next snapshot hold the user's commits, and return the ref that keeps them.

    Returns None if the branch has no commits but fab's and those of `upstream`.
    """
    git, branch = tree.repository, tree.branch
    tip = branch.get_tip()
    if tip is None or tip == branch.head:
        return None
    snapshot, committed = tree.capture(), objects.diff_trees(git, branch.head, tip)
    is_committed_here = replace(git, cwd=tree.top_level).try_run(
        "diff-index", "--cached", "--quiet", tip
    )
    is_untouched = not list_work_changes(tree, branch.final or branch.head, snapshot)
    if is_committed_here is None and is_untouched and git.is_ancestor(branch.head, tip):
        # The branch was moved from another working tree, so these files are out of date.
        tree.write_tree(snapshot, objects.edit_tree(git, snapshot, committed))
    outputs = tree.snapshots.outputs.paths
    added = (change.path for change in committed if change.status == "A")
    tree.snapshots.add_paths(path for path in added if not is_within(path, outputs))
    ref = None if git.is_ancestor(tip, upstream) else save_commit(tree, tip)
    follow_base(tree, tip, tree.capture(), upstream)
    return ref
