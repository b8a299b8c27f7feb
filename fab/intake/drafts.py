"""Changes that `fab batch new` has drafted, each in the worktree of its backlog entry."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

from fab.change.backlog import read_backlog
from fab.change.directories import lock_change_directories
from fab.change.resolve import Change, list_archived_changes, list_changes
from fab.change.score import read_intake_score
from fab.change.stages import StageState
from fab.change.status import read_status
from fab.project import Project
from fab.stage import Stage
from supervisor.errors import FabError
from supervisor.git import Git


def list_drafts(checkout: Project) -> list[Change]:
    """Return the drafts that have a finished intake, no plan, and no counterpart in `checkout`."""
    drafts = list(_list_worktree_changes(checkout))
    known = (*list_changes(checkout), *list_archived_changes(checkout)) if drafts else ()
    known_ids = {change.id for change in known}
    return [draft for draft in drafts if draft.id not in known_ids and _is_complete(draft)]


def import_draft(checkout: Project, draft: Change) -> None:
    """Copy `draft` into `checkout` in one rename. Its worktree keeps its files and commits."""
    git, staged = Git(checkout.root), Change(checkout, ".fab-tmp-new")
    with lock_change_directories(checkout):
        if (target := Change(checkout, draft.name)).dir.exists():
            return
        # A run needs the branch name for the worktree that it creates.
        if git.resolve_commit(f"refs/heads/{draft.name}"):
            git("branch", "-m", draft.name, f"draft-{draft.name}")
        shutil.rmtree(staged.dir, ignore_errors=True)
        shutil.copytree(draft.dir, staged.dir, ignore=shutil.ignore_patterns(draft.lock_path.name))
        staged.dir.rename(target.dir)


def _list_worktree_changes(checkout: Project) -> Iterator[Change]:
    for item_id in {item.id for item in read_backlog(checkout) if not item.is_done}:
        entry = checkout.worktree_registry / item_id
        with suppress(OSError):
            top_level = (entry / (entry / "gitdir").read_text().strip()).resolve().parent
            changes = list_changes(Project(top_level / checkout.prefix))
            yield from (change for change in changes if change.id == item_id)


def _is_complete(draft: Change) -> bool:
    with suppress(FabError):
        is_passing = read_intake_score(draft).is_passing
        is_advanced = read_status(draft).progress[Stage.INTAKE] is not StageState.ACTIVE
        return (is_passing or is_advanced) and not draft.plan_path.exists()
    return False
