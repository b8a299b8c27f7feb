"""Saving whatever exists nowhere else, before it is reverted or its worktree is deleted."""

import filecmp
import os
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fab.worktrees import objects
from fab.worktrees.artifacts import is_source, list_untracked
from fab.worktrees.git_recovery import run_past_stale_locks
from fab.worktrees.managed import Worktree
from fab.worktrees.outputs import list_copied_files
from fab.worktrees.submodules import list_modified_submodules
from supervisor.text import truncate_line

SAVED_DIRECTORY = ".fab-saved"
# Ignored files beyond these limits are moved to a directory, and not stored in git.
_MAX_FILE_COUNT, _MAX_TOTAL_BYTES = 2000, 100 << 20


class SavedWork(NamedTuple):
    """`paths` are in the commit `ref`, and `moved_paths` are below `directory`."""

    ref: str = ""
    paths: tuple[str, ...] = ()
    directory: Path | None = None
    moved_paths: tuple[str, ...] = ()

    def describe(self) -> Iterator[str]:
        """Yield one sentence for each place that has something, with the way to get it back."""
        if self.ref:
            listed = truncate_line(", ".join(self.paths), 160)
            yield f"saved {listed} to {format_recovery(self.ref)}"
        if self.directory:
            listed = truncate_line(", ".join(self.moved_paths), 160)
            yield f"moved {listed} to {shlex.quote(str(self.directory))}"


def format_recovery(ref: str) -> str:
    """Return `ref` with the command that restores a file from it."""
    return f"{ref} (`git restore --source {ref} -- PATH` gets a file back)"


def save_commit(tree: Worktree, commit: str) -> str:
    """Keep `commit` under a ref of its own, and return that ref."""
    ref = f"refs/fab/saved/{tree.name}/{commit[:10]}"
    run_past_stale_locks(tree.repository, "update-ref", ref, commit)
    return ref


def save_snapshot(tree: Worktree, snapshot: str, reason: str, parent: str = "") -> str:
    """Keep `snapshot` as a commit on `parent`, by default the branch's last, and return its ref."""
    parents = [parent or tree.branch.head] if parent or tree.branch.head else []
    commit = objects.create_commit(tree.repository, snapshot, parents, f"{reason}\n")
    return save_commit(tree, commit)


def save_work(tree: Worktree, kept_commit: str) -> SavedWork:
    """Save all that the worktree has and `kept_commit` lacks, but for rebuildable outputs.

    Copies of the user's secrets never go into git: one that has been edited is moved instead.
    """
    snapshots, top_level = tree.snapshots, tree.top_level
    snapshots.record_state_files()
    snapshot, outputs = tree.capture(), snapshots.outputs
    untracked = list_untracked(snapshots.git)
    # A file that the user created while verification ran was recorded as one of its outputs.
    sources = set(filter(is_source, outputs.verification)).intersection(untracked)
    hidden = [
        path
        for path in (*snapshots.list_hidden(untracked), *_list_unignored(tree, sources))
        if path != f"{tree.change_directory}.gitignore" and not _is_in_checkout(tree, path)
    ]
    stored = [path for path in hidden if not path.endswith("/")]
    stored = sorted(set(stored) - snapshots.find_copy_duplicates(stored))
    total_bytes = sum((top_level / path).lstat().st_size for path in stored[:_MAX_FILE_COUNT])
    if len(stored) > _MAX_FILE_COUNT or total_bytes > _MAX_TOTAL_BYTES:
        stored = []
    moved = [
        *sorted(snapshots.list_foreign_directories().union(hidden).difference(stored)),
        *_list_edited_copies(tree),
        *list_modified_submodules(snapshots.git),
        *_list_nested_git_directories(tree, snapshot),
    ]
    if stored:
        snapshots.add_paths(stored)
        snapshot = snapshots.git("write-tree")
        snapshots.drop_paths(stored)
    paths, ref = objects.list_changed_paths(tree.repository, kept_commit, snapshot), ""
    if paths:
        ref = save_snapshot(
            tree, snapshot, f"The worktree of {tree.name}", tree.branch.get_tip() or ""
        )
    return SavedWork(ref, tuple(paths), *_move_paths(tree, moved))


def _is_in_checkout(tree: Worktree, path: str) -> bool:
    """Return True if `path` is a file of the change, and the checkout has an identical one."""
    original, copy = tree.checkout.top_level / path, tree.top_level / path
    is_file = path.startswith(tree.change_directory) and original.is_file() and copy.is_file()
    return is_file and filecmp.cmp(original, copy, shallow=False)


def _list_unignored(tree: Worktree, paths: set[str]) -> set[str]:
    listed = "".join(f"{path}\0" for path in paths)
    ignored = (
        listed and tree.snapshots.git.run("check-ignore", "-z", "--stdin", stdin=listed).stdout
    )
    return paths.difference(ignored.split("\0"))


def _list_edited_copies(tree: Worktree) -> Iterator[str]:
    """Yield the files at or below a `run.copy` path that differ from the checkout's."""
    for file in list_copied_files(tree.top_level, tree.snapshots.outputs.copied):
        path = file.relative_to(tree.top_level)
        original = tree.checkout.top_level / path
        is_regular = file.is_file() and not file.is_symlink()
        if is_regular and not (original.is_file() and filecmp.cmp(file, original)):
            yield str(path)


def _list_nested_git_directories(tree: Worktree, snapshot: str) -> list[str]:
    """Return the `.git` of each nested repository whose files are in `snapshot`."""
    changes = objects.diff_trees(tree.repository, tree.branch.base or snapshot, snapshot)
    directories = {parent for change in changes for parent in Path(change.path).parents[:-1]}
    return sorted(
        f"{each}/.git" for each in directories if (tree.top_level / each / ".git").is_dir()
    )


def _move_paths(tree: Worktree, paths: Iterable[str]) -> tuple[Path | None, tuple[str, ...]]:
    sources = {path: tree.top_level / path for path in paths}
    sources |= {f"removed/{path.name}": path for path in tree.state_directory.glob("removed/*")}
    name = f"{tree.name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    directory = tree.top_level.parent / SAVED_DIRECTORY / name
    for path, source in sources.items():
        if os.path.lexists(source):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, directory / path)
    return directory if directory.exists() else None, tuple(sources)
