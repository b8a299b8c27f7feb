"""The changes that `fab batch archive` may archive: those that have finished hydrate."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from fab.change.resolve import (
    Change,
    list_archived_changes,
    list_changes,
    resolve_including_archived,
)
from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.project import Project
from fab.stage import Stage
from supervisor.errors import FabError


def select_changes(
    project: Project, refs: Sequence[str] | None, on_skip: Callable[[str], None]
) -> list[Change]:
    """Return the archivable or archived changes in `refs`; with no `refs`, every archivable one.

    `on_skip` receives the reason for each change that is unresolved, unreadable, or named in
    `refs` but not archivable.
    """
    if not refs:
        return list_archivable_changes(project, on_skip)
    # `resolve_including_archived` lists every change, so only partial references use it.
    exact_matches: dict[str, list[Change]] = {}
    for listed in (list_archived_changes(project), list_changes(project)):
        matches = defaultdict(list)
        for change in listed:
            matches[change.name].append(change)
            matches[change.id].append(change)
        exact_matches |= matches
    changes = []
    for ref in refs:
        try:
            is_exact = ref and len(exact_matches.get(ref, ())) == 1
            change = exact_matches[ref][0] if is_exact else resolve_including_archived(project, ref)
            if change.archive_directory or is_archivable(change):
                changes.append(change)
            else:
                on_skip(f"'{change.name}' not ready for archive (hydrate not done or skipped)")
        except FabError as error:
            on_skip(f"could not resolve '{ref}' ({error})")
    return list(dict.fromkeys(changes))


def is_archivable(change: Change) -> bool:
    """Return whether the hydrate stage of `change` is done or skipped."""
    return read_status(change).progress[Stage.HYDRATE] in FINISHED_STATES


def list_archivable_changes(project: Project, on_skip: Callable[[str], None]) -> list[Change]:
    """Return the archivable changes. `on_skip` receives the error of each unreadable one."""
    changes = []
    for change in list_changes(project):
        try:
            if change.status_path.exists() and is_archivable(change):
                changes.append(change)
        except FabError as error:
            on_skip(str(error))
    return changes
