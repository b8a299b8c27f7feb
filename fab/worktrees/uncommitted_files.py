"""The files of a change that the user has not committed, such as a new intake.

Workers need them, so the change's commit has them. git does not merge over an untracked or edited
file, so a branch that is left to merge by hand gets a variant of that commit without them.
"""

from collections.abc import Mapping
from dataclasses import replace

from fab.change.resolve import Change
from fab.worktrees import objects
from fab.worktrees.change_sync import compute_digest, copy_file, is_state_file, list_uncommitted
from fab.worktrees.commits import create_final_commit
from fab.worktrees.managed import Worktree
from fab.worktrees.snapshots import to_ignore_pattern
from supervisor.storage import files

_CHECKPOINT = "hand-merge"


def update_checkout_files(
    original: Change, copy: Change, synced: Mapping[str, str]
) -> dict[str, str]:
    """Give the checkout's uncommitted files the edits that only the worktree's `copy` has.

    Returns the digests `synced`, updated for those files.
    """
    digests = dict(synced)
    edited = [
        name
        for name, digest in synced.items()
        if not is_state_file(name)
        and compute_digest(copy.dir / name) not in (digest, None)
        and compute_digest(original.dir / name) == digest
    ]
    for name in list_uncommitted(original).keys() & edited if edited else ():
        copy_file(copy.dir / name, files.resolve_symlink(original.dir / name))
        digests[name] = compute_digest(original.dir / name) or ""
    return digests


def drop_uncommitted_files(original: Change, tree: Worktree) -> None:
    """Make the finished branch fit for `git merge`. The worktree keeps the files, ignored."""
    git, branch, directory = tree.repository, tree.branch, tree.change_directory
    names = [name for name in list_uncommitted(original) if not is_state_file(name)]
    changed = set(objects.list_changed_paths(git, branch.base, branch.final) if names else ())
    if not (paths := [directory + name for name in names if directory + name in changed]):
        return
    snapshot = objects.overlay_paths(git, branch.final, branch.base, paths)
    message = objects.read_message(git, branch.final)
    commit = create_final_commit(tree, snapshot, message, branch.get_checkpoint(_CHECKPOINT))
    branch.move(commit, checkpoint=_CHECKPOINT)
    ignored = (".gitignore", *(path.removeprefix(directory) for path in paths))
    patterns = "".join(f"{to_ignore_pattern(name)}\n" for name in ignored)
    files.write_atomic(tree.top_level / directory / ".gitignore", patterns)
    worktree = replace(git, cwd=tree.top_level)
    worktree("--literal-pathspecs", "reset", "-q", commit, "--", *paths)
    if tracked := worktree.list_paths("ls-files", "--", *(f":(literal){path}" for path in paths)):
        worktree("update-index", "--skip-worktree", "--", *tracked)


def restore_uncommitted_files(tree: Worktree) -> None:
    """Stop ignoring the files that `drop_uncommitted_files` left out."""
    path = tree.top_level / tree.change_directory / ".gitignore"
    if path.is_file() and path.read_bytes().startswith(b"/.gitignore\n"):
        path.unlink()


def get_complete_tree(tree: Worktree, commit: str) -> str:
    """Return the tree of the branch's `commit`, with the files that were left out of it."""
    git, branch = tree.repository, tree.branch
    dropped = objects.list_changed_paths(git, branch.head, branch.final) if branch.final else []
    own = (path for path in dropped if path.startswith(tree.change_directory))
    return objects.overlay_paths(git, commit, branch.final or commit, own)
