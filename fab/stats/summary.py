"""The statistics of past runs, by provider, model and size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from fab.project import Project
from fab.stats.run_history import ChangeRecord, FlakyCommand, RunHistory, read_run_history
from fab.worktrees.history import map_trailer_commits
from supervisor.git import Git


@dataclass(frozen=True)
class GroupStats:
    """The figures of one group. The field names are JSON keys, and None means no data."""

    name: str
    changes: int
    landed: int
    first_pass_rate: float | None
    reworks: int
    reworks_per_landed: float | None
    duration_s_per_landed: float | None
    cost_usd_per_landed: float | None


@dataclass(frozen=True)
class LandedChange:
    """The figures of one landed change. The field names are JSON keys."""

    change: str
    name: str
    provider: str
    model: str
    size: str
    first_pass: bool
    reworks: int
    duration_s: float
    cost_usd: float | None


@dataclass(frozen=True)
class ProjectStats:
    """What `fab stats` shows. The field names are JSON keys."""

    total: GroupStats
    by_provider: list[GroupStats]
    by_model: list[GroupStats]
    by_size: list[GroupStats]
    landed_changes: list[LandedChange]
    flaky_commands: list[FlakyCommand]

    def to_json(self) -> dict[str, Any]:
        """Return the object that `fab stats --json` prints."""
        return asdict(self)


def read_stats(project: Project, since_s: float = 0.0) -> ProjectStats:
    """Return the statistics of the changes that have run since the epoch time `since_s`. Blocks."""
    history = read_run_history(project, since_s)
    if unlanded := [each for each in history.records.values() if not each.has_landed]:
        # A merge by the user emits no event.
        landed_commits = map_trailer_commits(Git(project.checkout.root), "HEAD")
        for record in unlanded:
            record.has_landed = record.change in landed_commits
    return compute_stats(history)


def compute_stats(history: RunHistory) -> ProjectStats:
    """Return the statistics of the changes of `history` whose first version has a verdict."""
    records = [each for each in history.records.values() if each.provider and each.has_verdict]

    def group_records(get_name: Callable[[ChangeRecord], str]) -> list[GroupStats]:
        groups = defaultdict(list)
        for record in records:
            groups[get_name(record)].append(record)
        return [_compute_group(name, groups[name]) for name in sorted(groups)]

    return ProjectStats(
        _compute_group("all", records),
        group_records(lambda each: each.provider),
        group_records(lambda each: f"{each.provider} {each.model}".strip()),
        group_records(lambda each: each.size),
        [_describe_change(each) for each in records if each.has_landed],
        sorted(history.flaky_commands.values(), key=lambda each: -each.count),
    )


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None


def _compute_group(name: str, records: Sequence[ChangeRecord]) -> GroupStats:
    landed = [each for each in records if each.has_landed]
    return GroupStats(
        name,
        len(records),
        len(landed),
        compute_mean(not each.has_failed for each in records),
        sum(each.rework_count for each in records),
        compute_mean(each.rework_count for each in landed),
        compute_mean(each.duration_s for each in landed),
        compute_mean(each.cost_usd for each in landed),
    )


def _describe_change(record: ChangeRecord) -> LandedChange:
    return LandedChange(
        record.change,
        record.name,
        record.provider,
        record.model,
        record.size,
        not record.has_failed,
        record.rework_count,
        round(record.duration_s, 3),
        record.cost_usd and round(record.cost_usd, 6),
    )
