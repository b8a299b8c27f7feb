"""The lines that a branch adds and deletes: in total, without excluded paths, and in tests."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fab.change.base_branch import list_upstreams
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.config.cascade import Config
from fab.project import Project
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.git import Git, GitError


@dataclass(frozen=True)
class LineCounts:
    """The numbers of added and deleted lines."""

    added: int = 0
    deleted: int = 0

    @property
    def net(self) -> int:
        """Added lines minus deleted lines."""
        return self.added - self.deleted

    def subtract_counts(self, subset: LineCounts) -> LineCounts:
        """Subtract `subset`, clamping at zero: a file renamed out of it is counted only there."""
        return LineCounts(max(0, self.added - subset.added), max(0, self.deleted - subset.deleted))

    def to_dict(self) -> dict[str, Any]:
        """Return the counts in the status file's format."""
        return {"added": self.added, "deleted": self.deleted, "net": self.net}


@dataclass(frozen=True)
class Impact:
    """The line counts of a diff. A subset is None if the config lists no paths for it."""

    total: LineCounts
    after_exclusions: LineCounts | None
    tests: LineCounts | None

    def to_dict(self) -> dict[str, Any]:
        """Return the counts in the status file's format, with the current time."""
        subsets = {"excluding": self.after_exclusions, "tests": self.tests}
        measured = {name: lines.to_dict() for name, lines in subsets.items() if lines}
        return self.total.to_dict() | measured | {"computed_at": timestamps.format_timestamp()}


def measure_impact(project: Project, config: Config, base: str, head: str) -> Impact:
    """Count the lines changed on `head` since its merge base with `base`.

    Excluded paths never count as tests.
    """
    if not base:
        raise FabError(
            "the base revision is an empty string; pass a commit or a branch, such as origin/main"
        )
    git = Git(project.root)

    def count_lines(*pathspec: str) -> LineCounts:
        output = git("diff", "--shortstat", "--end-of-options", f"{base}...{head}", "--", *pathspec)
        counts = {kind: int(n) for n, kind in re.findall(r"(\d+) (insertion|deletion)", output)}
        return LineCounts(counts.get("insertion", 0), counts.get("deletion", 0))

    def count_subset(*pathspec: str) -> LineCounts:
        return total if total == LineCounts() else count_lines(*pathspec)

    excludes = [f":(exclude){path}" for path in config.get("true_impact_exclude") or () if path]
    tests = [f":(glob){path}" for path in config.get("test_paths") or () if path]
    total = count_lines()
    return Impact(
        total,
        count_subset(".", *excludes) if excludes else None,
        count_subset(*tests, *excludes) if tests else None,
    )


def measure_branch_impact(
    change: Change, config: Config, upstreams: Sequence[str] | None = None
) -> Impact | None:
    """Measure HEAD against the first of `upstreams` that has a merge base, or return None.

    `upstreams` defaults to `list_upstreams` for the base branch of `change`.
    """
    if upstreams is None:
        upstreams = list_upstreams(change.project.root, read_status(change).base_branch)
    for upstream in upstreams:
        with suppress(GitError):
            return measure_impact(change.project, config, upstream, "HEAD")
    return None


def compute_true_impact(
    change: Change, config: Config, upstreams: Sequence[str] | None = None
) -> dict[str, Any] | None:
    """Return the status file's `true_impact` block without `computed_at_stage`, or None."""
    impact = measure_branch_impact(change, config, upstreams)
    return impact.to_dict() if impact else None
