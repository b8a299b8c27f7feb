"""Asking git which changes have landed, and which commits exist on no branch of the user's."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fab.change.resolve import Change
from fab.change.status import read_status
from fab.config.cascade import load_config
from fab.merge.target import get_target_branch
from fab.project import Project
from fab.run_state.model import RunState
from fab.worktrees import objects
from fab.worktrees.branch import ChangeBranch
from fab.worktrees.history import find_landing, map_trailer_commits
from supervisor.errors import FabError


class Landing(NamedTuple):
    """`merge_commit` is on a target branch, and has the work of the change's `final_commit`."""

    merge_commit: str
    final_commit: str


class LandingIndex:
    """The refs of the repository of `project`, read once. Methods block.

    The branch of one of `changes` may be deleted, so it never counts as a copy of a commit.
    """

    def __init__(self, project: Project, changes: Sequence[Change]) -> None:
        self.git, self._project = objects.open_repository(project), project
        rows = self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        self.refs: dict[str, str] = dict(row.split(" ") for row in rows)
        self._names = {change.name for change in changes}

    def find_landing(self, change: Change, run_state: RunState) -> Landing | None:
        """Return how `change` has landed, by fab or manually, or None if it has not."""
        final = run_state.final_commit
        if not final and f"refs/heads/{change.name}" in self.refs:
            final = ChangeBranch(self.git, change.name).final
        merged = run_state.merge_commit
        if not (final or run_state.name):
            merged = self._trailer_commits.get(change.id, "")
        if merged and not self.find_unique_commits([merged]):
            return Landing(merged, final or merged)
        for target in self._list_targets(change) if final else ():
            if commit := find_landing(self.git, change, final, target):
                return Landing(commit, final)
        return None

    def find_unique_commits(self, commits: Iterable[str]) -> set[str]:
        """Return those of `commits` that no retained branch or tag has."""
        selected = set(commits)
        return selected and selected & self._list_unretained(selected)

    def has_unique_commits(self, tip: str, landed_commits: Collection[str]) -> bool:
        """Return whether `tip` has a commit that is neither retained nor in `landed_commits`."""
        return not self._list_unretained([tip]).issubset(landed_commits)

    def delete_refs(self, refs: Sequence[str]) -> None:
        """Delete `refs` in one transaction, which fails if one has moved since it was read."""
        if commands := "".join(f"delete {ref} {self.refs[ref]}\n" for ref in refs):
            self.git("update-ref", "--stdin", stdin=commands)

    @cached_property
    def worktrees(self) -> dict[Path, str | None]:
        """The branch of each worktree."""
        return self.git.list_worktrees()

    def _list_unretained(self, commits: Collection[str]) -> set[str]:
        """Return the history of `commits` that no retained ref has; if git fails, `commits`."""
        lines = [*commits, *(f"^{each}" for each in self._retained_commits)]
        result = self.git.run("rev-list", "--stdin", stdin="\n".join(lines) + "\n")
        return set(commits if result.returncode else result.stdout.split())

    @cached_property
    def _retained_commits(self) -> set[str]:
        return {
            commit
            for ref, commit in self.refs.items()
            if ref.startswith(("refs/heads/", "refs/remotes/", "refs/tags/"))
            and ref.rpartition("/")[2].partition(".")[0] not in self._names
        }

    @cached_property
    def _target_branch(self) -> str:
        return get_target_branch(self._project, load_config(self._project))

    @cached_property
    def _trailer_commits(self) -> dict[str, str]:
        return map_trailer_commits(self.git, f"refs/heads/{self._target_branch}")

    def _list_targets(self, change: Change) -> list[str]:
        branches = [self._target_branch]
        with suppress(FabError):
            branches.append(read_status(change).base_branch)
        prefixes = ("refs/heads/", "refs/remotes/origin/")
        refs = (
            prefix + name for name in branches if name not in self._names for prefix in prefixes
        )
        return [ref for ref in refs if ref in self.refs]
