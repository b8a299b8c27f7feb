"""Classifying untracked paths: fab's scratch files, rebuildable artifacts, and source files."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from supervisor.git import Git
from supervisor.source_files import SOURCE_PATTERN

# No project commits these, whether or not its .gitignore says so.
_CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_ARTIFACT_DIRECTORIES = _CACHES | {
    *("node_modules", ".tox", ".nox", ".hypothesis", ".gradle", ".next", ".nuxt", ".turbo"),
    *(".parcel-cache", ".nyc_output", ".terraform", "htmlcov"),
}
_ARTIFACT_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
_FIXTURE_DIRECTORIES = frozenset({"fixture", "fixtures", "__fixtures__", "testdata"})
_SOURCE = re.compile(SOURCE_PATTERN)
_SCRATCH = re.compile(r"(^|/)(\.fab-(?!version$)|\.status\.yaml\.lock$)")


def is_scratch(path: str) -> bool:
    """Return True if `path` is one of fab's own temporary files, or in a tool's cache."""
    return bool(_SCRATCH.search(path)) or not _CACHES.isdisjoint(path.split("/")[:-1])


def is_source(path: str) -> bool:
    """Return True if the name of `path` is that of a source, configuration or document file."""
    return bool(_SOURCE.search(path))


def list_untracked(git: Git) -> list[str]:
    """Return every untracked path of the working tree of `git`, ignored or not.

    A directory of artifacts or a nested repository is one entry that ends in a slash.
    """
    entries = git.list_paths("ls-files", "--others", "--directory", "--no-empty-directory")
    return [path for entry in entries for path in _expand_entry(git.cwd, entry)]


def is_artifact_directory(directory: Path) -> bool:
    """Return True if a package manager or build tool can make `directory` again."""
    return (
        directory.name in _ARTIFACT_DIRECTORIES
        or directory.suffix == ".egg-info"
        or any(os.path.exists(f"{directory}/{marker}") for marker in _ARTIFACT_MARKERS)
    )


def find_foreign_directories(git: Git, new_paths: Iterable[str]) -> set[str]:
    """Return the artifact directories and linked worktrees that contain any of `new_paths`.

    Each ends in a slash. A test fixture, or a directory with tracked files, is the project's own.
    """
    directories = {parent for path in new_paths for parent in Path(f"{path}_").parents[:-1]}
    foreign = {
        directory
        for directory in directories
        if _FIXTURE_DIRECTORIES.isdisjoint(directory.parts)
        and (is_artifact_directory(git.cwd / directory) or _is_linked_worktree(git.cwd / directory))
    }
    outermost = (f"{each}/" for each in foreign if foreign.isdisjoint(each.parents))
    return {each for each in outermost if not git("ls-files", "--", f":(literal){each}")}


def _is_linked_worktree(directory: Path) -> bool:
    if not (link := directory / ".git").is_file():
        return False
    git_dir = os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
    # The entry of one that was added in a sandbox exists only in its copy of the git directory.
    is_private = Path(git_dir).parent.name == "worktrees" and not (directory / git_dir).exists()
    return is_private or (directory / git_dir / "commondir").exists()


def _expand_entry(top_level: Path, entry: str) -> Iterator[str]:
    pending = [entry]
    while pending:
        path = pending.pop()
        if is_scratch(path):
            continue
        directory = top_level / path
        is_directory = path.endswith("/")
        if not is_directory or is_artifact_directory(directory) or (directory / ".git").exists():
            yield path
        else:
            with os.scandir(directory) as children:
                pending += (
                    path + child.name + "/" * child.is_dir(follow_symlinks=False)
                    for child in children
                    # git cannot store a socket or a named pipe.
                    if child.is_symlink() or child.is_dir() or child.is_file()
                )
