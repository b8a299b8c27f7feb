"""Running set-up and verification in a worktree, with their outputs kept out of its snapshots."""

import math
from collections.abc import Mapping, Sequence

from anyio import to_thread

from fab.execution.context import ChangeContext
from fab.execution.isolation import build_environment, check_worktree_links
from fab.execution.user_commands import CommandFailure, run_verification
from fab.execution.verification_lock import lock_verification
from fab.execution.worktree_lifecycle import run_setup
from fab.run_state.transitions import HiddenSourcesFound
from fab.worktrees.artifacts import is_source
from fab.worktrees.command_outputs import (
    CommandEffects,
    begin_command,
    finish_command,
    is_setup_intact,
    record_as_outputs,
)
from fab.worktrees.managed import Worktree
from fab.worktrees.saved_work import format_recovery
from supervisor.dispatch_paths import Dispatch
from supervisor.text import truncate_line

_MAX_NAMED_FILES = 50


async def set_up_worktree(context: ChangeContext, tree: Worktree) -> CommandFailure | None:
    """Call `run_setup`, and record what it writes."""
    has_command = bool(context.run.config.get("run.setup"))

    def begin_setup() -> None:
        if has_command:
            begin_command(tree, tree.capture(), is_setup=True)

    def finish_setup(failure: CommandFailure | None) -> None:
        finish_command(tree)
        outputs = tree.snapshots.outputs
        if failure is None:
            check_worktree_links(tree.checkout.top_level, tree.top_level, sorted(outputs.paths))
            outputs.setup_base = tree.branch.base
            tree.snapshots.save_outputs()

    await to_thread.run_sync(begin_setup)
    failure = await run_setup(context.run.config, context.run.watcher, tree, context.change.id)
    await to_thread.run_sync(finish_setup, failure)
    return failure


async def repeat_lost_setup(context: ChangeContext, tree: Worktree) -> CommandFailure | None:
    """Set `tree` up again if a worker has deleted what set-up made, or its base has moved."""
    config = context.run.config
    if (config.get("run.setup") or config.get("run.copy")) and not is_setup_intact(tree):
        return await set_up_worktree(context, tree)
    return None


async def verify_snapshot(
    context: ChangeContext,
    tree: Worktree,
    snapshot: str,
    commands: Sequence[str],
    is_alone: bool,
    timeouts_s: Mapping[str, int],
) -> tuple[str, CommandFailure | None]:
    """Run `commands` on `snapshot`, which the files of `tree` must equal. See `lock_verification`.

    Returns the snapshot that the result holds for. It lacks any new file that turns out to be an
    output of the commands, left by a worker that ran them too.
    """
    if failure := await repeat_lost_setup(context, tree):
        return snapshot, failure
    outputs: list[str] = []
    async with lock_verification(tree.checkout, is_alone=is_alone):
        failure, effects = await _run_verification(context, tree, snapshot, commands, timeouts_s)
        if effects.rewritten:
            # A formatter also rewrites files, but only an output comes back after it is deleted.
            await _run_verification(
                context, tree, snapshot, commands, timeouts_s, effects.rewritten, outputs
            )
    if outputs:
        snapshot = await to_thread.run_sync(record_as_outputs, tree, outputs)
        message = f"left out what verification writes: {truncate_line(', '.join(outputs), 160)}"
        context.emit_event("notice", message, paths=outputs)
    report_reverted(
        context, [path for path in effects.reverted if path not in outputs], effects.ref
    )
    return snapshot, failure


def finish_interrupted_command(tree: Worktree, change_id: str) -> CommandEffects:
    """Call `finish_command` for a command that an earlier run left, which has ended. Blocks."""
    pending = tree.snapshots.outputs.pending
    name = "setup" if pending and pending.is_setup else "verify"
    dispatch = Dispatch(tree.project.root, change_id, name)
    markers = (
        path for path in (dispatch.exit_path, dispatch.termination_reason_path) if path.exists()
    )
    return finish_command(tree, max((path.stat().st_mtime for path in markers), default=math.inf))


def report_reverted(context: ChangeContext, paths: Sequence[str], ref: str) -> None:
    """Warn that the edits of `paths` during verification were reverted and saved to `ref`."""
    if paths:
        message = (
            f"verification changed {truncate_line(', '.join(paths), 160)}; its edits were "
            f"reverted, and saved to {format_recovery(ref)}"
        )
        context.emit_event("warning", message, paths=paths[:100], ref=ref)


async def _run_verification(
    context: ChangeContext,
    tree: Worktree,
    snapshot: str,
    commands: Sequence[str],
    timeouts_s: Mapping[str, int],
    deleted: Sequence[str] = (),
    recreated: list[str] | None = None,
) -> tuple[CommandFailure | None, CommandEffects]:
    """Run `commands` without the files `deleted`, and add those that come back to `recreated`."""
    run = context.run
    await to_thread.run_sync(lambda: begin_command(tree, snapshot, is_setup=False))
    for path in deleted:
        (tree.top_level / path).unlink(missing_ok=True)
    environment = build_environment(tree)
    failure = await run_verification(
        context.get_dispatch("verify"), commands, run.config, run.watcher, environment, timeouts_s
    )
    if recreated is not None:
        recreated += (path for path in deleted if (tree.top_level / path).exists())
    return failure, await to_thread.run_sync(finish_command, tree)


def report_hidden_sources(context: ChangeContext, tree: Worktree) -> None:
    """Record and announce the new source files that git ignores, which will not land. Blocks."""
    rewritten = set(tree.snapshots.outputs.rewritten)
    hidden = sorted(
        path
        for path in tree.snapshots.list_hidden()
        if is_source(path) and path not in rewritten and not _is_tool_file(tree, path)
    )[:_MAX_NAMED_FILES]
    if new := [path for path in hidden if path not in context.state.hidden_sources]:
        message = (
            f"git ignores {truncate_line(', '.join(new), 160)}, which will be saved but will "
            "not land; if it belongs to the change, add an exception to .gitignore"
        )
        context.emit_event("warning", message, paths=new)
    context.commit_transition(HiddenSourcesFound(tuple(hidden)))


def _is_tool_file(tree: Worktree, path: str) -> bool:
    """Return True for a file of the change's directory, or in one such as `.claude` or `.idea`."""
    relative = path.removeprefix(tree.checkout.prefix)
    return path.startswith(tree.change_directory) or (relative.startswith(".") and "/" in relative)
