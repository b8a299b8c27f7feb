"""Edits of the autopilot queue by its subcommands. A live run watches the state file for them."""

import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fab.autopilot.queue_plan import (
    iterate_known_projects,
    locate_changes,
    read_declared_dependencies,
)
from fab.change.resolve import NoSuchChangeError, resolve_change
from fab.config.cascade import read_config
from fab.operator.records import AutopilotQueue, AutopilotRun, MergeMode
from fab.operator.state import OperatorState, edit_state, get_lock_path, read_state
from fab.project import Project, find_project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files

_MODE_KEY = ("autopilot", "merge_mode")
# A subcommand that only tests for a live run also holds the lock briefly.
_RUN_LOCK_TIMEOUT_S = 0.05


def resolve_merge_mode(flag: str | None, warn: Callable[[str], None]) -> tuple[MergeMode, str]:
    """Return the merge mode and its source: `flag`, `config` or `default`.

    `flag` is the value of `--mode`. An invalid mode is an error, and never falls back to another.
    An unreadable project configuration is reported through `warn` and ignored.
    """
    if flag is not None:
        if flag not in list(MergeMode):
            raise FabError(f'unknown --mode "{flag}" (valid: {", ".join(MergeMode)})')
        return MergeMode(flag), "flag"
    try:
        config = read_config(find_project())
    except BadFileError as error:
        warn(f"{error} (the file is ignored)")
        config = read_config(None)
    source = "default" if config.find_defining_layers(_MODE_KEY)[0].tier == "default" else "config"
    return MergeMode(config.get_by_path(*_MODE_KEY)), source


def start_queue(refs: Sequence[str], mode: MergeMode, warn: Callable[[str], None]) -> None:
    """Store a new queue of the changes that `refs` name. Raises `FabError` if one is active."""
    if not refs:
        raise FabError("--queue must name at least one change ID")
    with edit_state() as state:
        if (active_queue := state.autopilot) and active_queue.state:
            raise FabError(
                f"an autopilot queue is already {active_queue.state}, at {active_queue.current}; "
                "wait for it to finish, or stop it with `fab operator autopilot stop`"
            )
        state.autopilot_run = None
        if duplicates := [ref for index, ref in enumerate(refs) if ref in refs[:index]]:
            raise FabError(f"the queue names {duplicates[0]} twice; remove one entry")
        if next(iterate_known_projects(state), None):
            refs = list(
                read_declared_dependencies(list(locate_changes(state, refs, refs).values()))
            )
        else:
            warn("no project was found, so the ids are checked only when the queue is run")
        state.autopilot = AutopilotQueue(tuple(refs), refs[0], (), "running", mode.value)


def set_queue_state(queue_state: str) -> bool:
    """Set the queue to `running` or `paused`. Return True if it had a run that has exited."""
    with edit_state() as state:
        state.autopilot = require_active_queue(state)._replace(state=queue_state)
        if run := state.autopilot_run:
            state.autopilot_run = run._replace(is_halted=False)
    return bool(run) and not _is_queue_running(state.path)


def advance_queue(*, skip: bool) -> None:
    """Remove the current entry as completed, or with `skip` as skipped, and kill its workers."""
    with edit_state() as state:
        queue = require_active_queue(state)
        state.autopilot = queue.remove_entry(queue.current, completed=not skip)
    _terminate_orphaned_workers(state.path, state.autopilot_run, [queue.current or ""])


def stop_queue() -> None:
    """Delete the queue, and kill the workers of its remaining entries."""
    with edit_state() as state:
        queue, run = state.autopilot or require_active_queue(state), state.autopilot_run
        state.autopilot = state.autopilot_run = None
    _terminate_orphaned_workers(state.path, run, queue.remaining)


def require_active_queue(state: OperatorState) -> AutopilotQueue:
    """Return the running or paused queue of `state`, or raise `FabError`."""
    if state.autopilot and state.autopilot.state:
        return state.autopilot
    hint = ""
    for path in sorted(set(state.path.parent.glob("*.yaml")) - {state.path}):
        with suppress(FabError, OSError):
            if (other_queue := read_state(path).autopilot) and other_queue.state:
                hint = f" on this tmux server; {path} has one, so use a terminal of that server"
    raise FabError(f"no autopilot queue is active{hint}")


@asynccontextmanager
async def lock_queue_run(state_path: Path) -> AsyncIterator[None]:
    """Hold the lock that lets only one process run or merge the queue in `state_path`."""
    from supervisor.system.watcher import acquire_lock

    try:
        lock_fd = await acquire_lock(get_lock_path(state_path, "run"), _RUN_LOCK_TIMEOUT_S)
    except FabError:
        raise FabError(
            "this queue is being run or merged already; `fab top` shows its progress"
        ) from None
    try:
        yield
    finally:
        os.close(lock_fd)


async def terminate_queue_workers(run: AutopilotRun, entries: Collection[str]) -> None:
    """Kill the workers of `entries`, except those of a change that a live `fab run` owns."""
    import anyio

    from supervisor.dispatch import kill_change_workers

    worktrees = await anyio.to_thread.run_sync(_find_unowned_worktrees, run, entries)
    async with anyio.create_task_group() as tasks:
        for root, change_id in worktrees:
            tasks.start_soon(kill_change_workers, root, change_id)


def _find_unowned_worktrees(run: AutopilotRun, entries: Collection[str]) -> list[tuple[Path, str]]:
    """Return the worktree root and change id of each of `entries` that no live run owns."""
    from fab.run_state.store import read_run_state

    worktrees = []
    for entry in filter(run.repos.get, entries):
        with suppress(NoSuchChangeError):
            change = resolve_change(Project(Path(run.repos[entry])), entry)
            worktree = change.project.find_worktree(change.name)
            if worktree and not read_run_state(change.project, change.id).has_live_owner:
                worktrees.append((worktree.root, change.id))
    return worktrees


def _is_queue_running(state_path: Path) -> bool:
    try:
        with files.lock_file(get_lock_path(state_path, "run"), _RUN_LOCK_TIMEOUT_S):
            return False
    except FabError:
        return True


def _terminate_orphaned_workers(
    path: Path, run: AutopilotRun | None, entries: Collection[str]
) -> None:
    """Kill the workers of `entries` if no process is running the queue.

    A live run terminates them itself, and would restart any that another process killed.
    """
    if run and entries and not _is_queue_running(path):
        import anyio

        anyio.run(terminate_queue_workers, run, entries)
