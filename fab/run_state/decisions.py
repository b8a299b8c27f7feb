"""What to do next with a change, and what a failure costs it. Nothing here does I/O."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from fab.change.stages import FINISHED_STATES, StageEvent, StageProgress, StageState
from fab.run_state import transitions
from fab.run_state.model import ActiveStage, Rework, RunState, Stop, StopCode
from fab.stage import STAGES, Stage
from supervisor.text import truncate_line

MAX_MERGE_FAILURES = 3
# A conflict with a newer tip costs a change nothing, so this bounds one whose target never rests.
MAX_MERGE_REWORKS = 20
# How often edits after review send a change back to it, before the user is asked.
MAX_RECHECKS = 3
MAX_VOID_REVIEWS = 1
_OPEN_STATES = (StageState.ACTIVE, StageState.READY, StageState.FAILED)


class StageStatus(Protocol):
    """The part of a change's status that decisions use."""

    @property
    def progress(self) -> StageProgress: ...

    def get_iteration_count(self, stage: Stage) -> int: ...


class LastAttempt(NamedTuple):
    """The last attempt at a stage. `iteration` is the one of that stage that it was for."""

    token: str
    iteration: int | None
    is_running: bool = False
    outlived_status: bool = False
    """Whether it ended after the status was last written, and so may have written it."""


class GateFailure(NamedTuple):
    """Why the work goes back to apply. `reason` is one line, and `detail` is for the worker."""

    reason: str
    detail: str
    path: str = ""
    command: str = ""
    """The command that failed, if the gate ran one. `output` is the end of its log."""
    output: str = ""


@dataclass(frozen=True)
class FireEvent:
    event: StageEvent
    stage: Stage


@dataclass(frozen=True)
class RunHook:
    """Run the post hook of `stage`."""

    stage: Stage


@dataclass(frozen=True)
class RunStage:
    stage: Stage


@dataclass(frozen=True)
class ResumeStage:
    active_stage: ActiveStage


@dataclass(frozen=True)
class AbandonStage:
    """The active stage has no attempt left to process, or the user has moved the change on."""


type Action = FireEvent | RunHook | RunStage | ResumeStage | AbandonStage


class Evidence(Enum):
    VERIFICATION = auto()
    REVIEW = auto()


def decide_next_action(
    state: RunState, status: StageStatus, attempt: LastAttempt | None, until: Stage
) -> Action | None:
    """Return the next action, or None once the change has reached the stage `until`.

    `attempt` is the last one at the active stage, if there is such a stage.
    """
    progress = status.progress
    if state.pending_hook_stage:
        return RunHook(Stage(state.pending_hook_stage))
    if state.active_stage:
        return (
            ResumeStage(state.active_stage)
            if can_resume(state, status, attempt)
            else AbandonStage()
        )
    rework = get_pending_rework(state.rework, status)
    if rework and rework.review_iteration and progress[Stage.REVIEW] is StageState.ACTIVE:
        return FireEvent(StageEvent.FAIL, Stage.REVIEW)
    if rework and progress[Stage.APPLY] in FINISHED_STATES:
        return FireEvent(StageEvent.RESET, Stage.APPLY)
    if not (stages := list_remaining_stages(progress, until)):
        return None
    if progress[stages[0]] in (StageState.PENDING, StageState.FAILED):
        return FireEvent(StageEvent.START, stages[0])
    if stages[0] is Stage.INTAKE:
        return FireEvent(StageEvent.FINISH, Stage.INTAKE)
    if stages[0] is Stage.HYDRATE and state.resolution_start:
        return FireEvent(StageEvent.FINISH, Stage.HYDRATE)
    return RunStage(stages[0])


def can_resume(state: RunState, status: StageStatus, attempt: LastAttempt | None) -> bool:
    """Return True if the active stage has an attempt to process, and the user has not moved on."""
    active = state.active_stage
    if not (active and attempt and is_unprocessed(state, attempt, active.iteration)):
        return False
    stage = Stage(active.stage)
    is_unmoved = (
        status.progress[stage] == active.progress[stage]
        and status.get_iteration_count(stage) == active.iteration
    )
    return attempt.is_running or is_unmoved or attempt.outlived_status


def is_unprocessed(state: RunState, attempt: LastAttempt, iteration: int) -> bool:
    """Return True if `attempt` is running, or ended for `iteration` and awaits processing."""
    is_open = attempt.token != state.processed_attempt_token and attempt.iteration == iteration
    return attempt.is_running or is_open


def list_remaining_stages(progress: StageProgress, until: Stage) -> list[Stage]:
    """Return the stages up to `until` that remain. One left pending behind a later one does not."""
    started = [stage.position for stage in STAGES if progress[stage] is not StageState.PENDING]
    return [
        stage
        for stage in STAGES[: until.position + 1]
        if progress[stage] in _OPEN_STATES
        or (progress[stage] is StageState.PENDING and stage.position > max(started, default=-1))
    ]


def get_pending_rework(rework: Rework | None, status: StageStatus) -> Rework | None:
    """Return `rework` if its apply is not yet active.

    One that a review requested lapses once somebody has passed that review, or started another.
    """
    if rework is None or status.get_iteration_count(Stage.APPLY) >= rework.apply_iteration:
        return None
    is_same_review = status.get_iteration_count(Stage.REVIEW) == rework.review_iteration
    is_standing = is_same_review and status.progress[Stage.REVIEW] in _OPEN_STATES
    return rework if is_standing or not rework.review_iteration else None


def get_required_evidence(stage: Stage | None, progress: StageProgress) -> Evidence | None:
    """Return the evidence that a snapshot needs before `stage`, or with None to become final."""
    if stage is Stage.REVIEW:
        return Evidence.VERIFICATION
    is_reviewed = stage is not Stage.APPLY and progress[Stage.REVIEW] is StageState.DONE
    return Evidence.REVIEW if is_reviewed else None


def decide_rework(
    state: RunState, status: StageStatus, failure: GateFailure, budget: int, attempt_token: str
) -> transitions.GateFailed | transitions.ReworkRequested | transitions.ReworkExhausted:
    """Charge `failure` of the attempt `attempt_token` to the rework `budget`."""
    stage = state.active_stage.stage if state.active_stage else Stage.REVIEW.value
    is_apply = stage == Stage.APPLY
    iteration = status.get_iteration_count(Stage.APPLY) + (not is_apply)
    rework = create_rework(state, status, failure, iteration)
    if state.rework_count < budget:
        return (transitions.GateFailed if is_apply else transitions.ReworkRequested)(
            rework, attempt_token
        )
    stop = Stop(
        code=StopCode.REWORK,
        reason=f"the rework budget ({budget}) is spent; last: {failure.reason}",
        stage=stage,
        evidence=failure.detail,
        path=failure.path,
    )
    # After a failed review the retry is another review, since the user may have fixed the code.
    return transitions.ReworkExhausted(stop, rework if is_apply else state.rework, attempt_token)


def create_rework(
    state: RunState, status: StageStatus, failure: GateFailure, apply_iteration: int
) -> Rework:
    """Return the rework for `failure`, which adds to what that apply was already asked to fix."""
    earlier, detail = state.rework, failure.detail
    if state.rework_count >= 2:
        detail += "\n\nTwo fixes of the code have not worked: revise the plan first."
    if earlier and earlier.apply_iteration == apply_iteration:
        return earlier.replace_fields(reason=failure.reason, gate_detail=detail)
    rework = Rework(reason=failure.reason, detail="", apply_iteration=apply_iteration)
    if apply_iteration <= status.get_iteration_count(Stage.APPLY):
        return rework.replace_fields(gate_detail=detail)
    is_after_review = bool(state.active_stage and state.active_stage.stage == Stage.HYDRATE)
    review_iteration = 0 if is_after_review else status.get_iteration_count(Stage.REVIEW)
    return rework.replace_fields(detail=detail, review_iteration=review_iteration)


def decide_merge_rework(
    state: RunState,
    status: StageStatus,
    failure: GateFailure,
    target_commit: str,
    *,
    is_conflict: bool = False,
) -> transitions.MergeConflicted | transitions.ChangeStopped:
    """Decide what follows from the `failure` to merge with `target_commit`.

    A change gets one rework for each commit of its target. Only a failure that is not a textual
    conflict is charged to it.
    """
    is_spent = not is_conflict and state.conflict_count >= MAX_MERGE_FAILURES
    if (
        is_spent
        or target_commit == state.merge_tip
        or state.merge_rework_count >= MAX_MERGE_REWORKS
    ):
        count = max(state.merge_rework_count, state.conflict_count)
        reason = f"{failure.reason}, after {'one rework' if count == 1 else f'{count} reworks'}"
        return transitions.ChangeStopped(
            Stop(code=StopCode.CONFLICT, reason=reason, evidence=failure.detail, path=failure.path)
        )
    rework = Rework(
        reason=failure.reason,
        detail=failure.detail,
        apply_iteration=status.get_iteration_count(Stage.APPLY) + 1,
        merge_commit=target_commit,
    )
    return transitions.MergeConflicted(rework, is_charged=not is_conflict)


def decide_recheck(
    state: RunState, paths: list[str]
) -> transitions.ReviewRepeated | transitions.ChangeStopped:
    """Decide what follows from `paths` having changed since the review."""
    if state.recheck_count < MAX_RECHECKS:
        return transitions.ReviewRepeated()
    listed = truncate_line(", ".join(paths), 120)
    reason = f"files keep changing after review ({listed}); stop whatever writes them"
    return transitions.ChangeStopped(
        Stop(code=StopCode.TAMPERED, reason=reason, stage=Stage.REVIEW, evidence="\n".join(paths))
    )


def decide_passed_review(
    state: RunState, attempt_token: str, snapshot: str
) -> transitions.SnapshotReviewed | transitions.AttemptDiscarded | transitions.ChangeStopped:
    """Decide whether a passing verdict holds for `snapshot`: not if the reviewer edited it."""
    void_attempts = state.active_stage.void_attempts if state.active_stage else ()
    if attempt_token not in void_attempts:
        return transitions.SnapshotReviewed(snapshot)
    if len(void_attempts) <= MAX_VOID_REVIEWS:
        return transitions.AttemptDiscarded(attempt_token)
    reason = "the reviewer edited the code twice, so its verdict is not one on the change"
    stop = Stop(code=StopCode.TAMPERED, reason=reason, stage=Stage.REVIEW)
    return transitions.ChangeStopped(stop, attempt_token)


def decide_resumption(
    stop: Stop, answer: str | None, *, is_explicit: bool
) -> transitions.QuestionAnswered | transitions.StopCleared | transitions.ChangeRetried | None:
    """Return the transition that clears `stop`, or None if it still holds.

    `answer` is the one to its question, if any. `is_explicit` means that the user named the change.
    """
    if stop.code is StopCode.QUESTION:
        return None if answer is None else transitions.QuestionAnswered(answer)
    if not stop.code.requires_explicit_retry:
        return transitions.StopCleared()
    return transitions.ChangeRetried() if is_explicit else None
