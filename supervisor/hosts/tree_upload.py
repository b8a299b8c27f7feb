"""Snapshots of the working tree, packed for a host. The index, HEAD and branches are unchanged."""

import hashlib
import os
import re
import shutil
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from supervisor.errors import FabError
from supervisor.git import Git, GitError


@dataclass(frozen=True)
class TreeSnapshot:
    """A stored tree. `head` is empty on an unborn branch. `prefix` is the project's path in it."""

    git: Git
    prefix: str
    project: str
    head: str
    tree: str
    shallow: tuple[str, ...]

    @property
    def hash_algorithm(self) -> str:
        """The object format of the repository."""
        return "sha1" if len(self.tree) == 40 else "sha256"

    def pack_history(self, tips: Iterable[str], file: IO[bytes]) -> None:
        """Write to `file` a pack of HEAD's history, without the commits reachable from `tips`."""
        objects = self.git("cat-file", "--batch-check", stdin="".join(f"{tip}\n" for tip in tips))
        exclusions = [f"^{line.split()[0]}" for line in objects.splitlines() if " commit " in line]
        self._write_pack([self.head, *exclusions], file, "--thin", "--delta-base-offset")

    def pack_edits(self, file: IO[bytes]) -> None:
        """Write to `file` a pack of the tree's objects that HEAD does not have."""
        self._write_pack([self.tree, *([f"^{self.head}^{{tree}}"] if self.head else [])], file)

    def _write_pack(self, revisions: list[str], file: IO[bytes], *options: str) -> None:
        file.flush()
        request = "".join(f"{revision}\n" for revision in revisions).encode()
        self.git.run_binary(
            "pack-objects", "-q", "--revs", "--stdout", *options, stdin=request, stdout=file
        )


def take_tree_snapshot(
    root: Path, ignored_paths: Iterable[str] = (), project_paths: Iterable[Path] = ()
) -> TreeSnapshot:
    """Store the tree in git's objects, with untracked files and without ignored ones.

    `ignored_paths`, from the top level, and `project_paths`, below `root`, are always included.
    """
    query = ("--show-toplevel", "--show-prefix", "--git-common-dir", "--git-path", "index")
    try:
        top, prefix, common, index = Git(root)("rev-parse", *query).split("\n")
    except GitError:
        raise FabError(
            f"a remote worker requires a git repository; run `git init` in {root}"
        ) from None
    git, git_directory = Git(Path(top)), (root / common).resolve()
    with TemporaryDirectory() as temp_directory:
        env = {"GIT_INDEX_FILE": os.path.join(temp_directory, "index")}
        with suppress(FileNotFoundError):
            # git needs the index's modification time to detect racily clean entries.
            shutil.copy2(root / index, env["GIT_INDEX_FILE"])
        git("add", "-A", env=env)
        forced = (*ignored_paths, *(f"{prefix}{path.relative_to(root)}" for path in project_paths))
        present = (path for path in forced if (git.cwd / path).is_file())
        if listed := "".join(f"{path}\0" for path in present):
            git.run("update-index", "--add", "-z", "--stdin", stdin=listed, env=env)
        tree = git("write-tree", env=env)
    shallow = (
        (git_directory / "shallow").read_text().split()
        if (git_directory / "shallow").exists()
        else []
    )
    return TreeSnapshot(
        git,
        prefix,
        _get_project_name(git_directory),
        git.resolve_commit("HEAD") or "",
        tree,
        tuple(shallow),
    )


def _get_project_name(git_directory: Path) -> str:
    """Return the directory name on the host that a repository and its worktrees share."""
    digest = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{git_directory}")).hexdigest()[:8]
    directory = git_directory.parent.name if git_directory.name == ".git" else git_directory.stem
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', directory).strip('-')[:40] or 'project'}-{digest}"
