"""Turning an attempt that has ended into a result, a retry or a stop."""

import re
import signal
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, tzinfo

from anyio import to_thread

from fab.agents.provider_failures import ProviderFailure, detect_provider_failure, has_error_event
from fab.agents.stream import StreamReader
from fab.agents.stream_format import format_log
from fab.agents.usage import extract_final_message
from fab.execution import attempt_metrics
from fab.execution.attempt_metrics import EndedAttempt, get_retry_counts, record_attempt_metrics
from fab.execution.circuit_breaker import close_probed_breakers, open_breaker
from fab.execution.confinement import explain_stop
from fab.execution.context import ChangeContext
from fab.execution.conversations import UTC_OFFSET_PREFIX
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.results import WorkerResult, parse_status_line, read_result
from fab.run_state.transitions import ChangeStopped
from fab.stage import Stage
from supervisor import attempt_archive
from supervisor import dispatch as supervise
from supervisor.errors import BadFileError
from supervisor.observe import Observation, read_observation
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.recovery import (
    RESTART_COUNTER,
    FailureCause,
    RecoveryAction,
    classify_failure,
    count_retry,
    decide_recovery,
)
from supervisor.state import DispatchState
from supervisor.storage import files, logs, yaml

_MAX_EVIDENCE_LINES, _MAX_EVIDENCE_CHARS = 40, 16 * 1024
_CAUSE_DESCRIPTIONS = {
    FailureCause.RATE_LIMIT: "met a limit",
    FailureCause.TRANSIENT: "met an outage",
    FailureCause.CONTEXT_FULL: "filled its context",
    FailureCause.CONVERSATION_LOST: "could not resume its conversation",
    FailureCause.MESSAGE: "was interrupted for a message",
    FailureCause.BAD_RESULT: "wrote a result that cannot be read",
}


def get_attempt_token(record: AttemptRecord) -> str:
    """Return the identifier of the attempt of `record`. fab-kit's records have no token."""
    return record.token or f"{record.started_at} {record.label}"


def record_stop(context: ChangeContext, record: AttemptRecord, stop: Stop) -> StoppedError:
    """Record `stop` and mark the attempt `record` processed, so that a retry starts a new one."""
    stop = explain_stop(context, stop)
    if context.worker:
        context.worker.stops.append(stop)
    else:
        context.commit_transition(ChangeStopped(stop, get_attempt_token(record)))
    return StoppedError(stop)


async def evaluate_attempt(
    context: ChangeContext, observation: Observation, *, is_adopted: bool
) -> WorkerResult | AttemptMetadata:
    """Return the result of the attempt in `observation`, or the metadata of its retry.

    `is_adopted` means that an earlier run launched it. Raises StoppedError if it needs the user.
    """
    dispatch, record = observation.dispatch, observation.record
    attempt_archive.collect_result(dispatch)
    output = logs.read_tail(dispatch.log_path)
    observation = _apply_status_line(context, observation, output)
    stream = StreamReader(dispatch.log_path, attempt_metrics.get_start_time(observation))
    if '{"' in output:
        await to_thread.run_sync(stream.read_new_events)
    attempt = EndedAttempt(observation, output, stream, is_adopted)
    if observation.state is DispatchState.DONE:
        try:
            result = read_result(dispatch.result_path, dispatch.base_stage)
        except BadFileError as error:
            failure = ProviderFailure(FailureCause.BAD_RESULT, None, str(error))
        else:
            await close_probed_breakers(context)
            is_review = result.status == "success" and dispatch.base_stage == Stage.REVIEW
            outcome = "rejected" if is_review and result.is_rejection else result.status
            await record_attempt_metrics(context, attempt, outcome)
            return result
    else:
        failure = _diagnose_failure(attempt)

    cause = failure.cause
    # The user has killed it, and has since asked for the change to be run again.
    is_rerun = is_adopted and context.run.options.retry
    if cause is FailureCause.KILLED and is_rerun and _has_ended_before_run(context, observation):
        cause = FailureCause.CRASHED
    action = decide_recovery(cause, get_retry_counts(record.metadata))
    if action is RecoveryAction.BACK_OFF:
        await open_breaker(context, record, failure)
    else:
        await close_probed_breakers(context)
    await record_attempt_metrics(context, attempt, cause.value)
    if action in (RecoveryAction.RETRY, RecoveryAction.BACK_OFF):
        reason = f"attempt {record.attempt} {_describe_failure(observation, cause)}"
        return replace(count_failed_attempt(record.metadata, cause), retry_reason=reason)
    stop = _create_stop(context, attempt, failure, action)
    if cause is not FailureCause.BAD_RESULT:
        # No relaunch will terminate the processes that remain.
        await supervise.kill_dispatch(dispatch)
    raise record_stop(context, record, stop)


def count_failed_attempt(failed: AttemptMetadata, cause: str | None) -> AttemptMetadata:
    """Return the metadata of the retry of the attempt `failed`. An unknown `cause` is a crash."""
    known_cause = FailureCause(cause) if cause and cause in FailureCause else FailureCause.CRASHED
    counts = count_retry(known_cause, get_retry_counts(failed))
    restart_count = counts.pop(RESTART_COUNTER)
    return AttemptMetadata(restart_count=restart_count, retry_counts=counts or None)


def _has_ended_before_run(context: ChangeContext, observation: Observation) -> bool:
    return observation.dispatch.termination_reason_path.stat().st_mtime < context.run.started_s


def _diagnose_failure(attempt: EndedAttempt) -> ProviderFailure:
    observation, output = attempt.observation, attempt.output
    state, metadata = observation.state, observation.record.metadata
    if metadata.interruption_cause:
        return ProviderFailure(FailureCause(metadata.interruption_cause), None, "")
    if state is DispatchState.NO_RESULT and has_error_event(output):
        state = DispatchState.FAILED
    # Running out of memory, for one, kills the agent and spares its wrapper.
    if observation.exit_code == 128 + signal.SIGKILL:
        state = DispatchState.ORPHANED
    reported = None
    if state is DispatchState.FAILED:
        ended_s = attempt_metrics.get_end_time(observation)
        reported = detect_provider_failure(output, ended_s, _read_host_zone(observation))
    cause = classify_failure(
        state, observation.termination_reason, reported.cause if reported else None
    )
    if reported and reported.cause is cause:
        return reported
    is_resume_refused = metadata.conversation_id and not attempt.stream.conversation_id
    if cause is FailureCause.UNCLASSIFIED and is_resume_refused:
        cause = FailureCause.CONVERSATION_LOST
    return ProviderFailure(cause, None, "")


def _read_host_zone(observation: Observation) -> tzinfo | None:
    if observation.record.host:
        with suppress(OSError, ValueError), open(observation.dispatch.log_path, "rb") as file:
            head = file.read(4096).decode(errors="replace")
            if match := re.search(rf"^{UTC_OFFSET_PREFIX}(\S+)", head, re.M):
                return datetime.strptime(match[1], "%z").tzinfo
    return None


def _describe_failure(observation: Observation, cause: FailureCause) -> str:
    return _CAUSE_DESCRIPTIONS.get(cause) or attempt_metrics.describe_end(observation)


def _create_stop(
    context: ChangeContext, attempt: EndedAttempt, failure: ProviderFailure, action: RecoveryAction
) -> Stop:
    observation, cause = attempt.observation, failure.cause
    dispatch, metadata = observation.dispatch, observation.record.metadata
    if cause is FailureCause.BAD_RESULT:
        reason = f"the worker's result cannot be read: {failure.evidence}"
        path = str(dispatch.result_path)
        return Stop(code=StopCode.RESULT, reason=reason, stage=dispatch.base_stage, path=path)
    code, reason = StopCode.WORKER, f"the worker {_describe_failure(observation, cause)}"
    if action is RecoveryAction.STOP_PROVIDER:
        reason = f"{metadata.provider} needs a login or credit: {failure.evidence}"
        is_first = context.run.worker_pool.stop_provider(metadata.provider, reason)
        code = StopCode.LOGIN if is_first else StopCode.PROVIDER
    elif cause is FailureCause.KILLED:
        code = StopCode.CANCELLED
    elif cause is FailureCause.TRANSIENT:
        code, reason = StopCode.ERROR, f"{metadata.provider} stays unavailable: {failure.evidence}"
    elif cause is FailureCause.CONTEXT_FULL:
        reason += " in every conversation; split the change"
    elif metadata.restart_count:
        reason += ", and it has had its one restart"
    lines = format_log(attempt.output).rstrip().split("\n")[-_MAX_EVIDENCE_LINES:]
    evidence, path = "\n".join(lines)[-_MAX_EVIDENCE_CHARS:], str(dispatch.log_path)
    return Stop(code=code, reason=reason, stage=dispatch.base_stage, evidence=evidence, path=path)


def _apply_status_line(
    context: ChangeContext, observation: Observation, output: str
) -> Observation:
    """Write the result that a `STATUS:` line in `output` stands for, if that is enabled."""
    dispatch, provider = observation.dispatch, observation.record.metadata.provider
    if (
        observation.state is DispatchState.NO_RESULT
        and context.run.config.get_by_path("providers", provider, "status_line")
        and (result := parse_status_line(extract_final_message(output), dispatch.base_stage))
    ):
        files.write_atomic(dispatch.result_path, yaml.dump_document(result), files.PRIVATE_MODE)
        return read_observation(dispatch) or observation
    return observation
