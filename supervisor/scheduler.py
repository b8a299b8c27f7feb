"""The order in which jobs start. A job is an opaque name. No I/O."""

from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

type DependencyMap = Mapping[str, Collection[str]]


def sort_by_critical_path(dependencies: DependencyMap) -> list[str]:
    """Return the jobs, those with the longest chain of dependents first. Raises CycleError."""
    height = dict.fromkeys(dependencies, 0)
    for job in reversed(list(TopologicalSorter(dependencies).static_order())):
        for dependency in dependencies.get(job, ()):
            if dependency in height:
                height[dependency] = max(height[dependency], height[job] + 1)
    return sorted(dependencies, key=lambda job: -height[job])


def rank_by_priority(dependencies: DependencyMap, priorities: Mapping[str, int]) -> dict[str, int]:
    """Return each job's priority, raised to that of any job that depends on it."""
    ranks = {job: priorities.get(job, 0) for job in dependencies}
    for job in reversed(list(TopologicalSorter(dependencies).static_order()) if priorities else []):
        for dependency in ranks.keys() & dependencies.get(job, ()):
            ranks[dependency] = max(ranks[dependency], ranks[job])
    return ranks
