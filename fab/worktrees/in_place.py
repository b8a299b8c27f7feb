"""The user's own tree, in which `--in-place` and `fab dispatch run` work."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fab.project import Project
from supervisor.dispatch_paths import get_dispatch_root
from supervisor.git import Git
from supervisor.storage import files

_TIME_PREFIX = "time:"


def is_content_revision(revision: str) -> bool:
    """Return True if `revision` identifies the tree's content, and not only a time."""
    return not revision.startswith(_TIME_PREFIX)


def get_diff_base(revision: str) -> str:
    """Return what a reviewer should diff against to see the edits since `revision`."""
    return revision.split()[-1] if revision and is_content_revision(revision) else "HEAD"


class InPlace:
    """The user's own tree. Nothing is committed, and its index is not changed. Methods block.

    A revision is a tree id and HEAD. Where git cannot tell what one change did, because there is
    no repository or the tree is `shared` with other changes, it is a time.
    """

    def __init__(self, project: Project, *, shared: bool = False) -> None:
        self.project = project
        self._git = Git(project.top_level)
        self.by_content = not shared and (project.top_level / ".git").exists()
        if self.by_content and project.top_level != project.root:
            # An enclosing repository, such as one of dotfiles, may not track this project at all.
            self.by_content = bool(Git(project.root).try_run("ls-tree", "HEAD"))

    def get_revision(self) -> str:
        """Return text that identifies the tree as it is now."""
        if not self.by_content:
            # The file system's own clock, which ticks more coarsely than the process's.
            directory = files.create_private_directory(get_dispatch_root(self.project.root))
            os.utime(directory)
            return f"{_TIME_PREFIX}{directory.stat().st_ctime_ns}"
        return f"{self.capture()} {self._git.resolve_commit('HEAD') or ''}".strip()

    def list_written(self, revision: str) -> Iterator[str]:
        """Yield the paths, from the project's root, that were written since `revision`."""
        if not is_content_revision(revision):
            return _list_touched(self.project.root, int(revision.removeprefix(_TIME_PREFIX)))
        return iter(self._diff(revision))

    def list_edited(self, revision: str) -> list[str]:
        """Return the paths that existed at `revision` and differ now."""
        return self._diff(revision, "--diff-filter=a")

    def capture(self) -> str:
        """Return a git tree of the files as they are, built in a copy of the index."""
        index = self._git.cwd / self._git("rev-parse", "--git-path", "index")
        with tempfile.TemporaryDirectory() as directory:
            git = replace(self._git, variables=(("GIT_INDEX_FILE", f"{directory}/index"),))
            if index.exists():
                shutil.copy2(index, f"{directory}/index")
            git("add", "--all", "--sparse")
            return git("write-tree")

    def _diff(self, revision: str, *options: str) -> list[str]:
        trees = (revision.split()[0], self.capture())
        paths = self._git.list_paths(
            "diff-tree", "-r", "--name-only", "--no-renames", *options, *trees
        )
        return [os.path.relpath(self._git.cwd / path, self.project.root) for path in paths]


def _list_touched(root: Path, since_ns: int) -> Iterator[str]:
    """A directory counts too, since its time stamp is all that a deleted file leaves."""
    if root.stat().st_mtime_ns > since_ns:
        yield "."
    directories = [""]
    for directory in directories:
        with os.scandir(root / directory) as entries:
            for entry in entries:
                path = directory + entry.name
                if entry.name == ".git" or entry.name.startswith(".fab-") or path == "fab/changes":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    directories.append(path + "/")
                try:
                    if entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
                        yield path
                except FileNotFoundError:
                    yield path
