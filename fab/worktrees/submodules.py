"""Checking out a worktree's submodules, and finding the work in them that no remote has."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fab.worktrees.objects import SUBMODULE_MODE, diff_trees
from supervisor.git import Git


def list_submodules(git: Git) -> dict[str, str]:
    """Return the commit of each submodule in the index of `git`, by path."""
    if not (git.cwd / ".gitmodules").exists():
        return {}
    rows = (row.split("\t", 1) for row in git.list_paths("ls-files", "--stage"))
    return {path: entry.split()[1] for entry, path in rows if entry.startswith(SUBMODULE_MODE)}


def check_out_submodules(git: Git, source: Path, *, fresh: bool = False) -> None:
    """Check out each submodule in the index of `git` at its recorded commit.

    One that the working tree `source` has is cloned from there, which needs no network. Any other
    is cloned from its URL, and stays empty if that fails. `fresh` first deletes existing clones.
    """
    for path, commit in list_submodules(git).items():
        directory, original = git.cwd / path, source / path
        submodule = _open_submodule(git, path)
        if fresh:
            shutil.rmtree(directory, ignore_errors=True)
        if not (directory / ".git").exists() and (original / ".git").exists():
            _clone_locally(submodule, Git(original))
        if not (directory / ".git").exists():
            # With the worktree's own index, since `git submodule` passes variables on to clones.
            replace(git, variables=()).run("submodule", "update", "-q", "--init", "--", path)
        if (directory / ".git").exists():
            if not submodule.resolve_commit(commit):
                submodule.run("fetch", "-q", "--no-tags", original, commit)
            if not submodule.resolve_commit(commit):
                submodule("fetch", "-q", "origin", commit)
            submodule("checkout", "-q", "--detach", commit)
            check_out_submodules(submodule, original)


def find_unpublished_work(git: Git, base: str, snapshot: str) -> Iterator[tuple[str, str]]:
    """Yield the path and a description of each submodule whose work others could not fetch."""
    for path in list_submodules(git):
        submodule = _open_submodule(git, path)
        if (submodule.cwd / ".git").exists() and submodule("status", "--porcelain", "-uno"):
            yield path, "has uncommitted edits"
    for change in diff_trees(git, base, snapshot):
        submodule = _open_submodule(git, change.path)
        if change.mode == SUBMODULE_MODE and (submodule.cwd / ".git").exists():
            if not _is_published(submodule, change.object_id):
                submodule.run("fetch", "-q", "origin", *_REMOTE_REFS)
            if not _is_published(submodule, change.object_id):
                yield change.path, f"is at commit {change.object_id[:12]}, which its remote lacks"


def list_modified_submodules(git: Git) -> list[str]:
    """Return the submodules that have files, commits or stashes of which no remote has a copy."""
    return [
        path
        for path in list_submodules(git)
        if (submodule := _open_submodule(git, path)).cwd.joinpath(".git").exists()
        and (
            submodule("status", "--porcelain", "-unormal")
            or submodule("rev-list", "-1", "--all", "--not", "--remotes", "--tags", _CLONED)
        )
    ]


_REMOTE_REFS = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/remotes/origin-tags/*")
# The commits that a local clone started with, which the checkout's submodule has too.
_CLONED = "--glob=refs/fab/cloned"


def _open_submodule(git: Git, path: str) -> Git:
    return replace(git, cwd=git.cwd / path, variables=())


def _is_published(submodule: Git, commit: str) -> bool:
    return bool(
        submodule.try_run("for-each-ref", "--count=1", f"--contains={commit}", "refs/remotes")
    )


def _clone_locally(submodule: Git, original: Git) -> None:
    """Clone `original` with hard links, and give the clone the remote that `original` has."""
    temporary = submodule.cwd.with_name(f".fab-tmp-{os.urandom(6).hex()}")
    temporary.parent.mkdir(parents=True, exist_ok=True)
    clone = replace(submodule, cwd=temporary)
    replace(submodule, cwd=temporary.parent)("clone", "-q", "-n", original.cwd, temporary)
    clone("update-ref", "refs/fab/cloned/head", original("rev-parse", "HEAD"))
    clone("remote", "remove", "origin")
    if url := original.try_run("config", "remote.origin.url"):
        clone("remote", "add", "origin", url)
        clone("fetch", "-q", "--no-tags", original.cwd, "+refs/remotes/*:refs/remotes/*")
    clone("reset", "-q", "--hard")
    shutil.rmtree(submodule.cwd, ignore_errors=True)
    temporary.rename(submodule.cwd)
