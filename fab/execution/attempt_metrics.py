"""Recording the outcome, time and cost of each attempt, in its record and in the metrics."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from fab.agents.accounting import compute_attempt_usage
from fab.agents.stream import StreamReader
from fab.agents.usage import read_usage
from fab.execution.context import ChangeContext
from fab.run_state.paths import get_metrics_path
from fab.run_state.transitions import CostsRecorded
from supervisor import dispatch as supervise
from supervisor import timestamps
from supervisor.observe import Observation
from supervisor.record import AttemptMetadata
from supervisor.recovery import RESTART_COUNTER, FailureCause, RetryCounts
from supervisor.state import DispatchState, TerminationReason
from supervisor.storage import files, logs


class EndedAttempt(NamedTuple):
    """`output` is the end of the attempt's log. An earlier run launched one that `is_adopted`."""

    observation: Observation
    output: str
    stream: StreamReader
    is_adopted: bool


def get_retry_counts(metadata: AttemptMetadata) -> RetryCounts:
    """Return the retries that preceded the attempt of `metadata`, by the policy's counter."""
    return {RESTART_COUNTER: metadata.restart_count or 0, **(metadata.retry_counts or {})}


def get_end_time(observation: Observation) -> float:
    """Return when the attempt ended, by the last file that it wrote, or now if it wrote none."""
    for path in (observation.dispatch.exit_path, observation.dispatch.result_path):
        with suppress(FileNotFoundError):
            return path.stat().st_mtime
    return time.time()


def get_start_time(observation: Observation) -> float:
    """Return when the attempt started, as exactly as its record has it."""
    return observation.record.metadata.started_s or observation.record.started_s


def describe_end(observation: Observation) -> str:
    """Return how a worker that left no usable result ended, as the predicate of a sentence."""
    if observation.termination_reason is TerminationReason.TIMEOUT:
        return f"did not end within {observation.record.timeout_s} s"
    if observation.termination_reason is TerminationReason.STALLED:
        return f"showed no activity for {observation.record.stall_timeout_s} s"
    detail = observation.liveness_report.detail
    if observation.state is DispatchState.ORPHANED:
        is_killed = observation.termination_reason is TerminationReason.KILLED
        ending = "was killed" if is_killed else "died"
        return f"{ending} ({detail})" if detail else ending
    if observation.state is DispatchState.NO_RESULT:
        return "ended without a result, so its work is incomplete"
    return f"failed: {detail}" if detail else f"exited with {observation.exit_code}"


async def record_attempt_metrics(
    context: ChangeContext, attempt: EndedAttempt, outcome: str
) -> None:
    """Record the `outcome`, the usage and the conversation of `attempt`, once even across kills."""
    observation, output, stream, is_adopted = attempt
    record, worker_pool = observation.record, context.run.worker_pool
    if record.metadata.outcome is not None:
        return
    metadata = compute_attempt_usage(record.metadata, read_usage(output), stream)
    if outcome == FailureCause.UNCLASSIFIED and stream.errors:
        # The conversation's own history may be what the provider rejects.
        metadata = replace(metadata, conversation_id="")
    names = ("input_tokens", "output_tokens", "cost_usd")
    usage = {name: value for name in names if (value := getattr(metadata, name)) is not None}
    if usage.get("cost_usd") and record.token not in context.state.attempt_costs:
        context.commit_transition(CostsRecorded({record.token: usage["cost_usd"]}))
        worker_pool.spent_usd += usage["cost_usd"]
    start, end = get_start_time(observation), get_end_time(observation)
    fields: dict[str, Any] = {
        "stage": observation.dispatch.base_stage,
        "attempt": record.attempt,
        "provider": record.metadata.provider,
        "model": record.metadata.model,
        "mode": record.mode,
        "host": record.host or None,
        "started_at": record.started_at,
        "ended_at": timestamps.format_timestamp(end),
        "duration_s": round(max(0.0, end - start), 3),
        "state": observation.state.value,
        "exit": observation.exit_code,
        "outcome": outcome,
    } | usage
    path = get_metrics_path(context.run.project)
    is_counted = is_adopted and record.token and record.token in logs.read_tail(path, 1 << 20)
    if context.run.config.get("run.metrics") and not is_counted:
        line = {"change": context.change.id} | fields | {"token": record.token}
        files.append_lines(path, json.dumps(line) + "\n", files.PRIVATE_MODE)
    context.emit_event(
        "worker-ended", f"{outcome} after {timestamps.format_duration(end - start)}", **fields
    )
    metadata = replace(metadata, outcome=outcome, duration_s=fields["duration_s"])
    await supervise.update_metadata(observation.dispatch, record.token, metadata)
