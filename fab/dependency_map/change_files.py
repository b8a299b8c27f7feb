"""The files that a change has edited, wherever its work is. Functions block."""

from typing import NamedTuple

from fab.change.base_branch import list_upstreams
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.change.write_set import read_write_set
from fab.dependency_map.co_change import is_change_record
from fab.dependency_map.file_listing import FileListing, list_tree, list_working_tree
from fab.run_state.model import RunState
from fab.worktrees.in_place import get_diff_base
from fab.worktrees.managed import Worktree
from supervisor.git import Git

_DEFAULT_BRANCHES = ("refs/heads/main", "refs/heads/master")


class ChangeFiles(NamedTuple):
    """The `listing` after a change, and the `paths` in which it differs from the commit `base`."""

    listing: FileListing
    base: str
    paths: list[str]


def list_change_files(change: Change, state: RunState) -> ChangeFiles:
    """Compare the change's worktree, final commit or branch, or else this tree, with its base."""
    checkout, git = change.project.checkout, Git(change.project.top_level)
    worktree, branch = Worktree(checkout, change.name), f"refs/heads/{change.name}"
    if checkout.find_worktree(change.name) and worktree.exists and worktree.branch.base:
        return _compare_listing(list_working_tree(worktree.snapshots.git), worktree.branch.base)
    if state.final_commit and git.resolve_commit(state.final_commit):
        return _compare_listing(list_tree(git, state.final_commit), f"{state.final_commit}^")
    current_branch = git.try_run("symbolic-ref", "-q", "HEAD")
    if current_branch != branch and (base := git.try_run("merge-base", "HEAD", branch)):
        return _compare_listing(list_tree(git, branch), base)
    base = get_diff_base(state.base_revision)
    if base == "HEAD" and current_branch not in _DEFAULT_BRANCHES:
        upstreams = list_upstreams(checkout.root, read_status(change).base_branch)
        upstreams += filter(git.resolve_commit, _DEFAULT_BRANCHES)
        base = git.try_run("merge-base", "HEAD", *upstreams) or base
    return _compare_listing(list_working_tree(git), base)


def list_planned_files(change: Change, listing: FileListing) -> list[str]:
    """Return the files of `listing` that are in the write set of `change`."""
    write_set, prefix = read_write_set(change), change.project.prefix
    paths = (path.removeprefix(prefix) for path in listing.blob_ids if path.startswith(prefix))
    return sorted(
        prefix + path
        for path in paths
        if path in write_set.files or any(glob.matches_path(path) for glob in write_set.wildcards)
    )


def _compare_listing(listing: FileListing, base: str) -> ChangeFiles:
    """Compare `listing` with the commit `base`. If that does not exist, every file is new."""
    git = listing.git
    before = list_tree(git, base).blob_ids if git.resolve_commit(base) else {}
    paths = {path for path, _ in before.items() ^ listing.blob_ids.items()}
    return ChangeFiles(listing, base, sorted(p for p in paths if not is_change_record(p)))
