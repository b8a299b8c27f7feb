"""Discarding what runs have done for a change, so that it stands as it did before the first."""

import shutil

from anyio import to_thread

from fab.change.resolve import STATE_FILES, Change
from fab.config.cascade import load_config
from fab.execution.worktree_commands import finish_interrupted_command
from fab.execution.worktree_lifecycle import run_teardown
from fab.pipeline.candidates import list_candidate_keys
from fab.run_state.messages import get_messages_dir
from fab.run_state.model import RunState
from fab.run_state.store import RunStateStore, get_run_state_path
from fab.worktrees import objects
from fab.worktrees.adoption import adopt_branch, migrate_worktree
from fab.worktrees.branch import INTAKE_CHECKPOINT
from fab.worktrees.change_sync import list_uncommitted, remove_exclusions
from fab.worktrees.command_outputs import record_copies
from fab.worktrees.managed import Worktree
from fab.worktrees.saved_work import SavedWork, save_commit, save_work
from fab.worktrees.uncommitted_files import restore_uncommitted_files
from supervisor import dispatch as supervise
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.system.watcher import EventWatcher


async def discard_change(change: Change) -> list[str]:
    """Terminate the workers of `change`, and delete its worktrees, branches and run state.

    Returns one sentence for each place in which their work has been saved, and any warnings.
    """
    project, config = change.project, load_config(change.project)
    store = await to_thread.run_sync(RunStateStore, project, change.id, change.name)
    saved: list[SavedWork] = []
    warnings: list[str] = []
    try:
        tree, run_state = Worktree(project, change.name), store.state
        keys = list_candidate_keys(change.id, run_state.candidate_count)
        names = (change.name + key.removeprefix(change.id) for key in keys)
        if await to_thread.run_sync(_is_users_branch, tree, run_state):
            raise FabError(f"fab did not make the branch {change.name}, so it is yours to delete")
        for each in (*(Worktree(project, name, change.name) for name in names), tree):
            each.follow_move()
            if each.exists:
                await supervise.kill_change_workers(each.project.root, change.id)
                with EventWatcher() as watcher:
                    warnings += [await run_teardown(config, watcher, each, change.id)]
            start = run_state.branch_point if each is tree else None
            saved.append(await to_thread.run_sync(_delete_worktree, change, each, start))
    finally:
        store.release_claim()
    shutil.rmtree(get_messages_dir(project, change.id), ignore_errors=True)
    for key in (*keys, change.id):
        get_run_state_path(project, key).unlink(missing_ok=True)
    return [*(line for each in saved for line in each.describe()), *filter(None, warnings)]


def _is_users_branch(tree: Worktree, run_state: RunState) -> bool:
    branch = tree.branch
    return bool(branch.get_tip()) and not (
        run_state.branch_point or branch.get_checkpoint(INTAKE_CHECKPOINT)
    )


def _delete_worktree(change: Change, tree: Worktree, start: str | None) -> SavedWork:
    branch, tip, saved = tree.branch, tree.branch.get_tip(), SavedWork()
    if tip is None and not tree.exists:
        return saved
    if tree.exists and tree.is_nested:
        migrate_worktree(tree)
    if tip and not branch.base:
        adopt_branch(tree, change, "HEAD", start, "")
    if tree.exists:
        record_copies(tree, load_config(change.project).get("run.copy") or ())
        finish_interrupted_command(tree, change.id)
        restore_uncommitted_files(tree)
        saved = save_work(tree, branch.base or "HEAD")
    if tip and tip != branch.base and not saved.ref:
        paths = objects.list_changed_paths(tree.repository, branch.base, tip)
        saved = saved._replace(ref=save_commit(tree, tip), paths=tuple(paths))
    if tree.name == change.name:
        _restore_state_files(change, tree)
    tree.remove()
    if holder := next(
        (p for p, b in tree.repository.list_worktrees().items() if b == tree.name), None
    ):
        raise FabError(
            f"{tree.name} is checked out in {holder}; switch that tree to another branch"
        )
    branch.release("")
    return saved


def _restore_state_files(change: Change, tree: Worktree) -> None:
    """Give back the uncommitted edits of the status and history, which moved to the branch."""
    remove_exclusions(change)
    git, original = tree.repository, tree.branch.get_checkpoint(INTAKE_CHECKPOINT)
    uncommitted = list_uncommitted(change) if original else STATE_FILES
    for name in (name for name in STATE_FILES if name not in uncommitted):
        path = tree.change_directory + name
        at_start, text = (objects.read_file(git, each, path) for each in (f"{original}^", original))
        if (
            text
            and at_start == objects.read_file(git, "HEAD", path)
            and at_start not in (None, text)
        ):
            files.write_atomic(change.dir / name, text)
