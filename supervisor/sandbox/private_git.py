"""A private copy of a repository's git directory, and the import of a worker's commits from it.

bubblewrap mounts the copy over the shared directory. git then works as usual, but its writes to
refs, the stash, hooks and configuration stay in the copy. Objects are shared through an alternate.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from supervisor.git import Git
from supervisor.sandbox.bubblewrap import Mounts
from supervisor.sandbox.policy import GitLayout
from supervisor.storage import files

_REF_FORMAT = "--format=%(objectname) %(refname)"
_COPIED = ("HEAD", "config", "hooks", "info", "reftable")
_COPIED_REFS = ("refs/heads", "refs/remotes", "refs/tags", "refs/notes", "refs/replace")
# Every other entry is the read-only original: a directory is mounted, and a file is a symlink.
_OMITTED = frozenset({*_COPIED, "objects", "refs", "packed-refs", "logs", "worktrees", "rr-cache"})
_GIT_STATE = frozenset({*_OMITTED, "rebase-merge", "rebase-apply", "sequencer", "modules", "lfs"})
_IGNORED = re.compile(r".*\.(sample|lock)|\.fab-tmp-.*|modules|lfs")


@dataclass(frozen=True)
class PrivateGit:
    """The copy of `layout` in the sandbox's `directory`. Methods block."""

    directory: Path
    layout: GitLayout

    @property
    def common_dir(self) -> Path:
        return self.directory / "git"

    @property
    def git_dir(self) -> Path:
        return self.common_dir / "worktrees" / self.layout.git_dir.name

    def build_mounts(self) -> Mounts:
        """Return the mounts that replace the shared directory. Content stores stay writable."""
        shared = self.layout.common_dir
        mounts: Mounts = {
            shared: ("--bind", str(self.common_dir)),
            self.directory / "shared": ("--ro-bind", str(shared)),
        }
        for path in shared.iterdir():
            if path.name not in _OMITTED and path.is_dir() and not path.is_symlink():
                mounts[path] = ("--ro-bind-try", str(path))
        for path in (shared / "lfs", self.layout.git_dir / "modules"):
            if path.is_dir():
                mounts[path] = ("--bind", str(path))
        return mounts

    def create_copy(self) -> None:
        """Create the copy, replacing an earlier one."""
        shared, alias = self.layout.common_dir, self.directory / "shared"
        shutil.rmtree(self.common_dir, ignore_errors=True)
        alias.mkdir(exist_ok=True)
        (self.common_dir / "objects/info").mkdir(parents=True)
        (self.common_dir / "objects/info/alternates").write_bytes(bytes(alias / "objects") + b"\n")
        for name in os.listdir(shared):
            is_mounted = (shared / name).is_dir() and not (shared / name).is_symlink()
            if not (name in _OMITTED or is_mounted or name.endswith(".lock")):
                (self.common_dir / name).symlink_to(alias / name)
        self.update_copy()

    def update_copy(self) -> None:
        """Reset the copy's refs, HEAD and index to the repository's. The sandbox may be running."""
        for name in ("refs", "logs", "reftable"):
            shutil.rmtree(self.common_dir / name, ignore_errors=True)
        (self.common_dir / "refs").mkdir(exist_ok=True)
        for name in _COPIED:
            _copy_entry(self.layout.common_dir / name, self.common_dir / name)
        # A copy must not be written through a symlink, at any depth.
        for link in [path for path in self.git_dir.rglob("*") if path.is_symlink()]:
            link.unlink()
        for name in os.listdir(self.git_dir) if self.git_dir.is_dir() else ():
            if name.isupper():
                (self.git_dir / name).unlink()
            elif name.startswith(("rebase-", "sequencer")):
                shutil.rmtree(self.git_dir / name)
        self.git_dir.parent.mkdir(exist_ok=True)
        _copy_directory(str(self.layout.git_dir), str(self.git_dir))
        git = open_git_directory(self.layout.git_dir)
        # fab's own refs grow with the queue. A reftable is copied whole, so all of it is listed.
        has_reftable = (self.common_dir / "reftable").exists()
        refs, branch = _read_refs(git, *(() if has_reftable else _COPIED_REFS))
        refs.pop("refs/stash", None)
        packed = "".join(f"{commit} {ref}\n" for ref, commit in refs.items())
        files.write_atomic(self.common_dir / "packed-refs", packed, sync=False)
        if not branch:
            # No ref reaches a merge that is being verified, and it is not the command's work.
            refs["HEAD"] = git.resolve_commit("HEAD") or ""
        save_baseline(self.directory, self.layout, branch, refs)

    def import_changes(self, branch: str, refs: dict[str, str]) -> dict[str, str]:
        """Import the objects and the index, and return the refs that differ from `refs`."""
        objects = self.layout.common_dir / "objects"
        has_objects = _copy_objects(self.common_dir / "objects", objects)
        index = self.git_dir / "index"
        if index.exists() and _get_mtime(index) > _get_mtime(self.layout.git_dir / "index"):
            shutil.copy2(index, self.layout.git_dir / "index.sandbox")
            (self.layout.git_dir / "index.sandbox").replace(self.layout.git_dir / "index")
        # A set-up command may store a filter's key here, as git-crypt does.
        for path in self.git_dir.glob("*/"):
            if path.name not in _GIT_STATE and not os.path.lexists(self.layout.git_dir / path.name):
                _copy_entry(path, self.layout.git_dir / path.name)
        if not (has_objects or (self.common_dir / branch).exists()):
            return {}
        git = open_git_directory(self.git_dir, ("GIT_OBJECT_DIRECTORY", str(objects)))
        current = _read_refs(git)[0] | {"HEAD": git.resolve_commit("HEAD") or ""}
        return {ref: commit for ref, commit in current.items() if commit != refs.get(ref, "")}


def detach_head(directory: Path, layout: GitLayout) -> None:
    """Detach the worktree's HEAD, so that a commit needs no write access to the shared refs."""
    git = open_git_directory(layout.git_dir)
    refs, branch = _read_refs(git, "refs/heads")
    if branch:
        save_baseline(directory, layout, branch, {branch: refs[branch]}, is_detached=True)
        git("update-ref", "--no-deref", "HEAD", refs[branch])


def save_baseline(
    directory: Path, layout: GitLayout, branch: str, refs: dict[str, str], is_detached: bool = False
) -> None:
    """Record the refs that the sandbox in `directory` starts with, for `import_commits`."""
    paths = [str(layout.git_dir), str(layout.common_dir)]
    baseline = {"layout": paths, "branch": branch, "refs": refs, "is_detached": is_detached}
    files.write_atomic(directory / "baseline.json", json.dumps(baseline), sync=False)


def import_commits(directory: Path) -> dict[str, str]:
    """Move the worktree's branch as the sandbox in `directory` did. Can be repeated after a kill.

    Any other commit that the repository lacks, such as a stash, is kept under `refs/fab/saved/`.
    Returns the ref that keeps each, by its name in the sandbox.
    """
    try:
        baseline = json.loads((directory / "baseline.json").read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    layout = GitLayout(*map(Path, baseline["layout"]))
    git, branch, refs = open_git_directory(layout.git_dir), baseline["branch"], baseline["refs"]
    if baseline["is_detached"]:
        changed = {branch: git.resolve_commit("HEAD") or refs[branch]}
    else:
        changed = PrivateGit(directory, layout).import_changes(branch, refs)
    if branch in changed:
        git.try_run("update-ref", "-m", "worker", branch, changed[branch], refs[branch])
    if baseline["is_detached"]:
        git.try_run("symbolic-ref", "HEAD", branch)
    saved = {}
    for ref, commit in changed.items():
        if not ref.startswith("refs/remotes/") and git.try_run(
            "rev-list", "-1", commit, "--not", "--branches", "--remotes", "--glob=refs/fab"
        ):
            saved[ref] = f"refs/fab/saved/{layout.git_dir.name}/{commit[:12]}"
            git("update-ref", saved[ref], commit)
    (directory / "baseline.json").unlink()
    return saved


def open_git_directory(git_dir: Path, *variables: tuple[str, str]) -> Git:
    """Return a runner for `git_dir` that needs no working tree and runs no hook."""
    return Git(git_dir, (f"core.hooksPath={os.devnull}",), (("GIT_DIR", str(git_dir)), *variables))


def _read_refs(git: Git, *prefixes: str) -> tuple[dict[str, str], str]:
    """Return the object id of each ref, and the ref that HEAD names or an empty string."""
    listing = git.try_run("for-each-ref", f"{_REF_FORMAT} %(HEAD)", *prefixes) or ""
    rows = [row.split(" ") for row in listing.split("\n") if row]
    return {row[1]: row[0] for row in rows}, next((row[1] for row in rows if row[2] == "*"), "")


def _copy_entry(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.rmtree(target, ignore_errors=True)
        _copy_directory(str(source), str(target))
    elif source.exists():
        target.unlink(missing_ok=True)
        shutil.copy(source, target)


def _copy_directory(source: str, target: str) -> None:
    """Unlike `shutil.copytree`, omit an entry that a concurrent git or fab deletes meanwhile."""
    with suppress(FileExistsError):
        os.mkdir(target)
    for entry in list(os.scandir(source)):
        if _IGNORED.fullmatch(entry.name):
            continue
        with suppress(FileNotFoundError):
            if entry.is_dir(follow_symlinks=False):
                _copy_directory(entry.path, f"{target}/{entry.name}")
            else:
                shutil.copy2(entry.path, f"{target}/{entry.name}", follow_symlinks=False)


def _copy_objects(source: Path, target: Path) -> bool:
    """Add the objects of `source` to `target`, a pack before its index. True if there are any."""
    paths = [*source.glob("??/[0-9a-f]*"), *source.glob("pack/pack-*")]
    for path in sorted(paths, key=lambda path: path.suffix == ".idx"):
        if not (destination := target / path.relative_to(source)).exists():
            destination.parent.mkdir(exist_ok=True)
            temporary = destination.with_name(f"tmp_obj_{os.urandom(6).hex()}")
            shutil.copy(path, temporary)
            temporary.replace(destination)
    return bool(paths)


def _get_mtime(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return 0
