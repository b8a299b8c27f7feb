"""Estimating the time and cost of a run from the changes that ran before. No I/O."""

from collections.abc import Mapping, Sequence
from functools import cache
from graphlib import TopologicalSorter
from typing import NamedTuple

from fab.stats.run_history import ChangeRecord
from fab.stats.summary import compute_mean

_MAX_SAMPLE_SIZE = 100


class PlannedWork(NamedTuple):
    """The `stages` that a change has left, and the ids that it waits for."""

    size: str
    stages: Sequence[str]
    dependencies: Sequence[str] = ()


class RunEstimate(NamedTuple):
    """`samples` is the number of past changes used. `cost_usd` is None if none had a cost."""

    duration_s: float
    cost_usd: float | None
    samples: int


def estimate_run(
    records: Sequence[ChangeRecord],
    plan: Mapping[str, PlannedWork],
    job_count: int,
    author: tuple[str, str] = ("", ""),
) -> RunEstimate | None:
    """Estimate `plan`, by change id, with apply's provider and model `author`.

    Returns None if none of `records` has finished a stage that `plan` has.
    """
    sampled_ids: set[str] = set()

    @cache
    def estimate_stage(size: str, stage: str) -> tuple[float, float | None]:
        sample = [each for each in records if stage in each.finished_stages]
        sample = [each for each in sample if each.provider == author[0]] or sample
        sample = [each for each in sample if each.model == author[1]] or sample
        sample = ([each for each in sample if each.size == size] or sample)[-_MAX_SAMPLE_SIZE:]
        sampled_ids.update(each.change for each in sample)
        return (
            compute_mean(each.durations_s.get(stage, 0.0) for each in sample) or 0.0,
            compute_mean(each.costs_usd.get(stage) for each in sample),
        )

    total_s, costs_usd = 0.0, []
    end_times_s: dict[str, float] = {}
    graph = {key: work.dependencies for key, work in plan.items()}
    for key in (each for each in TopologicalSorter(graph).static_order() if each in plan):
        estimates = [estimate_stage(plan[key].size, stage) for stage in plan[key].stages]
        duration_s = sum(each for each, _ in estimates)
        costs_usd += [each for _, each in estimates if each is not None]
        total_s += duration_s
        start_s = max((end_times_s.get(each, 0.0) for each in graph[key]), default=0.0)
        end_times_s[key] = start_s + duration_s
    if not sampled_ids:
        return None
    duration_s = round(max(total_s / job_count, *end_times_s.values()), 1)
    return RunEstimate(
        duration_s, round(sum(costs_usd), 4) if costs_usd else None, len(sampled_ids)
    )
