"""Finds the work of a change in git, before and after it has landed or been archived."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from fab.change.resolve import Change
from fab.project import Project
from fab.run_state.model import RunState
from fab.run_state.store import read_own_run_state
from fab.worktrees.branch import ChangeBranch
from fab.worktrees.commit_message import TRAILER
from fab.worktrees.history import map_trailer_commits
from supervisor.errors import FabError
from supervisor.git import Git

# These override the user's settings that would hide a part of a diff or run a program.
_DIFF_OPTIONS = ("--no-ext-diff", "--no-textconv", "--no-relative", "--ignore-submodules=none")
_FILE_STATUSES = {"A": "added", "D": "deleted"}


class WorkState(StrEnum):
    """How far the work in a `WorkRange` has come."""

    UNREVIEWED = "unreviewed"
    REJECTED = "rejected"
    REVIEWED = "reviewed"
    FINISHED = "finished"
    LANDED = "landed"


class WorkRange(NamedTuple):
    """The difference from `base` to `head`. Only finished or landed work is certainly a commit."""

    state: WorkState
    base: str
    head: str


@dataclass(frozen=True)
class FileStat:
    """One changed file, which is `added`, `modified` or `deleted`. A binary one counts no lines."""

    path: str
    status: str
    insertions: int
    deletions: int


@dataclass(frozen=True)
class ChangeDiff:
    """The work of a change. `head` is the id that `approve_change` takes as `expected_snapshot`."""

    change: str
    state: WorkState
    base: str
    head: str
    files: tuple[FileStat, ...]
    patch: str


class WorkReader:
    """Reads the work of the changes of one checkout. Methods block."""

    def __init__(self, project: Project) -> None:
        self.git = Git(project.checkout.top_level, ("log.showSignature=false",))

    def find_range(self, change: Change, run_state: RunState) -> WorkRange | None:
        """Return the most advanced work of `change` that git still has, or None."""
        commits = {
            WorkState.LANDED: run_state.merge_commit,
            WorkState.FINISHED: run_state.final_commit,
        }
        for state, commit in commits.items():
            if commit and (parent := self.git.resolve_commit(f"{commit}^")):
                return WorkRange(state, parent, commit)
        review = run_state.last_review
        if review and review.snapshot and self._has_trees(review.base, review.snapshot):
            state = WorkState.REVIEWED if review.is_passed else WorkState.REJECTED
            return WorkRange(state, review.base, review.snapshot)
        branch = ChangeBranch(self.git, change.name)
        if branch.base and branch.final:
            return WorkRange(WorkState.FINISHED, branch.base, branch.final)
        if branch.base and branch.head:
            return WorkRange(WorkState.UNREVIEWED, branch.base, branch.head)
        commit = self._trailer_commits.get(change.id, "")
        parent = commit and self.git.resolve_commit(f"{commit}^")
        return WorkRange(WorkState.LANDED, parent, commit) if parent else None

    def list_files(self, change: Change, work: WorkRange) -> tuple[FileStat, ...]:
        """Return the files that `work` changes outside the directory of `change`."""
        output = self.run_diff(change, work, "-z", "--raw", "--numstat", "--no-renames")
        fields = output.split("\0")[:-1]
        # Each file has two fields of --raw, and after all of those one field of --numstat.
        file_count = len(fields) // 3
        files = []
        for raw, numstat in zip(
            fields[: 2 * file_count : 2], fields[2 * file_count :], strict=True
        ):
            *counts, path = numstat.split("\t", 2)
            insertions, deletions = (int(count) if count != "-" else 0 for count in counts)
            status = _FILE_STATUSES.get(raw[-1], "modified")
            files.append(FileStat(path, status, insertions, deletions))
        return tuple(files)

    def run_diff(self, change: Change, work: WorkRange, *options: str) -> str:
        """Return `git diff` of `work` with `options`, without the directory of `change`."""
        excluded = f":(top,literal,exclude){change.project.prefix}fab/changes/{change.name}/"
        arguments = (*_DIFF_OPTIONS, "--no-color", *options, work.base, work.head, "--", excluded)
        return self.git.run_binary("diff", *arguments).decode(errors="surrogateescape")

    def _has_trees(self, *revisions: str) -> bool:
        trees = (f"{revision}^{{tree}}" for revision in revisions)
        return all(revisions) and self.git.try_run("rev-parse", *trees) is not None

    @cached_property
    def _trailer_commits(self) -> dict[str, str]:
        return map_trailer_commits(self.git, "HEAD")


def read_change_diff(change: Change) -> ChangeDiff:
    """Return the reviewed diff of `change`, or its latest checkpoint if it has had no review.

    The change's own directory is omitted. Raises FabError if git has no work of it. Blocks.
    """
    reader = WorkReader(change.project)
    work = reader.find_range(change, read_own_run_state(change))
    if work is None:
        remedy = (
            f"no commit of this branch has the trailer `{TRAILER}: {change.id}`"
            if change.archive_directory
            else f"`fab run {change.id}` implements and reviews it"
        )
        raise FabError(f"{change.name} has no work to show; {remedy}")
    patch = reader.run_diff(change, work, "--find-renames", "--src-prefix=a/", "--dst-prefix=b/")
    return ChangeDiff(change.id, *work, reader.list_files(change, work), patch)
