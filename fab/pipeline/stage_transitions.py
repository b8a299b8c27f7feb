"""Firing a stage event on a change's status, with the user's stage hooks."""

from functools import partial

from anyio import to_thread

from fab.change.stage_events import fire_event
from fab.change.stages import StageEvent, StageState
from fab.change.status import read_status
from fab.execution.checkpoints import commit_edits, list_unreviewed_paths
from fab.execution.context import ChangeContext
from fab.execution.user_commands import run_command
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.transitions import HookScheduled, SnapshotReviewed
from fab.stage import Stage
from fab.worktrees.managed import Worktree
from supervisor.text import truncate_line

DRIVER = "fab-run"


async def fire_stage_event(
    context: ChangeContext, event: StageEvent, stage: Stage, reason: str = ""
) -> bool:
    """Fire `event` at `stage`, with `reason` in the history. Return True if a pre hook has run."""
    config, rework = context.run.config, context.state.rework
    has_run_hook = event is StageEvent.START and await _run_hook(context, stage, "pre")
    if event is StageEvent.FINISH and config.get(f"stage_hooks.{stage}.post"):
        context.commit_transition(HookScheduled(stage.value))
    if rework and not reason and event in (StageEvent.FAIL, StageEvent.RESET):
        reason = rework.reason
    origin = ("landing" if rework and rework.merge_commit else "review") if reason else ""
    fire = partial(fire_event, context.change, event, stage, config=config, hooks=False)
    status = await to_thread.run_sync(
        lambda: fire(
            driver=DRIVER,
            origin=origin,
            reason=reason,
            rework=reason,
            get_upstreams=context.run.get_upstreams,
        )
    )
    if event is StageEvent.FINISH:
        size = str(status.fields.get("size") or "").strip().lower() or None
        context.emit_event("stage-finished", f"{stage} is done", stage=stage, size=size)
    return has_run_hook


async def run_post_hook(context: ChangeContext, stage: Stage) -> None:
    """Run the post hook of `stage`. It stays due until it passes, even across a kill."""
    if read_status(context.change).progress[stage] is StageState.DONE:
        await _run_hook(context, stage, "post")
    context.commit_transition(HookScheduled(""))


async def _run_hook(context: ChangeContext, stage: Stage, when: str) -> bool:
    """Run the `pre` or `post` hook of `stage`. Return False if it has none."""
    if not (command := context.run.config.get(f"stage_hooks.{stage}.{when}")):
        return False
    tree, status = context.tree, read_status(context.change)
    is_reviewed = (
        isinstance(tree, Worktree)
        and status.progress[Stage.REVIEW] is StageState.DONE
        and not await to_thread.run_sync(
            lambda: list_unreviewed_paths(context, tree, tree.capture())
        )
    )
    failure = await run_command(
        context.get_dispatch("hook"),
        command,
        context.run.watcher,
        timeout_s=context.run.config.get("run.hook_timeout"),
        idempotency_key=f"{when} {stage} {status.get_iteration_count(stage)}",
        environment=context.build_environment(),
    )
    # A hook is the user's own step, and would write again after every further review.
    if is_reviewed and isinstance(tree, Worktree):
        snapshot = await to_thread.run_sync(commit_edits, context, tree)
        context.commit_transition(SnapshotReviewed(snapshot))
    if failure:
        reason = truncate_line(f"the {when} hook of {stage} failed: {failure}")
        raise StoppedError(
            Stop(
                code=StopCode.COMMAND,
                reason=reason,
                stage=stage,
                evidence=failure.output,
                path=str(failure.log_path),
            )
        )
    return True
