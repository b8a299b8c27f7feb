"""Building a git tree from a worktree's files, and writing a tree back to them.

A snapshot is built with an index of fab's own and an explicit git directory. The worker's HEAD,
index, stash and `.git` file are not inputs. Paths are relative to the worktree's top level.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fab.worktrees import objects
from fab.worktrees.artifacts import (
    find_foreign_directories,
    is_artifact_directory,
    is_scratch,
    list_untracked,
)
from fab.worktrees.git_recovery import run_past_stale_locks
from fab.worktrees.objects import PathChange
from fab.worktrees.outputs import (
    Outputs,
    find_duplicates,
    is_within,
    list_copied_files,
    read_outputs,
    subtract_edit,
    write_outputs,
)
from supervisor.git import Git

_PLACEHOLDER = ".fab-placeholder"


class Snapshots:
    """The snapshots of one worktree. Methods block.

    `state_files` are the change's status and history. They change at every stage boundary, so a
    snapshot keeps their last recorded content, and equal work has equal tree ids.
    """

    def __init__(
        self,
        repository: Git,
        top_level: Path,
        git_dir: Path,
        state_directory: Path,
        state_files: Sequence[str],
    ) -> None:
        self.index_path = state_directory / "index"
        self._state_directory, self._state_files = state_directory, state_files
        self._checkout_top_level = repository.cwd
        variables = {
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": top_level,
            "GIT_INDEX_FILE": self.index_path,
        }
        variables_as_text = tuple((name, str(path)) for name, path in variables.items())
        self.git = replace(repository, cwd=top_level, variables=variables_as_text)
        # The digest of the index after the last `write-tree`, and the tree's id.
        self._last_written = b"", ""

    @cached_property
    def outputs(self) -> Outputs:
        return read_outputs(self._state_directory)

    def save_outputs(self) -> None:
        """Write `outputs` to the state directory."""
        write_outputs(self._state_directory, self.outputs)

    def capture(self) -> str:
        """Return the id of the tree that holds the worktree's files as they are now."""
        held_back = (*self._state_files, *self.outputs.setup_edits)
        excluded = (f":(exclude,literal){path}" for path in held_back)
        self._write("add", "--update", "--", ":/", *excluded)
        self._add_setup_edits()
        self.add_paths(self._list_new_files())
        if self._last_written[0] != self._hash_index():
            tree = self._write("write-tree")
            self._last_written = self._hash_index(), tree
        return self._last_written[1]

    def record_state_files(self) -> None:
        """Include the present status and history in later snapshots, unless git ignores the change.

        They are added by force, because the checkout's copies are listed in `.git/info/exclude`.
        """
        present = [path for path in self._state_files if (self.git.cwd / path).is_file()]
        intake = f"{os.path.dirname(self._state_files[0])}/intake.md"
        if self.git.try_run("check-ignore", "-q", "--", intake) is None:
            self.add_paths(present)

    def add_paths(self, paths: Iterable[str]) -> None:
        """Include `paths` in later snapshots, whether or not git ignores them."""
        if listed := "".join(f"{path}\0" for path in paths):
            flags = ("--add", "--remove", "--replace", "-z", "--stdin")
            self._write("update-index", *flags, stdin=listed)

    def drop_paths(self, paths: Iterable[str]) -> None:
        """Remove `paths` from the index, and leave their files as they are."""
        if listed := "".join(f"{path}\0" for path in paths):
            self._write("update-index", "--force-remove", "-z", "--stdin", stdin=listed)

    def list_hidden(self, untracked: Iterable[str] | None = None) -> list[str]:
        """Return the files that exist nowhere else: not in the last snapshot, and not outputs."""
        recorded = {*self.outputs.paths, *self._state_files}
        return [
            path
            for path in (list_untracked(self.git) if untracked is None else untracked)
            if not is_within(path, recorded)
            and not (path.endswith("/") and is_artifact_directory(self.git.cwd / path))
        ]

    def list_foreign_directories(self) -> set[str]:
        """Return the artifact directories and linked worktrees that no ignore rule covers."""
        return find_foreign_directories(self.git, self._list_unignored(self.outputs.paths))

    def find_copy_duplicates(self, paths: Collection[str]) -> set[str]:
        """Return those of `paths` that equal a `run.copy` file, here or in the checkout."""
        roots = (self.git.cwd, self._checkout_top_level)
        originals = (
            file for root in roots for file in list_copied_files(root, self.outputs.copied)
        )
        return find_duplicates(self.git.cwd, paths, originals)

    def apply_changes(self, changes: Sequence[PathChange]) -> None:
        """Write `changes` to the index and the files. Repeating it has no further effect."""
        objects.update_index(self.git, changes)
        for path in (self.git.cwd / change.path for change in changes if change.is_deletion):
            self._delete_file(path)
        if written := "".join(f"{each.path}\0" for each in changes if not each.is_deletion):
            self._write("checkout-index", "--force", "--index", "-z", "--stdin", stdin=written)

    def _delete_file(self, path: Path) -> None:
        # A link that a worker put in place of a directory must not lead the deletion elsewhere.
        if path.parent.resolve() != path.parent:
            return
        if path.is_dir() and not path.is_symlink():
            if (path / ".git").exists():
                directory = self._state_directory / "removed" / os.urandom(4).hex()
                directory.mkdir(parents=True)
                shutil.move(path, directory)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(self.git.cwd).parents[:-1]:
                (self.git.cwd / parent).rmdir()

    def _list_new_files(self) -> list[str]:
        recorded = {*self.outputs.paths, *self._state_files}
        placeholders: list[str] = []
        while True:
            listed = self._list_unignored(recorded)
            recorded |= find_foreign_directories(self.git, listed)
            paths = [path for path in listed if not is_within(path, recorded)]
            nested = [path for path in paths if path.endswith("/")]
            submodules = self._list_declared_submodules() if nested else ()
            if not (scaffolds := [path for path in nested if path[:-1] not in submodules]):
                break
            placeholders += self._open_nested_repositories(scaffolds)
        self.drop_paths(placeholders)
        duplicates = self.find_copy_duplicates(paths)
        return [path.removesuffix("/") for path in paths if path not in duplicates]

    def _list_unignored(self, excluded: Collection[str]) -> list[str]:
        directories = [f"--exclude={to_ignore_pattern(p)}" for p in excluded if p.endswith("/")]
        listed = self.git.list_paths("ls-files", "--others", "--exclude-standard", *directories)
        return [path for path in listed if not (is_scratch(path) or is_within(path, excluded))]

    def _open_nested_repositories(self, directories: Collection[str]) -> list[str]:
        """Add a placeholder below each of `directories`, so that git lists their files."""
        empty = self.git("hash-object", "-w", "--stdin")
        placeholders = [f"{directory}{_PLACEHOLDER}" for directory in directories]
        objects.update_index(self.git, [PathChange(p, "A", "100644", empty) for p in placeholders])
        return placeholders

    def _list_declared_submodules(self) -> set[str]:
        query = ("--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        rows = (self.git.try_run("config", "-z", *query) or "").split("\0")
        return {row.partition("\n")[2] for row in rows}

    def _add_setup_edits(self) -> None:
        for path, (before, after) in self.outputs.setup_edits.items():
            content = subtract_edit(self.git, path, before, after)
            if content is None:
                self.add_paths([path])
                continue
            blob = self.git("hash-object", "-w", "--stdin", f"--path={path}", stdin=content)
            entry = self.git("ls-files", "--stage", "--", f":(literal){path}")
            mode = entry.partition(" ")[0] or "100644"
            objects.update_index(self.git, [PathChange(path, "M", mode, blob)])

    def _hash_index(self) -> bytes:
        with suppress(FileNotFoundError):
            return hashlib.sha256(self.index_path.read_bytes()).digest()
        return os.urandom(32)

    def _write(self, *args: str, stdin: str = "") -> str:
        return run_past_stale_locks(self.git, *args, stdin=stdin)


def to_ignore_pattern(path: str) -> str:
    """Return the gitignore pattern that matches `path` alone."""
    return "/" + "".join(f"\\{each}" if each in "[]*?\\ " else each for each in path)
