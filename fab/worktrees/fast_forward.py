"""Fast-forwarding a branch that the user may have checked out.

git writes the files first and moves the branch last, so a kill or a full disk can leave the user's
tree half written. The move is therefore journalled, and the next move finishes it.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fab.project import Project, get_git_dir
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.worktrees import objects
from fab.worktrees.change_sync import is_state_file
from fab.worktrees.git_recovery import remove_stale_locks, run_past_stale_locks, wait_for_git_exit
from fab.worktrees.objects import PathChange
from fab.worktrees.post_merge_hook import list_disabling_settings, start_post_merge_hook
from supervisor.errors import FabError
from supervisor.git import Git, GitError
from supervisor.storage import files
from supervisor.text import truncate_line

# A file in a git directory that shows an operation in progress, and the command that makes it.
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "rebase-apply": "am",
}
# These detach HEAD, and name the branch in a file.
_DETACHING_OPERATIONS = {
    "rebase-merge/head-name": "rebase",
    "rebase-apply/head-name": "rebase",
    "BISECT_START": "bisect",
}


class OperationInProgressError(FabError):
    """The user has begun a rebase, merge or similar operation on the branch."""


def find_operation(checkout: Project, ref: str) -> str | None:
    """Return a description of the user's unfinished git operation on `ref`, if there is one."""
    branch = ref.removeprefix("refs/heads/")
    for root, checked_out in Git(checkout.root).list_worktrees().items():
        git_dir = get_git_dir(root)
        for name, command in _DETACHING_OPERATIONS.items() if checked_out is None else ():
            with suppress(OSError):
                if os.fsdecode((git_dir / name).read_bytes()).strip() in (ref, branch):
                    return f"`git {command}` is in progress on {branch} in {root}"
        for name, command in _OPERATIONS.items() if checked_out == branch else ():
            if (git_dir / name).exists():
                return f"`git {command}` is in progress on {branch} in {root}"
    return None


def list_edited_files(checkout: Project, ref: str) -> list[str]:
    """Return the uncommitted files, outside `fab/changes`, where `ref` is checked out."""
    if not (holder := _find_holder(checkout, ref)):
        return []
    pathspec = (":/", f":(top,exclude,literal){checkout.prefix}fab/changes")
    status = ("status", "--porcelain", "--no-renames", "-unormal", "--ignore-submodules")
    return [row[3:] for row in holder.list_paths(*status, "--", *pathspec)]


def fast_forward_branch(checkout: Project, ref: str, tip: str, commit: str) -> bool:
    """Move `ref` from `tip` to `commit`. Return False if it is no longer at `tip`.

    Raises StoppedError if that would overwrite a file of the user's.
    """
    git = objects.open_repository(checkout)
    try:
        with files.lock_file(checkout.run_dir / "git.lock"):
            if operation := find_operation(checkout, ref):
                raise OperationInProgressError(operation)
            _finish_interrupted_move(checkout)
            if git.resolve_commit(ref) == tip:
                _move_with_journal(checkout, ref, tip, commit)
    except GitError as error:
        if git.resolve_commit(ref) == tip:
            raise StoppedError(_describe_failure(error)) from None
    return git.is_ancestor(commit, ref)


def finish_interrupted_move(checkout: Project) -> None:
    """Finish a fast-forward that a kill or a full disk interrupted, if there is one."""
    if _get_journal_path(checkout).exists():
        try:
            with files.lock_file(checkout.run_dir / "git.lock"):
                _finish_interrupted_move(checkout)
        except GitError as error:
            raise StoppedError(_describe_failure(error)) from None


def _get_journal_path(checkout: Project) -> Path:
    return checkout.run_dir / "advancing.json"


def _move_with_journal(checkout: Project, ref: str, tip: str, commit: str) -> None:
    journal = _get_journal_path(checkout)
    holder = _find_holder(checkout, ref)
    if holder:
        _require_no_collision(holder, objects.diff_trees(holder, tip, commit))
    move = {"ref": ref, "tip": tip, "merged": commit}
    files.write_atomic(journal, json.dumps(move) + "\n", files.PRIVATE_MODE)
    try:
        _move_branch(checkout, holder, ref, tip, commit)
    except GitError as error:
        # git refuses these before it writes any file.
        if re.search(r"aborting|\.lock': File exists", str(error), re.I):
            journal.unlink()
        raise
    journal.unlink()


def _describe_failure(error: GitError) -> Stop:
    message = str(error)
    if re.search("would (be overwritten|lose untracked)", message) and (
        paths := re.findall(r"^\t(.+)", message, re.M)
    ):
        return _describe_collision("uncommitted", paths)
    return Stop(code=StopCode.LANDING, reason=truncate_line(message, 400))


def _describe_collision(kind: str, paths: Sequence[str]) -> Stop:
    reason = (
        f"landing would overwrite your {kind} {truncate_line(', '.join(paths), 200)}; "
        "move or stash it, or commit it to have it merged"
    )
    return Stop(code=StopCode.LANDING, reason=reason, evidence="\n".join(paths))


def _require_no_collision(holder: Git, changes: Sequence[PathChange]) -> None:
    if ignored := _list_ignored_collisions(holder, changes):
        raise StoppedError(_describe_collision("ignored", ignored))


def _list_ignored_collisions(holder: Git, changes: Sequence[PathChange]) -> list[str]:
    """Return the ignored files that git would replace without asking, but for fab's own."""
    obstacles = set()
    for path in (Path(change.path) for change in changes if change.status in "AT"):
        parents = (each for each in reversed(path.parents[:-1]) if _is_file(holder.cwd / each))
        if os.path.lexists(holder.cwd / (obstacle := next(parents, path))):
            obstacles.add(f":(literal){obstacle}")
    listing = ("ls-files", "--others", "--ignored", "--exclude-standard", "--", *obstacles)
    paths = holder.list_paths(*listing) if obstacles else []
    return [path for path in paths if not ("fab/changes/" in path and is_state_file(path))]


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _move_branch(checkout: Project, holder: Git | None, ref: str, tip: str, commit: str) -> None:
    if holder is None:
        git = objects.open_repository(checkout)
        run_past_stale_locks(git, "update-ref", "-m", "fab: land", ref, commit, tip)
        return
    with _stage_identical_files(checkout, holder, tip, commit):
        flags = ("--ff-only", "--no-squash", "--commit", "--no-verify-signatures", "--no-autostash")
        settings = (*holder.settings, *list_disabling_settings(holder))
        replace(holder, settings=settings)("merge", "-q", *flags, commit)
    start_post_merge_hook(checkout, holder)


@contextmanager
def _stage_identical_files(checkout: Project, holder: Git, tip: str, commit: str) -> Iterator[None]:
    """Stage the uncommitted change files that equal the incoming ones, so git accepts them."""
    directory = f"{checkout.prefix}fab/changes/"
    changes = objects.diff_trees(holder, tip, commit)
    incoming = {each.path: each.object_id for each in changes if each.path.startswith(directory)}
    present = [path for path in incoming if (holder.cwd / path).is_file()]
    status = ("status", "--porcelain", "--no-renames", "-uall", "--")
    rows = holder.list_paths(*status, *(f":(literal){path}" for path in present)) if present else []
    unstaged = [row[3:] for row in rows if row[0] in "? "]
    blobs = holder("hash-object", "--", *unstaged).split() if unstaged else []
    paths = [path for path, blob in zip(unstaged, blobs, strict=True) if blob == incoming[path]]
    if paths:
        holder("update-index", "--add", "--", *paths)
    try:
        yield
    except GitError:
        if paths:
            holder.run("--literal-pathspecs", "reset", "-q", "--", *paths)
        raise


def _finish_interrupted_move(checkout: Project) -> None:
    if not (journal := _get_journal_path(checkout)).exists():
        return
    move = json.loads(journal.read_bytes())
    ref, tip, commit = move["ref"], move["tip"], move["merged"]
    holder = _find_holder(checkout, ref)
    git = holder or Git(checkout.top_level)
    wait_for_git_exit(git.cwd)
    names = ("index", "HEAD", "ORIG_HEAD", ref)
    locks = git("rev-parse", *(word for name in names for word in ("--git-path", f"{name}.lock")))
    reftable_lock = checkout.common_git_dir / "reftable/tables.list.lock"
    remove_stale_locks(git.cwd, reftable_lock, *(git.cwd / lock for lock in locks.splitlines()))
    if (
        git.resolve_commit(ref) == tip
        and git.resolve_commit(commit)
        and not find_operation(checkout, ref)
    ):
        if holder:
            changes = objects.diff_trees(holder, tip, commit)
            written = (each.path for each in changes if not each.is_deletion)
            if partial := [path for path in written if _is_prefix_of(holder, path, commit)]:
                flags = ("--pathspec-from-file=-", "--pathspec-file-nul", f"--source={commit}")
                restore = (
                    "--literal-pathspecs",
                    "restore",
                    "-q",
                    "-SW",
                    "--ignore-skip-worktree-bits",
                )
                holder(*restore, *flags, stdin="\0".join(partial))
            _require_no_collision(holder, changes)
        _move_branch(checkout, holder, ref, tip, commit)
    journal.unlink()


def _is_prefix_of(git: Git, path: str, commit: str) -> bool:
    """Return True if the file has nothing that `commit` lacks. Any other may be a user's edit."""
    file = git.cwd / path
    if file.is_symlink():
        return os.readlink(file) == git.try_run("cat-file", "blob", f"{commit}:{path}")
    if not file.is_file():
        return not file.exists()
    return git.run_binary("cat-file", "--filters", f"{commit}:{path}").startswith(file.read_bytes())


def _find_holder(checkout: Project, ref: str) -> Git | None:
    """Return git for the working tree that has `ref` checked out, if one has."""
    branch, worktrees = ref.removeprefix("refs/heads/"), Git(checkout.root).list_worktrees()
    if not worktrees:
        raise GitError(f"`git worktree list` fails in {checkout.root}; fix what it reports")
    # For a checkout that is itself a submodule, git lists its git directory.
    if Git(checkout.root).try_run("symbolic-ref", "-q", "HEAD") == ref:
        worktrees = {checkout.top_level: branch}
    settings = ("submodule.recurse=false", f"branch.{branch}.mergeOptions=")
    roots = (root for root, name in worktrees.items() if name == branch and root.is_dir())
    return next((Git(root, settings) for root in roots), None)
