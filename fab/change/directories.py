"""Locking and checks shared by the operations that create or move a change directory."""

from collections.abc import Iterator
from contextlib import contextmanager

from fab.change.resolve import Change
from fab.project import Project
from supervisor.errors import FabError
from supervisor.state_directory import find_state_directory
from supervisor.storage import files


@contextmanager
def lock_change_directories(project: Project) -> Iterator[None]:
    """Lock the set of changes, their dependencies, the archive index and the backlog."""
    with files.lock_temporary_file(project.root / ".fab-changes.lock"):
        yield


def list_dispatch_trees(change: Change) -> list[Project]:
    """Return which of the change's project and worktree have dispatch records for it."""
    trees = dict.fromkeys(filter(None, (change.project, change.project.find_worktree(change.name))))
    directories = {t: (find_state_directory(t.root) or t.root) / ".fab-dispatch" for t in trees}
    return [tree for tree in trees if change.id and (directories[tree] / change.id).is_dir()]


def reject_if_worker_running(change: Change, action: str, remedy: str) -> None:
    """Raise FabError, naming `action` and `remedy`, if a worker of `change` is running."""
    for tree in list_dispatch_trees(change):
        from supervisor import attempt_archive

        if stages := attempt_archive.list_running_stages(tree.root, change.id):
            raise FabError(
                f"cannot {action} {change.name}: its {stages[0]} worker is still running; {remedy}"
            )
