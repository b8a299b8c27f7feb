"""`depends_on`: the ids of the changes that must complete before a change starts."""

from collections import deque
from collections.abc import Sequence

from fab.change.directories import lock_change_directories
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change, list_changes, resolve_including_archived
from fab.change.status import read_status
from fab.change.status_transaction import edit_status
from supervisor.errors import FabError


def add_dependencies(change: Change, refs: Sequence[str]) -> tuple[str, ...]:
    """Add all of `refs` as dependencies, or none on error. Return the resulting ids."""
    with lock_change_directories(change.project):
        ids = [resolve_including_archived(change.project, ref).id for ref in refs]
        if change.id in ids:
            raise FabError(f"{change.id} cannot depend on itself")
        if cycle := _find_cycle(change, ids):
            raise FabError(
                f"that would make a cycle ({' → '.join(cycle)}); "
                "remove one dependency with `fab change depend CHANGE --remove ID`"
            )
        with edit_status(get_current_instance(change)) as transaction:
            transaction.fields["depends_on"] = list(
                dict.fromkeys([*transaction.original.depends_on, *ids])
            )
    return transaction.status.depends_on


def remove_dependencies(change: Change, refs: Sequence[str]) -> tuple[str, ...]:
    """Remove the dependencies `refs`, or all if it is empty. Return the remaining ids.

    A listed id is not resolved, so a dependency on a deleted change can be removed.
    """
    with edit_status(get_current_instance(change)) as transaction:
        current_ids = transaction.original.depends_on
        ids = [
            ref if ref in current_ids else resolve_including_archived(change.project, ref).id
            for ref in refs
        ]
        if current_ids:
            transaction.fields["depends_on"] = [
                dependency_id
                for dependency_id in current_ids
                if dependency_id not in (ids or current_ids)
            ]
    return transaction.status.depends_on


def _find_cycle(change: Change, ids: Sequence[str]) -> list[str]:
    """Return the shortest cycle from `change` through one of `ids`, or an empty list."""
    active = {other.id: other for other in list_changes(change.project)}
    chains = deque([change.id, dependency_id] for dependency_id in ids)
    while chains:
        chain = chains.popleft()
        if chain[-1] == change.id:
            return chain
        if other := active.pop(chain[-1], None):
            chains.extend(
                [*chain, dependency_id]
                for dependency_id in read_status(get_current_instance(other)).depends_on
            )
    return []
