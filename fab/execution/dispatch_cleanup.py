"""Select and delete the dispatch state of changes: their prompts, logs and results."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import anyio

from fab.change.bypasses import BypassKind, record_bypass
from fab.change.resolve import list_changes, resolve_change
from fab.project import Project
from fab.run_state.dispatch_lookup import list_own_trees
from supervisor.attempt_archive import list_running_stages, remove_dispatch_state
from supervisor.dispatch import kill_change_workers
from supervisor.dispatch_paths import list_dispatched_changes
from supervisor.errors import FabError


class StateDirectory(NamedTuple):
    """The dispatch state of one change in the tree at `root`."""

    root: Path
    change_id: str


class StateSelection(NamedTuple):
    """The directories to delete. `change_id` is None unless one change was named."""

    directories: list[StateDirectory]
    change_id: str | None


def select_dispatch_state(
    project: Project, ref: str | None, *, orphans_only: bool
) -> StateSelection:
    """Select the state of the change `ref`, or of every change, in `project` and its worktrees.

    `orphans_only` restricts the selection to changes that no longer exist.
    """
    directories = [
        StateDirectory(tree.root, change_id)
        for tree in list_own_trees(project)
        for change_id in list_dispatched_changes(tree.root)
    ]
    selected_id = None
    if ref is not None:
        # A deleted change cannot be resolved, but its id still names its state.
        has_state = any(directory.change_id == ref for directory in directories)
        selected_id = ref if has_state else resolve_change(project, ref).id
        directories = [each for each in directories if each.change_id == selected_id]
    if orphans_only:
        existing_ids = {change.id for change in list_changes(project)}
        directories = [each for each in directories if each.change_id not in existing_ids]
    return StateSelection(directories, selected_id)


def remove_selected_state(
    selection: StateSelection, *, force: bool, reason: str, on_removed: Callable[[str], None]
) -> None:
    """Delete each directory in `selection`, and call `on_removed` with its change id.

    A directory with a running worker is kept unless `force` is set, which kills the worker first
    and is recorded as a bypass with `reason`.
    After all directories have been tried, raise one FabError that lists those that were kept.
    """
    errors = []
    for root, change_id in selection.directories:
        try:
            if force:
                if stages := ", ".join(list_running_stages(root, change_id)):
                    detail = f"fab dispatch clean --force terminated the worker of {stages}"
                    record_bypass(Project(root), change_id, BypassKind.FORCE, detail, reason)
                anyio.run(kill_change_workers, root, change_id)
            remove_dispatch_state(root, change_id)
        except FabError as error:
            errors.append(str(error))
        else:
            on_removed(change_id)
    if errors:
        raise FabError("\n".join(errors))
