"""Removing the worktree of a change that has been merged."""

import shutil
from contextlib import suppress

from anyio import from_thread

from fab.change.resolve import Change
from fab.execution.context import ChangeContext
from fab.execution.worktree_lifecycle import run_teardown
from fab.project import Project
from fab.worktrees.change_sync import remove_exclusions
from fab.worktrees.commits import list_work_changes
from fab.worktrees.ignored_change import copy_ignored_change
from fab.worktrees.managed import Worktree
from fab.worktrees.saved_work import save_work
from supervisor import attempt_archive
from supervisor.dispatch_paths import get_dispatch_root
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.system import processes
from supervisor.text import truncate_line


def remove_merged_worktree(
    context: ChangeContext, tree: Worktree, merged: str, branch_tip: str
) -> None:
    """Remove `tree`, whose commit `merged` has landed, and move its branch to `branch_tip`.

    A worktree with later edits or a running process is kept. Call this in a worker thread.
    """
    remove_exclusions(Change(tree.checkout, context.change.name))
    if not tree.exists:
        return
    if reason := find_unlanded_work(tree, merged) or _tear_down(context, tree):
        context.emit_event("warning", f"{tree.project.root} was kept: {reason}")
        return
    copy_ignored_change(tree, merged, context.state.synced_digests)
    report_saved_work(context, tree, merged)
    move_dispatches(tree.project, tree.checkout, context.change.id)
    tree.branch.release(branch_tip)
    tree.remove()


def report_saved_work(context: ChangeContext, tree: Worktree, kept_commit: str) -> None:
    """Save what `tree` has beyond `kept_commit`, and emit a warning that says where it is."""
    saved = save_work(tree, kept_commit)
    for message in saved.describe():
        paths = [*saved.paths, *saved.moved_paths][:100]
        context.emit_event("warning", message, paths=paths, ref=saved.ref or None)


def find_unlanded_work(tree: Worktree, merged: str) -> str | None:
    """Describe the work that `tree` has beyond the commit `merged`, or return None."""
    if paths := list_work_changes(tree, merged, tree.capture()):
        return f"it has edits that did not land ({truncate_line(', '.join(paths), 120)})"
    if tree.branch.has_moved():
        return "it has commits that did not land"
    return None


def _tear_down(context: ChangeContext, tree: Worktree) -> str | None:
    """Run `run.teardown`, and return the reason to keep `tree` if a process is still in it."""
    run = context.run
    if warning := from_thread.run(run_teardown, run.config, run.watcher, tree, context.change.id):
        context.emit_event("warning", warning)
    if pids := processes.find_processes_in_directory(tree.top_level):
        return f"process {pids[0]} is working in it"
    return None


def move_dispatches(source: Project, target: Project, change_id: str) -> None:
    """Keep the prompts, logs and results of `source`, which is about to be removed, in `target`."""
    old, new = (get_dispatch_root(project.root) / change_id for project in (source, target))
    if old.is_dir():
        files.create_private_directory(new.parent)
        with suppress(FabError):
            attempt_archive.remove_dispatch_state(target.root, change_id)
            shutil.move(old, new)
