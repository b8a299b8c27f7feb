"""A git worktree that fab made: its creation, repair and removal. Each step can be repeated."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from fab.change.instance_lookup import CREATING_MARKER, WRITE_JOURNAL
from fab.change.resolve import STATE_FILES
from fab.project import CHECKOUT_LINK, NESTED_WORKTREES, STATE_LINK, Project
from fab.worktrees import objects
from fab.worktrees.branch import ChangeBranch
from fab.worktrees.git_recovery import (
    remove_stale_locks,
    run_past_stale_locks,
    wait_for_git_exit,
)
from fab.worktrees.location import get_worktree_root
from fab.worktrees.outputs import OUTPUTS_FILE
from fab.worktrees.slots import assign_slot
from fab.worktrees.snapshots import Snapshots
from fab.worktrees.submodules import check_out_submodules
from supervisor.errors import FabError
from supervisor.git import Git, GitError
from supervisor.state_directory import PROJECT_LINK, get_state_directory, read_link
from supervisor.storage import files

_REMOVING = ".removing-"
# What other threads of this process are deleting.
_deleting_paths: set[Path] = set()
_MAX_FILTER_FILES, _MAX_FILTER_BYTES = 100, 1 << 20
_OPERATION_FILES = frozenset(
    {"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "SQUASH_MSG"}
    | {"rebase-merge", "rebase-apply", "sequencer", "index.lock", "HEAD.lock"}
)
# Whatever else is in a git directory belongs to another tool, such as the key of git-crypt.
_GIT_ENTRIES = _OPERATION_FILES | {
    *("branches", "commondir", "config", "config.worktree", "description", "gitdir", "hooks"),
    *("index", "info", "lfs", "locked", "logs", "modules", "objects", "packed-refs", "refs"),
    *("reftable", "rr-cache", "shallow", "worktrees"),
}


class Worktree:
    """The worktree `name` of `checkout`, on the branch `name`. Methods block.

    `change_name` is the change that it is for, where that differs from `name`.
    """

    by_content = True

    def __init__(self, checkout: Project, name: str, change_name: str = "") -> None:
        self.checkout, self.name = checkout, name
        self.change_directory = f"{checkout.prefix}fab/changes/{change_name or name}/"
        self.git_dir = checkout.worktree_registry / name
        self._found = checkout.find_worktree(name)

    @cached_property
    def top_level(self) -> Path:
        if self._found and self._found.root.exists():
            return self._found.root.joinpath("../" * self.checkout.prefix.count("/")).resolve()
        return get_worktree_root(self.checkout) / self.name

    @cached_property
    def project(self) -> Project:
        return Project(self.top_level / self.checkout.prefix)

    @cached_property
    def state_directory(self) -> Path:
        return get_state_directory(self.top_level)

    @cached_property
    def repository(self) -> Git:
        return objects.open_repository(self.checkout)

    @cached_property
    def branch(self) -> ChangeBranch:
        return ChangeBranch(self.repository, self.name)

    @cached_property
    def snapshots(self) -> Snapshots:
        state_files = [self.change_directory + name for name in STATE_FILES]
        paths = (self.top_level, self.git_dir, self.state_directory)
        return Snapshots(self.repository, *paths, state_files)

    @property
    def is_nested(self) -> bool:
        """Whether release 0.1.0 made it, inside the checkout."""
        return self.top_level.parent.name == NESTED_WORKTREES

    @property
    def exists(self) -> bool:
        if not self.top_level.is_dir() or (self.state_directory / CREATING_MARKER).exists():
            return False
        if self.is_nested:
            marker = self.top_level.with_name(f".writing-{self.name}")
            return not (marker.exists() and marker.stat().st_size == 0)
        return read_link(self.state_directory, CHECKOUT_LINK) == str(self.checkout.root)

    @property
    def is_linked(self) -> bool:
        """Whether its dispatch records are in its state directory."""
        return (self.state_directory / PROJECT_LINK).is_symlink()

    def create(self, commit: str, *, detached: bool = False) -> None:
        """Make the worktree with the files of `commit`. Unless `detached`, its branch exists."""
        marker = self.state_directory / CREATING_MARKER
        files.create_private_directory(self.checkout.run_dir)
        # git's own records of worktrees are not safe against a concurrent `git worktree`.
        with files.lock_file(self.checkout.run_dir / "git.lock"):
            if marker.exists() or self.is_nested:
                self._delete_incomplete()
            self._check_location()
            self._unregister()
            shutil.rmtree(self.state_directory, ignore_errors=True)
            self.state_directory.mkdir(0o700, parents=True)
            marker.touch()
            assign_slot(self.state_directory)
            self.link_state_directory()
            start = (
                ("--detach", self.top_level, commit) if detached else (self.top_level, self.name)
            )
            self._register(*start)
        self.snapshots.git("read-tree", "--reset", "-u", commit)
        self.publish_index()
        check_out_submodules(self.snapshots.git, self.checkout.top_level)
        marker.unlink()

    def reset(self, commit: str) -> None:
        """Make a detached worktree a clean checkout of `commit`, without even ignored files."""
        if not self.exists:
            return self.create(commit, detached=True)
        (self.state_directory / OUTPUTS_FILE).unlink(missing_ok=True)
        vars(self).pop("snapshots", None)
        self.repair()
        git = self.snapshots.git
        run_past_stale_locks(git, "read-tree", "--reset", "-u", commit)
        git("clean", "-q", "-ffdx")
        run_past_stale_locks(git, "update-ref", "--no-deref", "HEAD", commit)
        self.publish_index()
        return check_out_submodules(git, self.checkout.top_level, fresh=True)

    def link_state_directory(self) -> None:
        """Mark the state directory as this worktree's, which moves its dispatch records there."""
        for name, target in ((CHECKOUT_LINK, self.checkout), (PROJECT_LINK, self.project)):
            with suppress(FileExistsError):
                relative = os.path.relpath(target.root, self.state_directory)
                (self.state_directory / name).symlink_to(relative)

    def follow_move(self) -> None:
        """Move the state directory after the worktree, if `git worktree move` has moved that."""
        previous = read_link(self.git_dir, STATE_LINK) if self._found else None
        if previous in (None, str(self.state_directory)) or not self.top_level.is_dir():
            return
        if previous and os.path.isdir(previous):
            for name in (CHECKOUT_LINK, PROJECT_LINK):
                Path(previous, name).unlink(missing_ok=True)
            self.state_directory.parent.mkdir(exist_ok=True)
            shutil.rmtree(self.state_directory, ignore_errors=True)
            shutil.move(previous, self.state_directory)
        self.state_directory.mkdir(0o700, parents=True, exist_ok=True)
        self.link_state_directory()
        (self.git_dir / STATE_LINK).unlink()
        (self.git_dir / STATE_LINK).symlink_to(self.state_directory)

    def capture(self) -> str:
        """Return a snapshot of the worktree, after undoing any damage to its link to git."""
        self.repair()
        if not self.snapshots.index_path.exists():
            self._import_index()
        self.finish_writing()
        return self.snapshots.capture()

    def drop_untracked_files(self, snapshot: str) -> str:
        """Return `snapshot` without the files that were ignored and removed with `git rm --cached`.

        The worktree's own index is only a hint, read if the change edits a `.gitignore`.
        """
        changed = objects.list_changed_paths(self.repository, self.branch.base, snapshot)
        if not any(os.path.basename(path) == ".gitignore" for path in changed):
            return snapshot
        ignored = self.snapshots.git.list_paths(
            "ls-files", "--cached", "--ignored", "--exclude-standard"
        )
        listing = replace(self.repository, cwd=self.top_level).try_run("ls-files", "-z")
        untracked = set(ignored).difference(listing.split("\0")) if listing else set()
        self.snapshots.drop_paths(p for p in untracked if not p.startswith(self.change_directory))
        return self.capture()

    def write_tree(self, current: str, target: str, *, base: str = "") -> None:
        """Change the files from the snapshot `current` to `target`, and the branch's `base`.

        The operation is journalled, so that the next `capture` finishes it after a kill.
        """
        journal = {"current": current, "target": target, "base": base}
        files.write_atomic(
            self.state_directory / WRITE_JOURNAL, json.dumps(journal), files.PRIVATE_MODE
        )
        self._apply_journal(**journal)

    def finish_writing(self) -> None:
        """Finish a `write_tree` that was interrupted, if there is one."""
        if (path := self.state_directory / WRITE_JOURNAL).exists():
            wait_for_git_exit(self.top_level)
            self._apply_journal(**json.loads(path.read_bytes()))

    def _apply_journal(self, current: str, target: str, base: str) -> None:
        changes = objects.diff_trees(self.repository, current, target)
        self.snapshots.apply_changes(changes)
        if any(change.mode == objects.SUBMODULE_MODE for change in changes):
            check_out_submodules(self.snapshots.git, self.checkout.top_level)
        if base:
            self.branch.set_base(base)
        (self.state_directory / WRITE_JOURNAL).unlink()

    def publish_index(self) -> None:
        """Replace the worktree's own index with that of the last snapshot."""
        temporary = self.git_dir / "index.fab"
        # With its time stamp, by which git knows the entries whose stat data it cannot trust.
        shutil.copy2(self.snapshots.index_path, temporary)
        temporary.replace(self.git_dir / "index")

    def attach_head(self) -> None:
        """Put HEAD back on the branch, and end any merge or rebase that a worker left."""
        for name in _OPERATION_FILES.intersection(os.listdir(self.git_dir)):
            path = self.git_dir / name
            if name.endswith(".lock"):
                remove_stale_locks(self.top_level, path)
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        if (self.git_dir / "HEAD").read_text().strip() != f"ref: {self.branch.ref}":
            run_past_stale_locks(self.snapshots.git, "symbolic-ref", "HEAD", self.branch.ref)

    def has_edits(self) -> bool:
        """Return True if the files or the branch may differ from what fab last committed."""
        git = replace(self.repository, cwd=self.top_level)
        return self.branch.has_moved() or git.try_run("status", "--porcelain", "-unormal") != ""

    def remove(self) -> None:
        """Delete the worktree, whatever it holds. `saved_work.save_work` comes first."""
        parent = self.top_level.parent
        renamed = parent / f"{_REMOVING}{self.name}"
        with files.lock_file(self.checkout.run_dir / "git.lock"):
            shutil.rmtree(renamed, ignore_errors=True)
            # Renamed first, so that a kill never leaves half a worktree under its own name.
            if self.exists or (self.state_directory / CREATING_MARKER).exists():
                with suppress(FileNotFoundError):
                    self.top_level.rename(renamed)
            # Also those that a kill left renamed, which nothing else would delete.
            renamed_paths = {renamed, *(set(parent.glob(f"{_REMOVING}*")) - _deleting_paths)}
            for path in renamed_paths:
                original = path.with_name(path.name.removeprefix(_REMOVING))
                if not original.exists():
                    Worktree(self.checkout, original.name)._unregister()
                    shutil.rmtree(get_state_directory(original), ignore_errors=True)
            _deleting_paths.update(renamed_paths)
        try:
            for path in renamed_paths:
                _delete_directory(path)
        finally:
            _deleting_paths.difference_update(renamed_paths)
        vars(self).pop("snapshots", None)

    def _check_location(self) -> None:
        worktrees = self.repository.list_worktrees()
        for path, branch in worktrees.items():
            if path.is_dir() and branch == self.name:
                raise FabError(
                    f"its branch is checked out in {path}; run `fab run --in-place` there, "
                    "or commit and switch that tree to another branch"
                )
        others = (path for path in worktrees if path.name == self.name and path.is_dir())
        if other := next(others, None):
            raise FabError(f"the worktree {other} has its name; move it with `git worktree move`")
        if self.top_level.exists() and any(self.top_level.iterdir()):
            raise FabError(f"{self.top_level} is not a worktree of fab's; move it or delete it")

    def _register(self, *arguments: str | Path) -> None:
        add = ("worktree", "add", "-q", "-f", "-f", "--no-checkout")
        try:
            run_past_stale_locks(self.repository, *add, *arguments)
        except GitError:
            self._unregister(force=True)
            raise
        self._disable_sparse_checkout(update_files=False)
        if self.repository.try_run("config", "--get-regexp", r"^filter\..*\.(smudge|process)$"):
            self._copy_filter_files()
        (self.git_dir / STATE_LINK).symlink_to(self.state_directory)

    def _copy_filter_files(self) -> None:
        """Copy what other tools keep in the git directory, where a filter may look for its key."""
        for entry in self.checkout.common_git_dir.iterdir():
            name = entry.name
            is_gits = name in _GIT_ENTRIES or name.isupper() or name.startswith("sharedindex.")
            if is_gits or name.endswith((".lock", ".pid", ".log")):
                continue
            paths = list(islice(entry.rglob("*"), _MAX_FILTER_FILES)) if entry.is_dir() else [entry]
            size = sum(path.lstat().st_size for path in paths)
            if len(paths) < _MAX_FILTER_FILES and size < _MAX_FILTER_BYTES:
                entry.copy(self.git_dir / name, follow_symlinks=False, preserve_metadata=True)

    def _unregister(self, *, force: bool = False) -> None:
        """Delete git's record of a worktree that is gone.

        It is deleted by hand, since half a record makes every `git worktree` command fail.
        """
        with suppress(FileNotFoundError):
            link = (self.git_dir / "gitdir").read_text().strip()
            if link and not force and (self.git_dir / link).parent.exists():
                return
        shutil.rmtree(self.git_dir, ignore_errors=True)

    def _delete_incomplete(self) -> None:
        for root in (self.repository.cwd, self.top_level):
            wait_for_git_exit(root)
        shutil.rmtree(self.top_level, ignore_errors=True)
        self.top_level.with_name(f".writing-{self.name}").unlink(missing_ok=True)
        self._unregister()

    def _import_index(self) -> None:
        """Start from the files that the worktree's own index tracks, without its flags."""
        git = replace(self.repository, cwd=self.top_level)
        entries = git("ls-files", "--stage", "-z")
        rows = (row.split("\t", 1) for row in entries.split("\0") if row)
        changes = {path: objects.PathChange(path, "A", *entry.split()[:2]) for entry, path in rows}
        objects.update_index(self.snapshots.git, changes.values())

    def repair(self) -> None:
        """Restore the worktree's link to git, whatever a worker has done to its `.git` file."""
        link = self.top_level / ".git"
        if link.is_dir() and not link.is_symlink():
            directory = self.state_directory / "removed" / os.urandom(4).hex()
            directory.mkdir(parents=True)
            link.rename(directory / "repository.git")
        if not (self.git_dir / "gitdir").exists():
            # `git worktree prune` has run while the `.git` file was missing.
            with files.lock_file(self.checkout.run_dir / "git.lock"):
                temporary = self.state_directory / self.name
                shutil.rmtree(temporary, ignore_errors=True)
                self._register("--detach", temporary, "HEAD")
                files.write_atomic(self.git_dir / "gitdir", f"{link}\n")
                shutil.rmtree(temporary)
        try:
            text = os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
        except FileNotFoundError:
            text = ""
        if os.path.normpath(self.top_level / text) != str(self.git_dir):
            files.write_atomic(link, f"gitdir: {self.git_dir}\n")
        self.project.root.mkdir(parents=True, exist_ok=True)
        self._disable_sparse_checkout(update_files=True)

    def _disable_sparse_checkout(self, *, update_files: bool) -> None:
        """A file that a sparse checkout omits would look deleted, and be absent in verification."""
        patterns = self.git_dir / "info/sparse-checkout"
        if patterns.exists():
            git = Git(self.top_level, variables=(("GIT_DIR", str(self.git_dir)),))
            if update_files:
                git("sparse-checkout", "disable")
            elif (self.git_dir / "config.worktree").exists():
                git("config", "--worktree", "core.sparseCheckout", "false")
            patterns.unlink(missing_ok=True)


def _delete_directory(path: Path) -> None:
    """Delete `path`, also where a tool has made its directories read-only, as Go does."""
    # Several times faster than `shutil.rmtree`, and it does not compete for the interpreter.
    with suppress(OSError):
        subprocess.run(["/bin/rm", "-rf", "--", path], capture_output=True, check=False)
    if path.exists():
        for directory, _, _ in os.walk(path):
            with suppress(OSError):
                os.chmod(directory, 0o700)
        shutil.rmtree(path, ignore_errors=True)
