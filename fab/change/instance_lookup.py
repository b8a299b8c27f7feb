"""Choosing between the checkout's and the worktree's instance of a change.

`fab run` works on a change in a worktree. The checkout's instance stays unchanged until a merge or
the user advances it.
"""

from typing import TYPE_CHECKING

from fab.change.resolve import Change
from fab.change.stages import FINISHED_STATES, StageState
from fab.project import Project
from fab.stage import STAGES
from supervisor.errors import BadFileError, FabError
from supervisor.state_directory import find_state_directory

if TYPE_CHECKING:
    from fab.change.status import Status

# Files in a worktree's state directory that exist while fab writes the worktree's files.
CREATING_MARKER = "creating"
WRITE_JOURNAL = "writing.json"


def get_current_instance(change: Change) -> Change:
    """Return the worktree's instance of `change`, unless it is absent or behind `change`."""
    instance = _find_worktree_instance(change)
    if instance is None:
        return change
    try:
        worktree_status = _read_status(instance)
    except BadFileError:
        if _is_being_written(instance.project):
            return change
        raise
    try:
        checkout_status = _read_status(change)
    except BadFileError:
        return instance  # An interrupted merge causes this; the next merge repairs it.
    return (
        instance
        if get_progress_rank(worktree_status) >= get_progress_rank(checkout_status)
        else change
    )


def _is_being_written(worktree: Project) -> bool:
    state = find_state_directory(worktree.root)
    markers = [state / CREATING_MARKER, state / WRITE_JOURNAL] if state else []
    markers.append(worktree.root.with_name(f".writing-{worktree.root.name}"))
    return any(marker.exists() for marker in markers)


def reject_if_behind_worktree(change: Change, action: str) -> None:
    """Raise FabError, naming `action`, if the worktree has progress that `change` lacks."""
    instance = _find_worktree_instance(change)
    if instance and _is_ahead(_read_status(instance), _read_status(change)):
        raise FabError(
            f"cannot {action} {change.name}: it has newer progress in {instance.project.root}; "
            f"land it (`fab run {change.id} --land`), merge it (`git merge {change.name}`), "
            f"or discard it (`fab run --discard {change.id}`)"
        )


def _read_status(change: Change) -> Status:
    # Imported here so that resolving a change without a worktree does not load the YAML reader.
    from fab.change.status import read_status

    return read_status(change)


def _is_ahead(worktree: Status, checkout: Status) -> bool:
    """Compare progress and, on a tie, the fields that setters write to the worktree."""
    if get_progress_rank(worktree) != get_progress_rank(checkout):
        return get_progress_rank(worktree) > get_progress_rank(checkout)
    new_references = {*worktree.prs, *worktree.issues} - {*checkout.prs, *checkout.issues}
    return bool(new_references or (worktree.summary and not checkout.summary))


def _find_worktree_instance(change: Change) -> Change | None:
    worktree = None if change.archive_directory else change.project.find_worktree(change.name)
    if worktree is None or change.project != change.project.checkout:
        return None
    instance = Change(worktree, change.name)
    return instance if instance.status_path.exists() else None


def get_progress_rank(status: Status) -> tuple[int, int, int]:
    """Return a sort key that increases with every stage event.

    Each event activates a stage, finishes stages, or leaves the active state.
    """
    states = list(status.progress.values())
    return (
        sum(map(status.get_iteration_count, STAGES)),
        sum(state in FINISHED_STATES for state in states),
        -states.count(StageState.ACTIVE),
    )
