"""Taking one change to a stage: read its state, decide the next action, perform it, and repeat."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from anyio import to_thread

from fab.change.plan_checks import find_unmet_human_items
from fab.change.planning import is_spike_change
from fab.change.resolve import Change
from fab.change.size import Size, get_size, skip_hydrate
from fab.change.stages import StageEvent
from fab.change.status import SPIKE_TYPE, read_status
from fab.execution.attempt_runner import read_last_attempt, reap_pane
from fab.execution.checkpoints import capture_with_state, save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.stage_runner import request_rework, run_stage, start_stage
from fab.pipeline import spike
from fab.pipeline.evidence import prepare_snapshot
from fab.pipeline.intake_stage import complete_intake, needs_intake_worker
from fab.pipeline.stage_transitions import DRIVER, fire_stage_event, run_post_hook
from fab.pipeline.user_input import take_user_input
from fab.run_state.decisions import (
    AbandonStage,
    FireEvent,
    ResumeStage,
    RunHook,
    RunStage,
    decide_next_action,
)
from fab.run_state.model import ActiveStage, Stop, StopCode, StoppedError
from fab.run_state.transitions import StageEnded
from fab.stage import STAGES, Stage
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError
from supervisor.text import truncate_line


async def run_stages(
    context: ChangeContext,
    until: Stage,
    run_candidates: Callable[[ChangeContext], Awaitable[None]] | None = None,
) -> None:
    """Return once the change has reached `until`, or raise StoppedError.

    `run_candidates`, if given, replaces the first apply and its review.
    """
    # The worktree's snapshot, while nothing but fab can have changed it.
    tree, snapshot = context.tree, ""
    try:
        while True:
            if await take_user_input(context):
                snapshot = ""
            status, attempt = read_status(context.change), await read_last_attempt(context)
            action = decide_next_action(context.state, status, attempt, until)
            if action == FireEvent(StageEvent.FINISH, Stage.INTAKE) and needs_intake_worker(
                Change(context.run.project, context.change.name)
            ):
                action = RunStage(Stage.INTAKE)
            is_spike = status.change_type == SPIKE_TYPE
            match action:
                case RunHook(stage):
                    await run_post_hook(context, stage)
                    snapshot = ""
                case AbandonStage():
                    context.commit_transition(StageEnded())
                case ResumeStage(active_stage):
                    snapshot = await _complete_stage(context, active_stage)
                case FireEvent(event, stage):
                    has_run_hook = await fire_stage_event(context, event, stage)
                    snapshot = "" if has_run_hook else snapshot
                case RunStage(stage) if is_spike and spike.is_concluded(context, stage, status):
                    await spike.conclude_stage(context, stage, status)
                case RunStage(Stage.APPLY) if run_candidates and not (
                    context.state.base_revision or is_spike
                ):
                    await run_candidates(context)
                    snapshot = ""
                case RunStage(Stage.HYDRATE) if get_size(status) is Size.PATCH:
                    _require_human_items(context)
                    summary = truncate_line(context.state.summary)
                    await to_thread.run_sync(skip_hydrate, context.change, summary, DRIVER)
                    context.emit_event("notice", "hydrate is skipped for a patch")
                case RunStage(stage):
                    if isinstance(tree, Worktree) and not (
                        snapshot := await prepare_snapshot(context, tree, stage, snapshot)
                    ):
                        continue
                    if stage is Stage.HYDRATE:
                        _require_human_items(context)
                    active_stage = await start_stage(context, stage, status, snapshot)
                    snapshot = await _complete_stage(context, active_stage)
                case None:
                    if is_spike and isinstance(tree, Worktree):
                        await to_thread.run_sync(spike.require_no_code, tree)
                    if not isinstance(tree, Worktree) or await prepare_snapshot(context, tree):
                        break
                    snapshot = ""
    except StoppedError as error:
        with suppress(FabError):
            await _clean_up_after_stop(context, error.stop)
        raise
    await reap_pane(context, Stage.APPLY)


def _require_human_items(context: ChangeContext) -> None:
    if unmet := find_unmet_human_items(context.change):
        reason = f"a person must check, and tick in plan.md: {truncate_line('; '.join(unmet))}"
        stage, evidence, path = Stage.HYDRATE, "\n".join(unmet), str(context.change.plan_path)
        raise StoppedError(
            Stop(code=StopCode.HUMAN, reason=reason, stage=stage, evidence=evidence, path=path)
        )


async def _complete_stage(context: ChangeContext, active_stage: ActiveStage) -> str:
    """Run `active_stage` and fire its event. Return the worktree's snapshot afterwards."""
    stage = Stage(active_stage.stage)
    if stage is Stage.INTAKE:
        await complete_intake(context, active_stage)
        return ""
    if stage is Stage.REVIEW_PR:
        from fab.pipeline.publishing import prepare_feedback

        await prepare_feedback(context)
    record, gate_failure, snapshot = await run_stage(context, active_stage)
    if stage is Stage.APPLY and is_spike_change(context.change):
        raise spike.ask_for_decision(context, record)
    if stage is not Stage.APPLY:
        await reap_pane(context, stage)
    if gate_failure:
        try:
            request_rework(context, gate_failure, record)
        except StoppedError:
            if stage is Stage.REVIEW:
                await fire_stage_event(context, StageEvent.FAIL, stage, gate_failure.reason)
            raise
        return snapshot
    if stage in (Stage.SHIP, Stage.REVIEW_PR):
        from fab.pipeline.publishing import publish_result

        await publish_result(context, stage)
    # In this order, so that a kill in between never gives the attempt a later starting snapshot.
    await fire_stage_event(context, StageEvent.FINISH, stage)
    context.commit_transition(StageEnded())
    if stage is Stage.REVIEW:
        await reap_pane(context, Stage.APPLY)
    return snapshot


async def _clean_up_after_stop(context: ChangeContext, stop: Stop) -> None:
    """Leave a stopped change with no finished pane open, and its status on its branch."""
    for stage in STAGES:
        await reap_pane(context, stage)
    tree = context.tree
    if stop.code in (StopCode.HUMAN, StopCode.REWORK) and isinstance(tree, Worktree):
        snapshot = await to_thread.run_sync(capture_with_state, tree)
        await to_thread.run_sync(save_checkpoint, context, tree, snapshot, "stop")
