"""The attempts at one stage: launch or adopt, wait, and recover, until there is a result."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import anyio
from anyio import to_thread

from fab.agents.modes import DispatchMode
from fab.agents.roles import AgentProfile
from fab.change.size import Size, get_size
from fab.change.status import read_status
from fab.execution import attempt_metrics
from fab.execution.attempt_evaluation import (
    count_failed_attempt,
    evaluate_attempt,
    get_attempt_token,
)
from fab.execution.confinement import collect_worker_effects, confine_worker
from fab.execution.context import ChangeContext
from fab.execution.conversations import build_protocol_note, prepare_request
from fab.execution.dispatch_log import log_attempt_end, log_attempt_start
from fab.execution.escalation import needs_escalation
from fab.execution.launcher import LOCAL_HOST, build_launch_request, choose_mode
from fab.execution.message_delivery import build_messages_note, type_messages
from fab.execution.stream_monitor import monitor_stream
from fab.execution.worker_pool import get_worker_slot
from fab.run_state.decisions import LastAttempt, is_unprocessed
from fab.run_state.messages import read_messages
from fab.run_state.model import ActiveStage
from fab.run_state.results import WorkerResult
from fab.stage import Stage
from supervisor import attempt_archive
from supervisor import dispatch as supervise
from supervisor.errors import FabError
from supervisor.hosts.errors import HostUnreachableError
from supervisor.observe import Observation, read_observation
from supervisor.orphans import terminate_leftover_processes
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.state import DispatchState
from supervisor.text import truncate_line

# Takes the provider's profile, and whether an earlier worker is being continued.
type PromptBuilder = Callable[[AgentProfile, bool], str]


async def run_attempts(
    context: ChangeContext, active_stage: ActiveStage, build_prompt: PromptBuilder
) -> tuple[WorkerResult, AttemptRecord]:
    """Return a worker's result for `active_stage`, or raise StoppedError if that needs the user."""
    stage, iteration, pool = active_stage.stage, active_stage.iteration, context.run.worker_pool
    rework = context.state.rework if context.state.get_rework_text(stage, iteration) else None
    metadata = AttemptMetadata(
        iteration=iteration, restart_count=0, retry_reason=rework.reason if rework else None
    )
    observation = await supervise.refresh_observation(context.get_dispatch(stage))
    is_adopted = _is_unprocessed(context, observation, iteration)
    if context.worker and context.worker.idempotency_key:
        metadata = replace(metadata, idempotency_key=context.worker.idempotency_key)
        if observation and observation.is_running and not is_adopted:
            await supervise.kill_dispatch(observation.dispatch)
    if observation is None and (replaced := _find_replaced_attempt(context, active_stage)):
        retry = count_failed_attempt(replaced.metadata, replaced.metadata.outcome)
        metadata = metadata.merge_with(retry)
    while True:
        # The slot is held until a rate limit is known and the cost is counted.
        if observation and is_adopted:
            slot = get_worker_slot(observation.record) if observation.is_running else None
            with pool.hold_slot(context.slot_key, slot):
                await _adopt_attempt(context, observation, iteration)
                observation = await _wait_for_attempt(context, stage)
                outcome = await evaluate_attempt(context, observation, is_adopted=True)
        else:
            on_wait = partial(context.report_waiting, stage=stage)
            arguments = (context.slot_key, stage, context.run.watcher, on_wait)
            is_escalated = needs_escalation(context.state, stage)
            # Rework shows that the cheaper profile was not enough.
            is_patch = (
                stage == Stage.APPLY
                and not context.state.rework_count
                and get_size(read_status(context.change)) is Size.PATCH
            )
            profiles = context.worker.profiles if context.worker else None
            slot_context = pool.acquire_slot(
                *arguments, is_escalated=is_escalated, is_patch=is_patch, profiles=profiles
            )
            async with slot_context as (profile, host):
                if not await _launch_attempt(context, stage, build_prompt, profile, host, metadata):
                    continue
                observation = await _wait_for_attempt(context, stage)
                outcome = await evaluate_attempt(context, observation, is_adopted=False)
        if isinstance(outcome, WorkerResult):
            return outcome, observation.record
        is_adopted, metadata = False, metadata.merge_with(outcome)


def has_unprocessed_attempt(context: ChangeContext, stage: str, iteration: int) -> bool:
    """Return True if `stage` has a running attempt, or one for `iteration` to process."""
    return _is_unprocessed(context, read_observation(context.get_dispatch(stage)), iteration)


async def read_last_attempt(context: ChangeContext) -> LastAttempt | None:
    """Return the last attempt at the change's active stage, if there is such a stage."""
    if not (active_stage := context.state.active_stage):
        return None
    if observation := await supervise.refresh_observation(context.get_dispatch(active_stage.stage)):
        written_s = context.change.status_path.stat().st_mtime
        is_later = written_s <= attempt_metrics.get_end_time(observation)
        attempt = _describe_attempt(observation.record, observation.is_running)
        return attempt._replace(outlived_status=is_later)
    record = _find_replaced_attempt(context, active_stage)
    return _describe_attempt(record, False) if record else None


async def reap_pane(context: ChangeContext, stage: Stage) -> None:
    """Close the pane of the finished worker of `stage`, if it has one."""
    if (record := context.get_dispatch(stage).load_record()) and record.mode == "pane":
        from fab.execution.pane_monitor import reap_if_configured

        await reap_if_configured(context.get_dispatch(stage), context.run.config)


def _describe_attempt(record: AttemptRecord, is_running: bool) -> LastAttempt:
    return LastAttempt(get_attempt_token(record), record.metadata.iteration, is_running)


def _is_unprocessed(
    context: ChangeContext, observation: Observation | None, iteration: int
) -> bool:
    if observation is None:
        return False
    return _is_record_unprocessed(context, observation.record, observation.is_running, iteration)


def _is_record_unprocessed(
    context: ChangeContext, record: AttemptRecord, is_running: bool, iteration: int
) -> bool:
    if context.worker and context.worker.idempotency_key:
        return record.metadata.idempotency_key == context.worker.idempotency_key
    return is_unprocessed(context.state, _describe_attempt(record, is_running), iteration)


def _find_replaced_attempt(
    context: ChangeContext, active_stage: ActiveStage
) -> AttemptRecord | None:
    """Return the archived attempt whose relaunch was interrupted, for a stage with no record."""
    records = attempt_archive.read_archived_records(context.get_dispatch(active_stage.stage))
    for record in [*records.values()][-1:]:
        if _is_record_unprocessed(context, record, False, active_stage.iteration):
            return record
    return None


async def _adopt_attempt(context: ChangeContext, observation: Observation, iteration: int) -> None:
    dispatch, record = observation.dispatch, observation.record
    if observation.is_running:
        message = f"adopted the running worker ({record.label})"
        context.emit_event("worker-adopted", message, stage=dispatch.stage, attempt=record.attempt)
    if record.metadata.iteration != iteration:
        await supervise.update_metadata(
            dispatch, record.token, AttemptMetadata(iteration=iteration)
        )


async def _launch_attempt(
    context: ChangeContext,
    stage: str,
    build_prompt: PromptBuilder,
    profile: AgentProfile,
    host: str,
    metadata: AttemptMetadata,
) -> bool:
    """Launch a worker on `host`. Return False if that host is unreachable."""
    run, dispatch, record = context.run, context.get_dispatch(stage), None
    context.report_waiting("", stage)
    mode, _ = await choose_mode(run.config, profile, run.launch_options, native=False)
    metadata = replace(metadata, started_s=time.time())
    prompt = build_prompt(profile, False).encode(errors="surrogateescape")
    request = build_launch_request(
        run.config, profile, mode, run.launch_options, prompt, host=host, metadata=metadata
    )
    if stage in (Stage.SHIP, Stage.REVIEW_PR):
        environment = await to_thread.run_sync(context.build_environment, stage)
    else:
        environment = context.build_environment()
    request = await confine_worker(context, dispatch, replace(request, environment=environment))
    request = await to_thread.run_sync(prepare_request, context, stage, request)
    protocol_note = build_protocol_note(dispatch, metadata) if request.pane else ""
    is_continued = protocol_note or (stage == Stage.APPLY and not metadata.restart_count)
    if mode is DispatchMode.PANE and is_continued:
        from fab.execution.pane_monitor import continue_in_pane

        messages = read_messages(run.project, context.change.id)
        messages = messages[: request.metadata.message_count or 0]
        notes = (protocol_note, build_messages_note(dispatch, messages, is_resumed=True))
        continuation = "\n\n".join(filter(None, (*notes, build_prompt(profile, True))))
        record = await continue_in_pane(dispatch, continuation, request)
    try:
        record = record or await supervise.launch_attempt(dispatch, request)
    except HostUnreachableError as error:
        if not run.is_unattended or host == LOCAL_HOST:
            raise
        run.worker_pool.back_off_host(host, truncate_line(str(error)))
        return False
    kind = "restart" if metadata.restart_count else "fresh"
    await log_attempt_start(
        context.change,
        dispatch.stage,
        record,
        kind="continuation" if record.first_token else kind,
        effort=profile.effort,
        warn=partial(context.emit_event, "warning"),
    )
    label = "; ".join(filter(None, (record.label, record.attach_command)))
    context.emit_event(
        "worker-started",
        f"{'restarted' if metadata.restart_count else 'started'} {profile.provider.name} ({label})",
        stage=stage,
        attempt=record.attempt,
        provider=profile.provider.name,
        model=profile.model,
        mode=record.mode,
        host=record.host or None,
        pid=record.pid or None,
        pane=record.pane or None,
        attach=record.attach_command or None,
    )
    return True


async def _wait_for_attempt(context: ChangeContext, stage: str) -> Observation:
    run, dispatch = context.run, context.get_dispatch(stage)
    record = dispatch.load_record()
    is_pane = record is not None and record.mode == "pane"

    was_running = False

    def report_liveness(observation: Observation) -> None:
        """`monitor_pane` reports what a reachable pane waits for."""
        nonlocal was_running
        was_running = True
        if not context.state.is_waiting_for_user:
            is_reported = observation.is_unreachable or not is_pane
            context.report_waiting(observation.liveness_report.detail if is_reported else "", stage)

    try:
        async with anyio.create_task_group() as tasks:
            if is_pane:
                from fab.execution.pane_monitor import monitor_pane

                tasks.start_soon(monitor_pane, context, dispatch)
                tasks.start_soon(type_messages, context, dispatch)
            elif record:
                tasks.start_soon(monitor_stream, context, dispatch, record)
            observation = await supervise.wait_for_dispatch(
                dispatch,
                run.watcher,
                grace_s=run.config.get("run.result_grace"),
                on_observation=report_liveness,
            )
            tasks.cancel_scope.cancel()
    except* (FabError, OSError) as errors:
        raise errors.exceptions[0] from None
    if is_pane and stage == Stage.REVIEW and observation.state is DispatchState.DONE:
        from fab.execution.pane_monitor import wait_for_stable_result

        await wait_for_stable_result(dispatch)
    if observation.state is DispatchState.ORPHANED and not is_pane:
        # The agent may outlive its wrapper, and reports its cost only if SIGINT comes first.
        await supervise.kill_dispatch(dispatch)
    await terminate_leftover_processes(observation.record, has_just_ended=was_running)
    if observation.record.run:
        warnings: list[str] = []
        await to_thread.run_sync(log_attempt_end, observation, context.change, warnings.append)
        for warning in warnings:
            context.emit_event("warning", warning, stage=stage)
    await collect_worker_effects(context, dispatch, is_pane)
    context.report_waiting("", stage)
    return observation
