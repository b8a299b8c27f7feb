"""Removing the lock files of a git process that was killed, but never those of a live one."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fab.project import NESTED_WORKTREES, get_common_git_dir
from supervisor.git import Git, GitError
from supervisor.system import processes

_GIT_EXIT_TIMEOUT_S = 30.0
# An editor's own git library takes the same locks, briefly, and is no process named git.
_LOCK_AGE_S = 1.0
_MAX_ATTEMPTS = 5


def run_past_stale_locks(git: Git, *args: str | Path, stdin: str = "") -> str:
    """Run a command on fab's own refs or index. Wait for a live lock, and delete a stale one."""
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            return git(*args, stdin=stdin)
        except GitError as error:
            locks = _find_locks(git, str(error))
            if not locks or not remove_stale_locks(git.cwd, *locks):
                raise
    return git(*args, stdin=stdin)


def _find_locks(git: Git, message: str) -> list[Path]:
    if found := re.search(r"Unable to create '(.*\.lock)': File exists", message):
        return [git.cwd / found[1]]
    if "cannot lock references" in message or "data is locked" in message:
        variables: Mapping[str, str] = dict(git.variables)
        git_dir = Path(variables.get("GIT_DIR", ""))
        directories = {get_common_git_dir(git.cwd), *([git_dir] if git_dir.parts else [])}
        return [directory / "reftable/tables.list.lock" for directory in directories]
    return []


def wait_for_git_exit(root: Path) -> bool:
    """Wait for the git processes that now run in `root`. Return False if one remains.

    Those of a killed fab continue, since each has its own session.
    """
    nested = set(processes.find_processes_in_directory(root / NESTED_WORKTREES))
    pids = (pid for pid in processes.find_processes_in_directory(root) if pid not in nested)
    named = (pid for pid in pids if re.match(r"(\S*/)?git( |$)", processes.read_command_line(pid)))
    identities = [identity for identity in map(processes.get_process_identity, named) if identity]
    deadline = time.monotonic() + _GIT_EXIT_TIMEOUT_S
    while any(map(processes.is_alive, identities)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not any(map(processes.is_alive, identities))


def remove_stale_locks(root: Path, *locks: Path) -> bool:
    """Delete the `locks` that outlive every git in `root`. Return False if one may be held."""
    versions = {lock: _get_version(lock) for lock in locks}
    deadline = time.monotonic() + _LOCK_AGE_S

    def list_unchanged() -> list[Path]:
        return [lock for lock, old in versions.items() if old and _get_version(lock) == old]

    while list_unchanged() and time.monotonic() < deadline:
        time.sleep(0.01)
    if list_unchanged() and not wait_for_git_exit(root):
        return not list_unchanged()
    for lock in list_unchanged():
        lock.unlink(missing_ok=True)
    return True


def _get_version(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        stat = path.stat()
        return stat.st_ino, stat.st_mtime_ns
    return None
