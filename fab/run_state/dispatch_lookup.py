"""Finding dispatches, in whichever tree a change is being worked on."""

import re

from fab.change.resolve import Change, resolve_change
from fab.project import Project
from fab.stage import parse_stage
from supervisor.dispatch_paths import Dispatch, list_dispatches


def resolve_current_instance(project: Project, ref: str | None) -> Change:
    """Return the instance of the change `ref` in which its work continues."""
    change = resolve_change(project, ref)
    if not project.find_worktree(change.name):
        return change
    from fab.change.instance_lookup import get_current_instance

    return get_current_instance(change)


def get_dispatch(change: Change, stage: str) -> Dispatch:
    """Return the dispatch of `stage` in the tree of `change`."""
    return Dispatch(change.project.root, change.id, str(stage))


def find_dispatch(project: Project, ref: str, stage: str) -> Dispatch:
    """Return the dispatch of `stage` in the current instance, or in another that has a record."""
    change = resolve_current_instance(project, ref)
    is_additional_worker = re.fullmatch(r"review-\d+|advise", stage)
    current = get_dispatch(change, stage if is_additional_worker else parse_stage(stage))
    trees = filter(None, (project, project.find_worktree(change.name)))
    others = (Dispatch(tree.root, change.id, stage) for tree in trees)
    return next((each for each in (current, *others) if each.record_path.exists()), current)


def list_own_trees(project: Project) -> list[Project]:
    """Return `project` and, if it is a checkout, the worktrees that fab made for it."""
    return [project, *(project.list_worktrees().values() if project == project.checkout else ())]


def list_all_dispatches(project: Project) -> list[Dispatch]:
    """Return every dispatch in every worktree of the repository."""
    from supervisor.git import Git

    roots = [tree.root for tree in list_own_trees(project.checkout)]
    roots += (root / project.prefix for root in Git(project.root).list_worktrees())
    return [dispatch for root in dict.fromkeys(roots) for dispatch in list_dispatches(root)]
