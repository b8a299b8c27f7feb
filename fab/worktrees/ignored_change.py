"""A change whose directory git ignores, so that no merge brings its files to the checkout."""

from collections.abc import Mapping

from fab.change.resolve import STATUS_FILE, Change
from fab.worktrees.change_sync import compute_digests, copy_file, is_state_file
from fab.worktrees.managed import Worktree


def copy_ignored_change(tree: Worktree, merged: str, synced: Mapping[str, str]) -> None:
    """Copy the change's files from `tree` to the checkout, if the commit `merged` lacks them.

    A file is skipped if the user has edited or deleted it since it had its digest in `synced`.
    """
    original, copy = Change(tree.checkout, tree.name), Change(tree.project, tree.name)
    status_object = f"{merged}:{tree.change_directory}{STATUS_FILE}"
    if not original.dir.is_dir() or tree.repository.try_run("rev-parse", "--verify", status_object):
        return
    original_digests, digests = compute_digests(original), compute_digests(copy)
    for name in sorted(digests, key=is_state_file):
        current = original_digests.get(name)
        if current != digests[name] and (is_state_file(name) or current == synced.get(name)):
            copy_file(copy.dir / name, original.dir / name)
