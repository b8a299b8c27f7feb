"""Firing a stage event: the stage machine, plus its status, history and hook side effects."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from fab.change.derived_fields import update_derived_fields
from fab.change.history import get_elapsed_seconds
from fab.change.resolve import Change
from fab.change.stages import REVIEW_STAGES, StageEvent, StageState, compute_stage_transitions
from fab.change.status import Status, read_status
from fab.change.status_transaction import StatusTransaction, edit_status
from fab.formats import Formats, get_formats
from fab.stage import STAGES, Stage
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.storage.yaml import FlowMapping

if TYPE_CHECKING:
    from fab.config.cascade import Config

IMPACT_STAGES = frozenset({Stage.APPLY, Stage.HYDRATE, Stage.SHIP})
# The keys of a `stage_metrics` entry, in stored order. Unknown keys follow them.
_METRIC_KEYS = (
    "started_at",
    "driver",
    "iterations",
    "completed_at",
    "first_started_at",
    "active_s",
)


class HookError(FabError):
    """A stage hook exited with an error."""


def fire_event(
    change: Change,
    event: StageEvent,
    stage: Stage,
    *,
    driver: str = "",
    origin: str = "",
    reason: str = "",
    rework: str = "",
    config: Config | None = None,
    hooks: bool = True,
    get_upstreams: Callable[[str], Sequence[str]] | None = None,
) -> Status:
    """Apply `event` to `stage` as `fab status <event>` does, and return the new status.

    `driver`, `origin`, `reason` and `rework` are recorded in the history. `hooks=False` skips the
    stage hooks. `get_upstreams` replaces `list_upstreams`, for a caller that caches its result.

    Hooks and git run outside the lock, so a hook may call `fab status`. The transition is therefore
    validated twice: before they run, and again under the lock.
    """
    impact, formats = None, get_formats(change.project)
    if event in (StageEvent.START, StageEvent.FINISH):
        status = read_status(change)
        compute_stage_transitions(status.progress, event, stage, formats)
        config = config or _load_config(change)
        if event is StageEvent.START and hooks:
            run_hook(change, stage, "pre", config)
        if event is StageEvent.FINISH and stage in IMPACT_STAGES:
            from fab.change.impact import compute_true_impact

            upstreams = get_upstreams(status.base_branch) if get_upstreams else None
            impact = compute_true_impact(change, config, upstreams)
    with edit_status(change) as transaction:
        apply_event(
            transaction,
            event,
            stage,
            formats,
            driver=driver,
            origin=origin,
            reason=reason,
            rework=rework,
        )
        if event in (StageEvent.ADVANCE, StageEvent.FINISH):
            update_derived_fields(change, transaction)
        if impact:
            metadata = {
                "computed_at": timestamps.format_timestamp(),
                "computed_at_stage": stage.value,
            }
            transaction.fields["true_impact"] = impact | metadata
    if config and event is StageEvent.FINISH and hooks:
        run_hook(change, stage, "post", config)
    return transaction.status


def refresh_derived_fields(change: Change) -> Status:
    """Recompute the type, the confidence and the plan's counts, and save them if they differ."""
    with edit_status(change) as transaction:
        update_derived_fields(change, transaction)
    return transaction.status


def apply_event(
    transaction: StatusTransaction,
    event: StageEvent,
    stage: Stage,
    formats: Formats,
    *,
    driver: str = "",
    origin: str = "",
    reason: str = "",
    rework: str = "",
) -> None:
    """Record the states, metrics and history lines of `event` in `transaction`."""
    original, now_s = transaction.original, time.time()
    now = timestamps.format_timestamp(now_s)
    transitions = compute_stage_transitions(original.progress, event, stage, formats)
    transaction.merge_fields(
        "progress",
        {changed_stage.value: state.value for changed_stage, state in transitions.items()},
    )
    metrics = dict(transaction.fields.get("stage_metrics") or {})
    for changed_stage, state in transitions.items():
        previous = original.get_stage_metrics(changed_stage)
        log_transition = partial(
            transaction.append_history,
            "stage-transition",
            stage=changed_stage.value,
            driver=driver,
            ts=now,
        )
        entry = dict(previous)
        if formats.stage_timing and original.progress[changed_stage] is StageState.ACTIVE:
            duration_s = get_elapsed_seconds(previous.get("started_at"), now_s)
            entry["active_s"] = (previous.get("active_s") or 0) + (duration_s or 0)
            log_transition(action="exit", state=state.value, duration_s=duration_s)
        if state is StageState.ACTIVE:
            iteration_count = original.get_iteration_count(changed_stage)
            entry |= {"started_at": now, "driver": driver, "completed_at": None}
            entry["iterations"] = iteration_count + 1
            if formats.stage_timing:
                entry["first_started_at"] = previous.get("first_started_at") or now
            action = "re-entry" if iteration_count else "enter"
            log_transition(action=action, reason=reason, **{"from": origin})
        elif state is StageState.DONE and changed_stage in metrics:
            entry["completed_at"] = now
        elif state in (StageState.PENDING, StageState.SKIPPED):
            entry |= dict.fromkeys(("started_at", "driver", "completed_at"))
        known = {key: value for key in _METRIC_KEYS if (value := entry.pop(key, None))}
        if not (entry := known | entry):
            metrics.pop(changed_stage, None)
        elif entry != previous:
            metrics[changed_stage.value] = FlowMapping(entry)
    transaction.fields["stage_metrics"] = {
        s.value: metrics[s] for s in STAGES if s in metrics
    } | metrics
    if stage in REVIEW_STAGES and event in (StageEvent.FINISH, StageEvent.FAIL):
        transaction.append_history(
            "review", result="failed" if event is StageEvent.FAIL else "passed", rework=rework
        )


def run_hook(change: Change, stage: Stage, when: Literal["pre", "post"], config: Config) -> None:
    """Run the `when` hook of `stage`, if any, in the project root. Raise HookError on failure."""
    command = config.get(f"stage_hooks.{stage}.{when}")
    if not command:
        return
    from supervisor.system.foreground import run_shell_command

    timeout_s = config.get("run.hook_timeout")
    exit_code = run_shell_command(command, change.project.root, timeout_s)
    if exit_code != 0:
        cause = (
            f"timed out after {timeout_s} s (run.hook_timeout)"
            if exit_code is None
            else f"exit status {exit_code}"
        )
        outcome = "was not started" if when == "pre" else "stays done; run the hook again by hand"
        raise HookError(f"stage hook failed: {command}: {cause} ({stage} {outcome})")


def _load_config(change: Change) -> Config:
    from fab.config.cascade import load_config

    return load_config(change.project)
