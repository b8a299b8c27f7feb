"""Operations on git trees and commits. None of them reads or writes a working tree.

Paths are relative to the top level of the repository.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from fab.project import Project
from fab.worktrees.git_recovery import run_past_stale_locks
from supervisor.git import Git, GitError

SUBMODULE_MODE = "160000"
_ABSENT_MODE = "000000"
# fab runs unattended: no hook may refuse its commands, and none may start a daemon. Worktrees are
# full checkouts, so that a snapshot and the verified files are the same.
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "index.sparse=false",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "log.showSignature=false",
)
_SIGNING_TIMEOUT_S = 15.0
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_CACHED_OUTPUT = 16 * 1024


class PathChange(NamedTuple):
    """One path that differs between two trees. `mode` and `object_id` are those of the second."""

    path: str
    status: str
    mode: str
    object_id: str

    @property
    def is_deletion(self) -> bool:
        return self.mode == _ABSENT_MODE


class MergeResult(NamedTuple):
    """A merged tree. The files in `conflicts` have conflict markers, where git can write them."""

    tree: str
    conflicts: list[str]


def open_repository(project: Project) -> Git:
    """Return git for the repository of `project`, with the settings for unattended use."""
    top_level = project.checkout.top_level
    return Git(top_level, (*_SETTINGS, *_get_identity_settings(top_level)))


@cache
def _get_identity_settings(top_level: Path) -> tuple[str, ...]:
    is_known = Git(top_level).try_run("var", "GIT_COMMITTER_IDENT")
    return () if is_known else ("user.name=fab", "user.email=fab@localhost")


def diff_trees(git: Git, old: str, new: str) -> list[PathChange]:
    """Return the changes that turn the tree or commit `old` into `new`."""
    if old == new:
        return []
    query = ("diff-tree", "-z", "-r", "--no-renames", "--ignore-submodules=none", old, new)
    fields = _query_objects(git, query, old, new).split("\0")[:-1]
    rows = ((path, row.split()) for row, path in zip(fields[::2], fields[1::2], strict=True))
    return [PathChange(path, row[4], row[1], row[3]) for path, row in rows]


def _query_objects(git: Git, query: tuple[str, ...], *revisions: str) -> str:
    """Return the output of `query`. It cannot change if all `revisions` are object ids."""
    if not all(map(_OBJECT_ID.fullmatch, revisions)):
        return git(*query)
    if outputs := _get_cached_outputs(git.cwd, query):
        return outputs[0]
    if len(output := git(*query)) <= _MAX_CACHED_OUTPUT:
        outputs.append(output)
    return output


@lru_cache(maxsize=512)
def _get_cached_outputs(_directory: Path, _query: tuple[str, ...]) -> list[str]:
    """Return the cache entry of a query, which is empty until the caller adds the output."""
    return []


def list_changed_paths(git: Git, old: str, new: str) -> list[str]:
    """Return the paths that differ between the trees or commits `old` and `new`."""
    return [change.path for change in diff_trees(git, old, new)]


def update_index(git: Git, changes: Iterable[PathChange]) -> None:
    """Apply `changes` to the index that `git` uses."""
    ordered = sorted(changes, key=lambda change: not change.is_deletion)
    if rows := "".join(f"{each.mode} {each.object_id}\t{each.path}\0" for each in ordered):
        run_past_stale_locks(git, "update-index", "--replace", "-z", "--index-info", stdin=rows)


def edit_tree(git: Git, tree: str, changes: Sequence[PathChange]) -> str:
    """Return the id of the tree that results from applying `changes` to `tree`."""
    with tempfile.TemporaryDirectory() as directory:
        git = replace(git, variables=(*git.variables, ("GIT_INDEX_FILE", f"{directory}/index")))
        git("read-tree", tree)
        update_index(git, changes)
        return git("write-tree")


def overlay_paths(git: Git, tree: str, source: str, paths: Iterable[str]) -> str:
    """Return `tree` with `paths` as they are in `source`. Paths that `source` lacks are removed."""
    selected = set(paths)
    changes = [change for change in diff_trees(git, tree, source) if change.path in selected]
    return edit_tree(git, tree, changes) if changes else get_tree(git, tree)


def get_tree(git: Git, revision: str) -> str:
    """Return the id of the tree of `revision`."""
    return _query_objects(git, ("rev-parse", "--verify", f"{revision}^{{tree}}"), revision)


def read_file(git: Git, revision: str, path: str) -> str | None:
    """Return the text of `path` in `revision`, or None if it has no such file."""
    done = git.run("cat-file", "blob", f"{revision}:{path}")
    return None if done.returncode else done.stdout


def read_message(git: Git, commit: str) -> str:
    """Return the message of `commit`."""
    return git("log", "-1", "--format=%B", commit, "--").rstrip("\n") + "\n"


def create_commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Return the id of a new, unsigned commit."""
    return git("commit-tree", "--no-gpg-sign", *_get_parent_flags(parents), tree, stdin=message)


def create_signed_commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Return the id of a new commit, signed if `commit.gpgSign` is set and needs no prompt."""
    if git.cwd not in _failed_signers and (signer := _get_signer(git)):
        try:
            return signer("commit-tree", "-S", *_get_parent_flags(parents), tree, stdin=message)
        except GitError as error:
            _failed_signers[git.cwd] = str(error)
    return create_commit(git, tree, parents, message)


def get_signing_error(git: Git) -> str | None:
    """Return the error of the repository's signer, if it has failed in this process."""
    return _failed_signers.get(git.cwd)


# A signer that needs a prompt is tried once, since each attempt can take the whole timeout.
_failed_signers: dict[Path, str] = {}


@cache
def _get_signer(git: Git) -> Git | None:
    if git.try_run("config", "--type=bool", "commit.gpgSign") != "true":
        return None
    settings, variables = git.settings, {"SSH_ASKPASS_REQUIRE": "never"}
    configured = git.try_run("config", "--get-regexp", r"^gpg\.(openpgp\.)?program$") or "_ gpg"
    program = configured.splitlines()[-1].partition(" ")[2]
    if os.path.basename(program) in ("gpg", "gpg2") and shutil.which(program):
        settings += (f"gpg.openpgp.program={Path(__file__).with_name('gpg_no_prompt.sh')}",)
        variables["FAB_GPG"] = program
    return Git(git.cwd, settings, (*git.variables, *variables.items()), _SIGNING_TIMEOUT_S)


def _get_parent_flags(parents: Sequence[str]) -> list[str]:
    return [word for parent in parents for word in ("-p", parent)]


def merge_trees(git: Git, base: str, ours: str, theirs: str) -> MergeResult:
    """Merge the trees or commits `ours` and `theirs`, with `base` as their common ancestor."""
    # `merge-tree --merge-base` needs git 2.40. Three temporary commits have the same effect.
    ancestor = create_commit(git, f"{base}^{{tree}}", (), "base\n")
    sides = [
        create_commit(git, f"{side}^{{tree}}", [ancestor], "side\n") for side in (ours, theirs)
    ]
    return merge_commits(git, *sides)


def merge_commits(git: Git, ours: str, theirs: str) -> MergeResult:
    """Merge the commits `ours` and `theirs`, with the merge base that their history gives."""
    flags = ("--write-tree", "--name-only", "--no-messages", "-z")
    git = replace(git, settings=(*git.settings, "merge.directoryRenames=false"))
    done = git.run("merge-tree", *flags, ours, theirs)
    tree, *conflicts = done.stdout.split("\0")
    if done.returncode not in (0, 1) or not tree:
        raise GitError(f"`git merge-tree` failed in {git.cwd}: {done.stderr.strip()}")
    conflicts = list(dict.fromkeys(filter(None, conflicts)))
    if done.returncode and not conflicts:
        raise GitError(f"{ours} and {theirs} conflict in their directories; merge them by hand")
    return MergeResult(tree, conflicts)
