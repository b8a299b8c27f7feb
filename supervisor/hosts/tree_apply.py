"""Application of a remote worker's edits to the local tree, preserving concurrent local edits.

Each file is replaced atomically, and one that already has the worker's content is skipped, so a
second run completes an interrupted one. The index is never modified.
"""

import os
import re
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from supervisor.git import Git, GitError

# The state files of a change are never taken from a host.
_LOCAL_ONLY = re.compile(r"\.fab-dispatch/.*|fab/changes/.*/\.(status\.yaml|history\.jsonl)", re.S)
_SUBMODULE = "160000"


class TreeEntry(NamedTuple):
    """The mode and object id of a file in a git tree."""

    mode: str
    object_id: str


@dataclass(frozen=True)
class FileEdit:
    """The change to one path. `old` is None for an addition, and `new` for a deletion."""

    path: str
    old: TreeEntry | None
    new: TreeEntry | None


@dataclass(frozen=True)
class TreeApplyResult:
    """The paths that conflict with local edits, and whether a nested repository was edited.

    Of the worker's new files that git ignores, `ignored_paths` were written, and `skipped_paths`
    were not, because a different local file has that path. The worker could not see that file, so
    this is no conflict.
    """

    conflicting_paths: tuple[str, ...] = ()
    has_untransferable_edits: bool = False
    ignored_paths: tuple[str, ...] = ()
    skipped_paths: tuple[str, ...] = ()


def apply_remote_edits(
    git: Git, prefix: str, base: str, edited_tree: str, temp_directory: Path
) -> TreeApplyResult:
    """Apply the difference between the trees `base` and `edited_tree` to the working tree.

    `prefix` is the project's path in the repository. `temp_directory` must be on the same file
    system as the working tree.
    """
    edits = [
        edit
        for edit in _list_edits(git, base, edited_tree)
        if not (edit.path.startswith(prefix) and _LOCAL_ONLY.fullmatch(edit.path[len(prefix) :]))
    ]
    nested = {e.path for e in edits if any(x and x.mode == _SUBMODULE for x in (e.old, e.new))}
    edits = [edit for edit in edits if edit.path not in nested]
    shutil.rmtree(temp_directory, ignore_errors=True)
    temp_directory.mkdir(mode=0o700)
    try:
        conflicts = _EditApplier(git, temp_directory).apply_edits(edits) if edits else []
    finally:
        shutil.rmtree(temp_directory)
    ignored = _filter_ignored(git, [edit.path for edit in edits if not edit.old])
    return TreeApplyResult(
        tuple(sorted(set(conflicts) - ignored)),
        bool(nested),
        tuple(sorted(ignored.difference(conflicts))),
        tuple(sorted(ignored.intersection(conflicts))),
    )


def _filter_ignored(git: Git, paths: list[str]) -> set[str]:
    listed = "".join(f"{path}\0" for path in paths)
    output = listed and git.run("check-ignore", "-z", "--stdin", stdin=listed).stdout
    return set(output.split("\0")[:-1])


def _list_edits(git: Git, base: str, edited_tree: str) -> list[FileEdit]:
    fields = os.fsdecode(
        git.run_binary("diff-tree", "-r", "-z", "--no-renames", base, edited_tree)
    ).split("\0")
    edits = []
    for attributes, path in zip(fields[::2], fields[1::2], strict=False):
        if {"", ".", "..", ".git"} & set(path.lower().split("/")):
            raise GitError(f"the worker's tree has a path outside the working tree: {path!r}")
        old_mode, new_mode, old_id, new_id, change_type = attributes[1:].split()
        old = None if change_type == "A" else TreeEntry(old_mode, old_id)
        edits.append(
            FileEdit(path, old, None if change_type == "D" else TreeEntry(new_mode, new_id))
        )
    return edits


@dataclass(frozen=True)
class _EditApplier:
    git: Git
    temp_directory: Path

    def apply_edits(self, edits: list[FileEdit]) -> list[str]:
        """Apply `edits` and return the paths that conflict with local edits."""
        fingerprints = {edit.path: self._get_fingerprint(edit.path) for edit in edits}
        local_entries = self._hash_local_files([edit for edit in edits if fingerprints[edit.path]])
        desired: dict[str, TreeEntry | None] = {}
        conflicts = []
        for edit in edits:
            local = local_entries.get(edit.path)
            if local == edit.new:
                continue
            if local == edit.old:
                desired[edit.path] = edit.new
            elif merged := self._merge_file(edit.old, local, edit.new):
                desired[edit.path] = merged
            else:
                conflicts.append(edit.path)
        if new := {path: entry for path, entry in desired.items() if entry}:
            env = self._create_index("new", new)
            self.git.run_binary(
                "checkout-index", "-a", f"--prefix={self.temp_directory}/files/", env=env
            )
        # Deletions first, as a file may be replaced by a directory, or a directory by a file.
        for path in sorted(desired, key=lambda path: path in new):
            if self._get_fingerprint(path) != fingerprints[path]:
                conflicts.append(path)
            elif path not in new:
                self._delete_file(path)
            elif not self._install_file(path):
                conflicts.append(path)
        return conflicts

    def _get_fingerprint(self, path: str) -> tuple[int, ...] | None:
        """Return the stat fields that an edit changes; None if git could track no file there."""
        if not self._has_non_directory_parent(path):
            with suppress(FileNotFoundError):
                attributes = (self.git.cwd / path).lstat()
                if not stat.S_ISDIR(attributes.st_mode):
                    return (
                        attributes.st_ino,
                        attributes.st_size,
                        attributes.st_mtime_ns,
                        attributes.st_mode,
                    )
        return None

    def _has_non_directory_parent(self, path: str) -> bool:
        """Return True if a parent of `path` is a file or a symlink."""
        directory = str(self.git.cwd)
        for name in path.split("/")[:-1]:
            directory += f"/{name}"
            try:
                if not stat.S_ISDIR(os.lstat(directory).st_mode):
                    return True
            except FileNotFoundError:
                break
        return False

    def _create_index(self, name: str, entries: dict[str, TreeEntry]) -> dict[str, str]:
        env = {"GIT_INDEX_FILE": str(self.temp_directory / name)}
        if lines := "".join(f"{e.mode} {e.object_id}\t{path}\0" for path, e in entries.items()):
            self.git.run_binary(
                "update-index", "-z", "--index-info", stdin=os.fsencode(lines), env=env
            )
        return env

    def _hash_local_files(self, edits: list[FileEdit]) -> dict[str, TreeEntry]:
        """Return the entries that `git add` would store, which depend on the previous entries."""
        if not edits:
            return {}
        env = self._create_index("here", {edit.path: edit.old for edit in edits if edit.old})
        paths = os.fsencode("".join(f"{edit.path}\0" for edit in edits))
        self.git.run_binary(
            "update-index", "--add", "--remove", "-z", "--stdin", stdin=paths, env=env
        )
        output = os.fsdecode(self.git.run_binary("ls-files", "-s", "-z", env=env)).split("\0")[:-1]
        rows = (row.split("\t", 1) for row in output)
        return {path: TreeEntry(*attributes.split()[:2]) for attributes, path in rows}

    def _merge_file(
        self, old: TreeEntry | None, local: TreeEntry | None, new: TreeEntry | None
    ) -> TreeEntry | None:
        """Merge both sides' edits to a text file. Return None if they conflict."""
        if not (old and local and new and all(e.mode.startswith("100") for e in (old, local, new))):
            return None
        sides = [self.temp_directory / name for name in ("ours", "base", "theirs")]
        for side, entry in zip(sides, (local, old, new), strict=True):
            side.write_bytes(self.git.run_binary("cat-file", "blob", entry.object_id))
        if self.git.try_run("merge-file", "-q", *sides) is None:
            return None
        merged = self.git("hash-object", "-w", "--no-filters", sides[0])
        return TreeEntry(local.mode if new.mode == old.mode else new.mode, merged)

    def _delete_file(self, path: str) -> None:
        (self.git.cwd / path).unlink()
        with suppress(OSError):
            for parent in Path(path).parents[:-1]:
                (self.git.cwd / parent).rmdir()

    def _install_file(self, path: str) -> bool:
        source, target = self.temp_directory / "files" / path, self.git.cwd / path
        if self._has_non_directory_parent(path) or not os.path.lexists(source):
            return False
        if target.is_dir() and not target.is_symlink():
            if any(target.iterdir()):
                return False
            target.rmdir()
        if target.is_file() and not target.is_symlink() and not source.is_symlink():
            # git knows only the executable bit, and a file that was private stays so.
            mode = stat.S_IMODE(target.stat().st_mode) & ~0o111
            source.chmod(mode | (mode & 0o444) >> 2 if source.stat().st_mode & 0o100 else mode)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        return True
