"""Copying a change's directory, committed or not, from the checkout to its worktree.

From then on the worktree has the current status and history. git refuses to merge over a path that
is untracked or edited, so the checkout's copies are listed in `.git/info/exclude` if they are new,
and restored to HEAD if they are edited. `uncommitted_files` handles the user's own files.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from fab.change.resolve import STATE_FILES, STATUS_FILE, Change
from fab.project import Project
from fab.worktrees.objects import open_repository
from fab.worktrees.snapshots import to_ignore_pattern
from supervisor.errors import BadFileError, FabError
from supervisor.git import Git
from supervisor.storage import files

MAX_ATTACHMENT_BYTES = 100 << 20
_SCRATCH = (f"{STATUS_FILE}.lock", ".fab-status.yaml", ".fab-tmp-*")
_COMMENT = "# fab run: its scratch files, and files whose true copy is on a change's branch"


def sync_change_directory(
    source: Change, target: Change, synced: Mapping[str, str] | None
) -> dict[str, str]:
    """Copy the files of `source` to `target`, and return the digests of what has been copied.

    With the digests `synced` of an earlier call, only files that were edited since are copied.
    """
    digests = compute_digests(source)
    names = list(digests)
    if synced is not None:
        edited = [name for name in names if is_edited(source, target, synced, name)]
        for name in edited:
            if compute_digest(target.dir / name) not in (synced.get(name), None):
                raise FabError(
                    f"{source.dir / name} and {target.dir / name} have both been edited; "
                    "make them the same"
                )
        names = [name for name in names if name in edited or not (target.dir / name).exists()]
    # The status goes last, since its presence makes the worktree's copy the current one.
    for name in sorted(names, key=is_state_file):
        if compute_digest(target.dir / name) != digests[name]:
            copy_file(source.dir / name, target.dir / name)
    return {**(synced or {}), **digests}


def is_edited(source: Change, target: Change, synced: Mapping[str, str], name: str) -> bool:
    """Return True if the user has edited `name` in `source`, and `target` lacks that edit."""
    digest = None if name in STATE_FILES else compute_digest(source.dir / name)
    return digest not in (None, synced.get(name), compute_digest(target.dir / name))


def copy_file(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source` in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".fab-tmp-{os.urandom(6).hex()}")
    shutil.copy(source, temporary)
    temporary.replace(target)


def compute_digests(change: Change) -> dict[str, str]:
    """Return the digest of each file in the directory of `change`, by relative path."""
    paths = (path for path in change.dir.rglob("*") if not any(map(path.match, _SCRATCH)))
    digests = {str(path.relative_to(change.dir)): compute_digest(path) for path in paths}
    return {name: digest for name, digest in digests.items() if digest}


def compute_digest(path: Path) -> str | None:
    """Return a digest of the file at `path`, or None if there is none."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_ATTACHMENT_BYTES:
        cause = f"is over the limit of {MAX_ATTACHMENT_BYTES >> 20} MiB for a file of a change"
        raise BadFileError(path, f"{cause}; move it elsewhere, and name its path in the intake")
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def list_uncommitted(change: Change) -> dict[str, str]:
    """Return the files of `change` that differ from HEAD, each with its state in the index."""
    project = change.project
    rows = Git(change.dir).list_paths("status", "--porcelain", "--no-renames", "-uall", "--", ".")
    directory = f"{project.prefix}fab/changes/{change.name}/"
    states = {row[3:].removeprefix(directory): row[0] for row in rows}
    return {name: state for name, state in states.items() if (change.dir / name).is_file()}


def is_state_file(path: str) -> bool:
    """Return True if `path` names a change's status or history."""
    return path.rpartition("/")[2] in STATE_FILES


def exclude_state_files(change: Change) -> None:
    """Keep the checkout's status and history from blocking a merge. The branch must have them."""
    git, directory = open_repository(change.project), _get_directory(change)
    uncommitted = list_uncommitted(change).items()
    states = {directory + name: state for name, state in uncommitted if name in STATE_FILES}
    _edit_exclusions(change.project, add=[path for path, state in states.items() if state in "?A"])
    with files.lock_file(change.project.run_dir / "git.lock"):
        if staged := [path for path, state in states.items() if state == "A"]:
            git("--literal-pathspecs", "rm", "-q", "--cached", "-f", "--", *staged)
        if edited := [path for path, state in states.items() if state not in "?A"]:
            git("--literal-pathspecs", "restore", "-q", "-SW", "--source=HEAD", "--", *edited)


def add_exclusions(checkout: Project, paths: Collection[str]) -> None:
    """List `paths` in `.git/info/exclude`, so that they stay ignored if `.gitignore` changes."""
    _edit_exclusions(checkout, add=paths)


def remove_exclusions(change: Change) -> None:
    """Remove the files of `change` from `.git/info/exclude`."""
    _edit_exclusions(change.project, drop=to_ignore_pattern(_get_directory(change)))


def _get_directory(change: Change) -> str:
    return f"{change.project.prefix}fab/changes/{change.name}/"


def _edit_exclusions(checkout: Project, *, add: Collection[str] = (), drop: str = "") -> None:
    path = checkout.common_git_dir / "info/exclude"
    with files.lock_file(checkout.run_dir / "exclude.lock"):
        old = path.read_text(errors="surrogateescape").splitlines() if path.exists() else []
        lines = [line for line in old if not (drop and line.startswith(drop))]
        expected = (_COMMENT, *_SCRATCH, *map(to_ignore_pattern, add))
        lines += [line for line in expected if line not in lines]
        if lines != old:
            path.parent.mkdir(exist_ok=True)
            files.write_atomic(path, "\n".join(lines) + "\n")
