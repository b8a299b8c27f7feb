"""The order in which changes start, after their dependencies. No I/O."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from graphlib import CycleError

from fab.change.planning import Planning
from supervisor.scheduler import DependencyMap, rank_by_priority, sort_by_critical_path


def rank_changes(
    dependencies: DependencyMap, priorities: Mapping[str, int], plannings: Mapping[str, Planning]
) -> dict[str, int]:
    """Rank by priority, then horizon, then value for cost. A higher rank starts first.

    A dependency inherits the rank of a change that waits for it.
    """
    keys = {key: (priorities.get(key, 0), *plannings[key].rank) for key in dependencies}
    ordinals = {value: index for index, value in enumerate(sorted(set(keys.values())))}
    ranks = {key: ordinals[value] for key, value in keys.items()} if len(ordinals) > 1 else {}
    return rank_by_priority(dependencies, ranks)


def order_changes(
    dependencies: DependencyMap,
    ranks: Mapping[str, int],
    *,
    started: Collection[str],
    needing_intake: Collection[str],
) -> list[str]:
    """Return the waiting changes, which are the keys of `dependencies`, in the order to start them.

    Within a rank, intakes precede applies, because dependencies are unknown until they are written.
    The exception is the first change of the longest chain that is known so far.
    """
    keys = list(dependencies)
    # An edit during the run can make a cycle, whose changes stop when nothing else is left.
    with suppress(CycleError):
        keys = sort_by_critical_path(dependencies)
    chain_head = [key for key in keys[:1] if any(key in each for each in dependencies.values())]
    return sorted(
        keys,
        key=lambda key: (
            -ranks[key],
            key not in started,
            key not in chain_head,
            key not in needing_intake,
        ),
    )
