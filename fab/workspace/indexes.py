"""Bringing the documentation indexes to the format of the pin, for `sync` and `upgrade-repo`."""

from collections.abc import Iterator
from contextlib import suppress

from fab.config.docs_roots import MEMORY_DIR, read_roots
from fab.memory.generate import FileUpdate, compute_updates
from fab.memory.history import ChangeRegistry
from fab.memory.tree import read_memory_tree
from fab.project import Project
from supervisor.errors import FabError

MEMORY_INDEX = f"{MEMORY_DIR}/index.md"


def convert_starter_index(project: Project) -> None:
    """Regenerate `MEMORY_INDEX`, which was just copied from the kit in the oldest format."""
    # `fab docs-index` reports an invalid root or page.
    with suppress(FabError):
        for update in _compute_all_updates(project):
            if update.path == MEMORY_INDEX:
                update.write_file(project)


def regenerate_indexes(project: Project) -> Iterator[str]:
    """Regenerate every index and log unless that would lose text, and yield output lines."""
    remedy = "run `fab docs-index --check`"
    try:
        updates = _compute_all_updates(project)
    except FabError as error:
        yield f"The indexes were not regenerated: {error}. Then {remedy}."
        return
    if any(update.losses for update in updates):
        yield f"The indexes were not regenerated, because that would lose text; {remedy}."
    elif updates:
        for update in updates:
            update.write_file(project)
        yield f"Regenerated {len(updates)} documentation indexes and logs"


def _compute_all_updates(project: Project) -> list[FileUpdate]:
    registry = ChangeRegistry(project)
    trees = (read_memory_tree(project, root) for root in read_roots(project))
    return [
        update
        for tree in trees
        for update in compute_updates(project, tree, registry, rebuild=False)
    ]
