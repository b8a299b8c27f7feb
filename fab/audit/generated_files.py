"""Finding generated files that differ from what their generator writes now."""

from collections.abc import Iterator

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import Inventory
from fab.config.docs_roots import read_roots
from fab.formats import get_formats
from fab.memory.generate import compute_updates
from fab.memory.history import ChangeRegistry
from fab.memory.tree import read_memory_tree
from fab.workspace.skills import has_outdated_skills, select_kit_dir


def find_generated_drift(inventory: Inventory) -> Iterator[Finding]:
    """Yield the outdated skills, indexes and logs. Hand-written indexes are not checked."""
    project = inventory.project
    if get_formats(project).is_unknown:
        return  # Only the pinned release knows its formats.
    if has_outdated_skills(project.root, select_kit_dir(project)):
        message = "a deployed skill is missing or differs from the kit's"
        yield Finding(FindingKind.GENERATED_DRIFT, "", message, "`fab sync`")
    registry = ChangeRegistry(project)
    for root in read_roots(project):
        if not (project.root / root.path).is_dir():
            continue
        for update in compute_updates(project, read_memory_tree(project, root), registry):
            if not update.is_adoption:
                message = f"{update.path} differs from what its sources generate"
                remedy = (
                    "`fab docs-index --check` shows the text that regenerating it would lose"
                    if update.losses
                    else "`fab docs-index`, then commit the result"
                )
                yield Finding(FindingKind.GENERATED_DRIFT, "", message, remedy)
