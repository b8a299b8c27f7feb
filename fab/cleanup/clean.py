"""Lists or removes everything that landed changes have left, and archives them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from fab.change.archivable import is_archivable
from fab.change.archive import archive_changes
from fab.change.resolve import Change, list_archived_changes, list_changes
from fab.change.status import read_status
from fab.cleanup.items import CleanupItem, ItemKind
from fab.cleanup.landed_change import LandedChange
from fab.cleanup.landings import Landing, LandingIndex
from fab.cleanup.shared_files import list_shared_items, remove_shared_items
from fab.project import Project
from fab.run_state.store import read_own_run_state
from supervisor.dispatch_paths import get_dispatch_root
from supervisor.errors import FabError, describe_error


def clean_project(
    project: Project, selected: Collection[Change] = (), *, remove: bool = False
) -> list[CleanupItem]:
    """Return the items of the landed changes, and if `remove` is set, remove those not kept.

    With `selected`, only those changes are examined, and no shared files. Blocks.
    """
    active = [change for change in list_changes(project) if change.status_path.exists()]
    archived = list_archived_changes(project)
    index = LandingIndex(project, [*active, *archived])
    active_ids = {change.id for change in active}
    changes = active + [
        change for change in archived if change.id not in active_ids and _has_items(change, index)
    ]
    items: list[CleanupItem] = []
    landings: dict[Change, Landing] = {}
    for change in changes:
        run_state = read_own_run_state(change)
        if run_state.has_live_owner:
            reason = "a live run has it" if run_state.merge_commit or change in selected else ""
        elif landing := index.find_landing(change, run_state):
            landings[change], reason = landing, ""
        else:
            reason = "it has not landed" if run_state.merge_commit or change in selected else ""
        if reason and (not selected or change in selected):
            items.append(CleanupItem(ItemKind.CHANGE, change.name, change.id, reason))
    unlanded = [change for change in active if change not in landings]
    base_branches = set(_iterate_base_branches(unlanded)) if landings else set()
    final_commits = [landing.final_commit for landing in landings.values()]
    archivable = []
    for change, landing in landings.items():
        if selected and change not in selected:
            continue
        try:
            landed = LandedChange(change, landing, index)
            own_items = landed.list_items(final_commits, base_branches)
            saved_items = list(landed.remove_items(own_items)) if remove else []
            items += [*own_items, *saved_items]
            if not change.archive_directory:
                if not is_archivable(change):
                    raise FabError("the checkout lacks its commit; update it, and clean again")
                archivable.append(change)
        except (FabError, OSError) as error:
            items.append(
                CleanupItem(ItemKind.CHANGE, change.name, change.id, describe_error(error))
            )
    items += _archive_changes(archivable, remove=remove)
    if not selected:
        shared_items = list(list_shared_items(project, index, [change.id for change in unlanded]))
        remove_shared_items(index, shared_items if remove else ())
        items += shared_items
    return items


def _has_items(change: Change, index: LandingIndex) -> bool:
    refs = (f"refs/heads/{change.name}", f"refs/fab/changes/{change.name}/base")
    logs = get_dispatch_root(change.project.root) / change.id
    return bool(change.id) and (any(ref in index.refs for ref in refs) or logs.is_dir())


def _iterate_base_branches(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        with suppress(FabError):
            yield read_status(change).base_branch


def _archive_changes(changes: Sequence[Change], *, remove: bool) -> list[CleanupItem]:
    results = archive_changes(changes) if remove else ()
    errors = {result.change: describe_error(result.error) for result in results if result.error}
    return [
        CleanupItem(ItemKind.CHANGE, each.name, each.id, errors.get(each, "")) for each in changes
    ]
