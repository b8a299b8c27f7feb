"""Derives the row of a change from its stored and runtime state, without I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fab.change.resolve import Change
from fab.change.stages import FINISHED_STATES, StageState, get_display_stage
from fab.change.status import Status
from fab.guard.approvals import ApprovalRequest
from fab.run_state.model import RunState, Stop, StopCode
from fab.stage import STAGES, Stage
from supervisor import timestamps
from supervisor.health import WorkerHealth
from supervisor.observe import Observation
from supervisor.state import DispatchState
from supervisor.text import truncate_line

if TYPE_CHECKING:
    from fab.panes.listing import PaneInfo

# These stops concern one stage, and are obsolete once the user has finished that stage manually.
_STAGE_STOP_CODES = (
    StopCode.WORKER,
    StopCode.RESULT,
    StopCode.LOGIN,
    StopCode.PROVIDER,
    StopCode.REWORK,
    StopCode.QUESTION,
    StopCode.HUMAN,
)


class DisplayState(StrEnum):
    """The state shown for a change. Rows are sorted in this order."""

    BLOCKED = "blocked"
    QUESTION = "question"
    STOPPED = "stopped"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    UNREADABLE = "unreadable"
    RUNNING = "running"
    WAITING = "waiting"
    QUEUED = "queued"
    DONE = "done"
    LANDED = "landed"
    IDLE = "idle"


_SORT_RANKS = {display_state: rank for rank, display_state in enumerate(DisplayState)}
_JSON_KEYS = {"rework_count": "cycles"}


@dataclass(frozen=True)
class StoredState:
    """The contents of the files of one instance of a change.

    `last_attempt` is the ended attempt at the current stage. `candidates` are the run states of a
    `--best-of` run.
    """

    change: Change
    status: Status
    run_state: RunState
    running_attempts: tuple[Observation, ...] = ()
    last_attempt: Observation | None = None
    is_answered: bool = False
    candidates: tuple[RunState, ...] = ()

    @property
    def stop(self) -> Stop | None:
        """The stop in the run state, unless a later attempt or a finished stage supersedes it."""
        stop = self.run_state.stop
        if stop is None or any(
            observation.record.started_at > stop.at for observation in self.running_attempts
        ):
            return None
        stop_stage = (
            Stage.APPLY
            if stop.code is StopCode.GATE
            else stop.code in _STAGE_STOP_CODES and stop.stage
        )
        finished_stages = [
            stage for stage, state in self.status.progress.items() if state in FINISHED_STATES
        ]
        return None if stop_stage in finished_stages else stop


@dataclass(frozen=True)
class RuntimeState:
    """The current state of a change that its own files do not record.

    `had_slot` is True if it was running in the previous snapshot, so that it is not shown as queued
    between two stages.
    """

    has_owner_process: bool = False
    had_slot: bool = False
    idle_s: float | None = None
    requests: Sequence[ApprovalRequest] = ()
    pane: PaneInfo | None = None
    worker_time_s: float = 0.0
    cost_usd: float | None = None


# Not frozen, because that makes creating each of thousands of rows five times slower.
@dataclass(slots=True)
class ChangeRow:
    """One row of `fab top`.

    docs/watching.md describes the fields, except the internal `stored_state` and `runtime_state`.
    """

    change: str
    name: str
    stage: str
    state: DisplayState
    needs_attention: bool
    reason: str
    progress: dict[str, str] = field(default_factory=dict)
    worktree: str = ""
    worker: str = ""
    host: str = ""
    pane: str = ""
    health: str = ""
    rework_count: int = 0
    cost_usd: float | None = None
    stored_state: StoredState | None = field(default=None, repr=False)
    runtime_state: RuntimeState = field(default=RuntimeState(), repr=False)

    @property
    def sort_key(self) -> tuple[bool, int, str]:
        """The key that sorts rows needing attention first, then by state and name."""
        return not self.needs_attention, _SORT_RANKS[self.state], self.name

    @property
    def running_attempts(self) -> tuple[Observation, ...]:
        """The attempts of this change that are running."""
        return self.stored_state.running_attempts if self.stored_state else ()

    def get_worker_time(self, now_s: float) -> float:
        """Return the seconds that its workers have run, including running ones up to `now_s`."""
        records = (
            observation.record
            for observation in self.running_attempts
            if observation.dispatch.stage in STAGES
        )
        return self.runtime_state.worker_time_s + sum(
            max(0, now_s - each.started_s) for each in records
        )

    def to_json(self, now_s: float) -> dict[str, Any]:
        """Return the object that `fab top --json` prints at the epoch time `now_s`."""
        names = (each.name for each in fields(self) if each.repr)
        values = {_JSON_KEYS.get(name, name): getattr(self, name) for name in names}
        return values | {"time_s": round(self.get_worker_time(now_s), 1)}


def build_row(stored_state: StoredState, runtime_state: RuntimeState) -> ChangeRow:
    """Build the row of a change."""
    change, status = stored_state.change, stored_state.status
    display_state, needs_attention, reason = _derive_display_state(stored_state, runtime_state)
    observation = stored_state.running_attempts[0] if stored_state.running_attempts else None
    stage, stop = get_display_stage(status.progress)[0].value, stored_state.stop
    if display_state in (DisplayState.DONE, DisplayState.LANDED):
        stage = max((s for s in STAGES if status.progress[s] in FINISHED_STATES), key=STAGES.index)
    worker = host = health = ""
    pane = runtime_state.pane.id if runtime_state.pane else ""
    if observation:
        record = observation.record
        host, pane = record.host, record.pane or pane
        default_name = (
            "agent" if observation.dispatch.stage in STAGES else observation.dispatch.stage
        )
        worker = (
            f"{record.metadata.provider or default_name}{host and '@' + host} {record.pane}".strip()
        )
        if (attempt_count := len(stored_state.running_attempts)) > 1:
            worker += f" ×{attempt_count}"
        health = (
            "unreachable"
            if observation.is_unreachable
            else WorkerHealth.from_idle_time(runtime_state.idle_s or 0).value
        )
    elif runtime_state.pane and runtime_state.pane.agent.state:
        worker = f"{runtime_state.pane.command} {pane}"
    return ChangeRow(
        change.id,
        change.name,
        str((stop and stop.stage) or stage),
        display_state,
        needs_attention,
        truncate_line(reason, 400),
        {each.value: state.value for each, state in status.progress.items()},
        str(change.project.root),
        worker,
        host,
        pane,
        health,
        max(stored_state.run_state.rework_count, status.get_iteration_count(Stage.APPLY) - 1),
        runtime_state.cost_usd,
        stored_state,
        runtime_state,
    )


def build_unreadable_row(change_id: str, name: str, error: Exception, root: Path) -> ChangeRow:
    """Build the row for a read `error`, with a path in its message relative to `root`."""
    reason = truncate_line(str(error).removeprefix(f"{root}/"), 1000)
    return ChangeRow(change_id, name, "", DisplayState.UNREADABLE, True, reason)


def build_request_row(request: ApprovalRequest) -> ChangeRow:
    """Build the row for a guard `request` that belongs to no change."""
    reason, runtime_state = _describe_guard_requests([request]), RuntimeState(requests=[request])
    return ChangeRow(
        "",
        f"guard {request.id}",
        "",
        DisplayState.BLOCKED,
        True,
        reason,
        runtime_state=runtime_state,
    )


def _derive_display_state(
    stored_state: StoredState, runtime_state: RuntimeState
) -> tuple[DisplayState, bool, str]:
    """Return the display state, whether the change needs attention, and the reason."""
    run_state, stop = stored_state.run_state, stored_state.stop
    progress = stored_state.status.progress
    wait_reasons = [
        each.wait_reason
        for each in (run_state, *stored_state.candidates)
        if each.wait_reason and runtime_state.has_owner_process
    ]
    wait_description, is_blocked = max(
        wait_reasons, key=lambda reason: reason.needs_user, default=("", False)
    )
    agent_state = runtime_state.pane.agent.state if runtime_state.pane else None
    if stop and stop.code is StopCode.QUESTION and not stored_state.is_answered:
        return DisplayState.QUESTION, True, stop.reason
    if runtime_state.requests:
        return DisplayState.BLOCKED, True, _describe_guard_requests(runtime_state.requests)
    if is_blocked or agent_state == "waiting":
        return DisplayState.BLOCKED, True, wait_description or "its agent waits for you in its pane"
    if stored_state.running_attempts and not stop:
        if WorkerHealth.from_idle_time(runtime_state.idle_s or 0) is WorkerHealth.STALE:
            idle_time = timestamps.format_duration(runtime_state.idle_s or 0)
            return DisplayState.RUNNING, True, f"no activity for {idle_time}"
        return DisplayState.RUNNING, False, stored_state.running_attempts[0].liveness_report.detail
    if agent_state == "active":
        return DisplayState.RUNNING, False, ""
    if stop and stop.code is StopCode.QUESTION:
        if runtime_state.has_owner_process:
            return DisplayState.QUEUED, False, "answered"
        return DisplayState.STOPPED, True, "its question is answered, and it waits to be run again"
    if stop and stop.code is StopCode.APPROVAL and stored_state.is_answered:
        if runtime_state.has_owner_process:
            return DisplayState.QUEUED, False, "approved"
        return DisplayState.STOPPED, True, "it is approved, and it waits to be run again"
    if stop:
        from fab.events.notifications import needs_user

        return DisplayState.STOPPED, needs_user(stop.code, stop.path), stop.reason
    if run_state.merge_commit and progress[Stage.HYDRATE] in FINISHED_STATES:
        return DisplayState.LANDED, False, ""
    if wait_description:
        return DisplayState.WAITING, False, wait_description
    if runtime_state.has_owner_process and run_state.active_stage:
        return DisplayState.RUNNING, False, ""
    if progress[Stage.APPLY] in FINISHED_STATES and run_state.final_commit:
        return DisplayState.DONE, False, ""
    stage, state = get_display_stage(progress)
    if state is StageState.FAILED and not runtime_state.has_owner_process:
        return DisplayState.FAILED, True, f"{stage} failed, and nothing is reworking it"
    until = dict(pairwise(run_state.flags)).get("--until", Stage.HYDRATE)
    if (
        progress[Stage(until)] in FINISHED_STATES
        and not run_state.active_stage
        and not stored_state.last_attempt
    ):
        return DisplayState.DONE, False, ""
    if runtime_state.has_owner_process:
        return DisplayState.RUNNING if runtime_state.had_slot else DisplayState.QUEUED, False, ""
    if run_state.owner_process or (
        run_state.active_stage
        and progress[Stage(run_state.active_stage.stage)] not in FINISHED_STATES
    ):
        return (
            DisplayState.INTERRUPTED,
            True,
            "its run ended before it did; running it again resumes",
        )
    last_attempt = stored_state.last_attempt
    if last_attempt and last_attempt.state is not DispatchState.DONE:
        cause = last_attempt.termination_reason or last_attempt.state
        return DisplayState.FAILED, True, f"its {stage} worker ended: {cause}"
    return DisplayState.IDLE, False, f"its {stage} worker has a result" if last_attempt else ""


def _describe_guard_requests(requests: Sequence[ApprovalRequest]) -> str:
    return truncate_line(f"the guard holds: {requests[0].escaped_command}", 400)
