"""The user's commands that prepare a worktree, and that release what it has acquired."""

from anyio import to_thread

from fab.config.cascade import Config
from fab.execution.isolation import build_environment
from fab.execution.user_commands import CommandFailure, run_command
from fab.run_state.model import StoppedError
from fab.worktrees.command_outputs import copy_ignored_files
from fab.worktrees.managed import Worktree
from supervisor.dispatch_paths import Dispatch
from supervisor.system.watcher import EventWatcher
from supervisor.text import truncate_line


async def run_setup(
    config: Config, watcher: EventWatcher, tree: Worktree, change_id: str
) -> CommandFailure | None:
    """Copy the `run.copy` files into `tree`, then run `run.setup`."""
    if patterns := config.get("run.copy"):
        await to_thread.run_sync(copy_ignored_files, tree, patterns)
    return await _run_configured_command(config, watcher, tree, change_id, "setup")


async def run_teardown(
    config: Config, watcher: EventWatcher, tree: Worktree, change_id: str
) -> str:
    """Run `run.teardown` in `tree`. Return a warning if it fails, which prevents nothing."""
    try:
        failure = await _run_configured_command(config, watcher, tree, change_id, "teardown")
    except StoppedError as error:
        return f"run.teardown failed: {error}"
    return (
        truncate_line(f"run.teardown failed: {failure}: {failure.output}", 400) if failure else ""
    )


async def _run_configured_command(
    config: Config, watcher: EventWatcher, tree: Worktree, change_id: str, name: str
) -> CommandFailure | None:
    if not ((command := config.get(f"run.{name}")) and tree.exists):
        return None
    dispatch = Dispatch(tree.project.root, change_id, name)
    timeout_s, environment = config.get("run.verify_timeout"), build_environment(tree)
    return await run_command(
        dispatch, command, watcher, timeout_s=timeout_s, environment=environment
    )
