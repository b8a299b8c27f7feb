"""Deleting change directories into git history, and restoring them. Nothing here commits.

History alone can lose an archived change: it lacks uncommitted edits of the status file, and a
squash merge drops a directory that one branch both added and deleted. So each deletion first saves
a backup, `refs/fab/archive/NAME`: a tree with the committed directory and the current status file.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fab.change.archive_ledger import LEDGER_FILE, LedgerRecord, get_ledger_path, update_ledger
from fab.change.resolve import STATUS_FILE, Change
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import files

BACKLOG_FILE = "fab/backlog.md"
_LOCK_FILES = (f"{STATUS_FILE}.lock", ".fab-dispatch-history.lock")
_COMMITTED = "committed"
_PROBLEMS = {
    "changed": "modified, staged or deleted paths (commit or discard them first)",
    "??": "untracked paths (commit or remove them first)",
    "!!": "ignored files (move them out of the directory first)",
    "hidden": "paths marked assume-unchanged or skip-worktree (clear the flag first)",
    "gitlink": "submodules (remove them first)",
}


class ArchiveRefusedError(FabError):
    """A deletion that would lose data, or that git's state does not allow."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"archive refused: {cause}")


class _TreeEntry(NamedTuple):
    mode: str
    object_id: str


class ArchiveRepository:
    """The git state of the paths under `scope`, read with a fixed number of git processes.

    All paths in this interface are relative to the project's root.
    """

    def __init__(self, project: Project, scope: str) -> None:
        self._project, self._prefix = project, project.prefix
        self._git = Git(project.root, variables=(("GIT_LITERAL_PATHSPECS", "1"),))
        if self._git.try_run("rev-parse", "--is-inside-work-tree") != "true":
            raise ArchiveRefusedError(
                f"{project.root} is not in a git work tree, and archived changes are kept in git"
            )
        paths = ("--", scope, LEDGER_FILE, BACKLOG_FILE)
        options = ("--porcelain=v1", "-uall", "--ignored", "--no-renames")
        self._status_codes = {
            line[3:].removeprefix(self._prefix): line[:2]
            for line in self._git.list_paths("status", *options, *paths)
        }
        if unmerged := [p for p in paths[2:] if re.match("AA|DD|.?U", self.get_status_code(p))]:
            raise ArchiveRefusedError(f"{unmerged[0]} is unmerged; resolve the conflict first")
        self._head = self._list_tree("-t", "HEAD", "--", scope) if self._has_head() else {}
        self._tracked: dict[str, list[str]] = defaultdict(list)
        self._problems: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for line in self._git.list_paths("ls-files", "-v", "-s", *paths):
            path = line.partition("\t")[2]
            for parent in _list_prefixes(path):
                self._tracked[parent].append(path)
            if line[0].islower() or line[0] == "S" or line[2:8] == "160000":
                self._add_problem("gitlink" if line[2:8] == "160000" else "hidden", path)
        for path, code in self._status_codes.items():
            is_status_edit = path.endswith(f"/{STATUS_FILE}") and code.strip(" M") == ""
            if not is_status_edit and not _is_lock_file(project.root / path):
                self._add_problem(code if code in _PROBLEMS else "changed", path)

    def get_status_code(self, path: str) -> str:
        """Return the two characters that `git status --porcelain` has for the file `path`."""
        return self._status_codes.get(path, "  ")

    def is_tracked(self, path: str) -> bool:
        """Return whether the index has `path`, or a file under it."""
        return path in self._tracked

    def describe_problems(self, path: str) -> str:
        """Return what deleting the file or directory `path` would lose, or "" if nothing."""
        problems = self._problems.get(path, ())
        causes = [
            f"{description}: {', '.join(paths)}"
            for kind, description in _PROBLEMS.items()
            if (paths := [each for each_kind, each in problems if each_kind == kind])
        ]
        if (self._project.root / path).is_dir() and f"{path}/{STATUS_FILE}" not in self._head:
            causes.append(f"{path}/{STATUS_FILE} is not tracked in HEAD (commit it first)")
        return "; ".join(causes)

    def delete_directories(self, records: Sequence[LedgerRecord]) -> None:
        """Append `records` to the ledger and delete their directories, with both staged."""
        self._save_backups(records)
        paths = [path for record in records for path in self._tracked[record.path]]
        with self._update_ledger(added=records):
            options = ("--add", LEDGER_FILE, "--force-remove", "-z", "--stdin")
            self._git("update-index", *options, stdin="\0".join(paths))
        for path in paths:
            (self._project.root / path).unlink(missing_ok=True)
        for record in records:
            remove_empty_directories(self._project.root / record.path)

    def restore_directory(self, record: LedgerRecord) -> None:
        """Write the directory of `record` into `fab/changes` and remove its line, both staged."""
        target = f"fab/changes/{record.name}"
        tree, status_blob = self._find_source(record)
        entries = {
            f"{target}/{path}": entry
            for path, entry in self._list_tree("--full-tree", tree).items()
        }
        existing = self._require_unchanged_files(target, entries)
        lines = (f"{e.mode} {e.object_id}\t{self._prefix}{path}\0" for path, e in entries.items())
        with self._update_ledger(removed_names=[record.name]):
            options = ("--add", LEDGER_FILE, "-z", "--index-info")
            self._git("update-index", *options, stdin="".join(lines))
            missing = "\0".join(path for path in entries if path not in existing)
            self._git("checkout-index", "-u", "-z", "--stdin", stdin=missing)
            if status_blob:
                status_data = self._git.run_binary("cat-file", "blob", status_blob)
                files.write_atomic(Change(self._project, record.name).status_path, status_data)
        self._git.try_run("update-ref", "-d", _get_backup_ref(record))

    def stage_paths(self, *paths: str) -> None:
        """Stage the current content, or the absence, of the files `paths`."""
        self._git("update-index", "--add", "--remove", "--", *paths)

    def _has_head(self) -> bool:
        return self._git.resolve_commit("HEAD") is not None

    def _add_problem(self, kind: str, path: str) -> None:
        for parent in _list_prefixes(path):
            self._problems[parent].append((kind, path))

    def _list_tree(self, *args: str) -> dict[str, _TreeEntry]:
        lines = (line.partition("\t") for line in self._git.list_paths("ls-tree", "-r", *args))
        return {path: _TreeEntry(*fields.split()[::2]) for fields, _, path in lines}

    @contextmanager
    def _update_ledger(
        self, added: Sequence[LedgerRecord] = (), removed_names: Sequence[str] = ()
    ) -> Iterator[None]:
        """Update the ledger, and roll it back if the block raises."""
        path = get_ledger_path(self._project)
        previous_data = path.read_bytes() if path.exists() else None
        update_ledger(self._project, added, removed_names)
        try:
            yield
        except FabError, OSError:
            if previous_data is None:
                path.unlink()
            else:
                files.write_atomic(path, previous_data)
            raise

    def _save_backups(self, records: Sequence[LedgerRecord]) -> None:
        status_paths = [f"{record.path}/{STATUS_FILE}" for record in records]
        edited_paths = [path for path in status_paths if path in self._status_codes]
        blobs = dict(
            zip(edited_paths, self._hash_files(edited_paths, "-w", "--no-filters"), strict=True)
        )
        trees = (
            (f"100644 blob {blobs[path]}\t{STATUS_FILE}\n" if path in blobs else "")
            + f"040000 tree {self._head[record.path].object_id}\t{_COMMITTED}\n"
            for record, path in zip(records, status_paths, strict=True)
        )
        tree_ids = self._git("mktree", "--batch", stdin="\n".join(trees)).split()
        updates = dict(zip(map(_get_backup_ref, records), tree_ids, strict=True))
        commands = "".join(f"update {ref} {tree_id}\n" for ref, tree_id in updates.items())
        self._git("update-ref", "--stdin", stdin=commands)

    def _hash_files(self, paths: Sequence[str], *options: str) -> list[str]:
        if not paths:
            return []
        stdin = "".join(f"{self._project.root / path}\n" for path in paths)
        return self._git("hash-object", *options, "--stdin-paths", stdin=stdin).split()

    def _find_source(self, record: LedgerRecord) -> tuple[str, str | None]:
        """Return the tree to restore, and the blob of its uncommitted status file, if any.

        The backup applies unless history has another version, which someone archived later.
        """
        backup, commit = _get_backup_ref(record), "HEAD"
        status_path = f"./{record.path}/{STATUS_FILE}"
        if not self._resolve_object(f"HEAD:{status_path}"):
            options = ("-1", "--format=%H^", "--no-show-signature", "--no-follow", "--no-renames")
            commit = self._git.try_run("log", *options, "--diff-filter=D", "--", status_path) or ""
        committed_tree = commit and self._resolve_object(f"{commit}:./{record.path}")
        backup_tree = self._resolve_object(f"{backup}:{_COMMITTED}")
        if backup_tree and backup_tree == (committed_tree or backup_tree):
            return backup_tree, self._resolve_object(f"{backup}:{STATUS_FILE}")
        if not committed_tree:
            raise FabError(
                f"cannot restore {record.name}: no commit of this branch has {status_path[2:]}; "
                "in a shallow clone, run `git fetch --unshallow` first"
            )
        return committed_tree, None

    def _resolve_object(self, revision: str) -> str | None:
        return self._git.try_run("rev-parse", "-q", "--verify", revision)

    def _require_unchanged_files(self, target: str, entries: dict[str, _TreeEntry]) -> set[str]:
        """Return the files under `target`, as after an interruption. Raise if any would be lost."""
        root = self._project.root
        paths = [
            str(path.relative_to(root))
            for path in (root / target).rglob("*")
            if not path.is_dir() and not _is_lock_file(path)
        ]
        for path, blob in zip(paths, self._hash_files(paths), strict=True):
            if path not in entries or entries[path].object_id != blob:
                raise FabError(f"{target} already exists; move it aside before restoring")
        return set(paths)


def remove_empty_directories(directory: Path) -> None:
    """Remove `directory` and its subdirectories, where they hold nothing but empty lock files."""
    for parent, _, names in directory.walk(top_down=False):
        with suppress(OSError):
            for path in filter(_is_lock_file, map(parent.joinpath, names)):
                path.unlink()
            parent.rmdir()


def _is_lock_file(path: Path) -> bool:
    return path.name in _LOCK_FILES and path.is_file() and not os.path.getsize(path)


def _list_prefixes(path: str) -> list[str]:
    """Return `path` and each directory above it."""
    return [path, *(path[: slash.start()] for slash in re.finditer("/", path))]


def _get_backup_ref(record: LedgerRecord) -> str:
    return "refs/fab/archive/" + re.sub(r"[^\w-]", "_", record.name)
