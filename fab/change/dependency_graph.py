"""The cycle check on the dependencies between changes, shared by the planner and the autopilot."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from supervisor.errors import FabError


def check_acyclic(dependencies: Mapping[str, Iterable[str]]) -> None:
    """Raise `FabError` if `dependencies`, the ids that each change id depends on, has a cycle."""
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise FabError(
            f"these changes depend on each other in a cycle ({cycle}); "
            "remove one dependency with `fab change depend CHANGE --remove ID`"
        ) from None
