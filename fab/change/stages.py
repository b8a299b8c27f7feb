"""The stage state machine: pure functions of a progress map and an event.

An event is valid if `STAGE_TRANSITIONS` lists the stage's current state and `ALLOWED_STATES`
permits the target state. Earlier stages, the score and the plan's checkboxes are not checked.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING

from fab.stage import STAGES, Stage
from supervisor.errors import FabError

if TYPE_CHECKING:
    from fab.formats import Formats


class StageState(StrEnum):
    """The state of one stage."""

    PENDING = "pending"
    ACTIVE = "active"
    READY = "ready"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class StageEvent(StrEnum):
    """An event that changes the state of a stage."""

    START = "start"
    ADVANCE = "advance"
    FINISH = "finish"
    RESET = "reset"
    SKIP = "skip"
    FAIL = "fail"


type StageProgress = Mapping[Stage, StageState]

FINISHED_STATES = frozenset({StageState.DONE, StageState.SKIPPED})
REVIEW_STAGES = frozenset({Stage.REVIEW, Stage.REVIEW_PR})

_COMMON_STATES = frozenset(
    {StageState.PENDING, StageState.ACTIVE, StageState.DONE, StageState.SKIPPED}
)
ALLOWED_STATES: Mapping[Stage, frozenset[StageState]] = {
    Stage.INTAKE: frozenset({StageState.ACTIVE, StageState.READY, StageState.DONE}),
    Stage.APPLY: _COMMON_STATES | {StageState.READY},
    Stage.REVIEW: _COMMON_STATES | {StageState.READY, StageState.FAILED},
    Stage.HYDRATE: _COMMON_STATES | {StageState.READY},
    Stage.SHIP: _COMMON_STATES,
    Stage.REVIEW_PR: _COMMON_STATES | {StageState.FAILED},
}

STAGE_TRANSITIONS: Mapping[StageEvent, tuple[tuple[StageState, ...], StageState]] = {
    StageEvent.START: ((StageState.PENDING, StageState.FAILED), StageState.ACTIVE),
    StageEvent.ADVANCE: ((StageState.ACTIVE,), StageState.READY),
    StageEvent.FINISH: ((StageState.ACTIVE, StageState.READY), StageState.DONE),
    StageEvent.RESET: ((StageState.DONE, StageState.READY, StageState.SKIPPED), StageState.ACTIVE),
    StageEvent.SKIP: ((StageState.PENDING, StageState.ACTIVE), StageState.SKIPPED),
    StageEvent.FAIL: ((StageState.ACTIVE,), StageState.FAILED),
}


class StageTransitionError(FabError):
    """An event that is not valid in the stage's current state."""


def compute_stage_transitions(
    progress: StageProgress, event: StageEvent, stage: Stage, formats: Formats | None = None
) -> dict[Stage, StageState]:
    """Return the stages that `event` changes, in order, with their new states.

    `formats` defaults to those of a project without a pin.
    """
    sources, target = STAGE_TRANSITIONS[event]
    if progress[stage] not in sources or (event is StageEvent.FAIL and stage not in REVIEW_STAGES):
        raise StageTransitionError(
            f"Cannot {event} stage '{stage}' — current state is '{progress[stage]}', "
            "no valid transition"
        )
    if target not in ALLOWED_STATES[stage]:
        raise StageTransitionError(
            f"Cannot {event} stage '{stage}' — target state '{target}' is not allowed "
            "for this stage"
        )
    active_stages = _filter_stages(progress, StageState.ACTIVE)
    if event is StageEvent.START and active_stages and formats and formats.single_active_stage:
        raise StageTransitionError(
            f"Cannot start stage '{stage}' — stage '{active_stages[0]}' is already active"
        )
    later_stages = STAGES[stage.position + 1 :]
    match event:
        case StageEvent.FINISH if formats and stage == formats.last_automatic_stage:
            cascaded = {}
        case StageEvent.FINISH:
            cascaded = {
                s: StageState.ACTIVE for s in later_stages[:1] if progress[s] is StageState.PENDING
            }
        case StageEvent.RESET:
            cascaded = dict.fromkeys(later_stages, StageState.PENDING)
        case StageEvent.SKIP:
            cascaded = {
                s: StageState.SKIPPED for s in later_stages if progress[s] is StageState.PENDING
            }
        case _:
            cascaded = {}
    return {stage: target} | cascaded


def get_current_stage(progress: StageProgress) -> Stage:
    """Return the stage to work on next."""
    in_progress = _filter_stages(progress, StageState.ACTIVE, StageState.READY)
    finished = _filter_stages(progress, *FINISHED_STATES)
    pending = [
        stage
        for stage in _filter_stages(progress, StageState.PENDING)
        if finished and stage.position > finished[-1].position
    ]
    return (in_progress or pending or [Stage.REVIEW_PR])[0]


def get_display_stage(progress: StageProgress) -> tuple[Stage, StageState]:
    """Return the stage and state that summarize `progress` in listings."""
    for state in (StageState.ACTIVE, StageState.FAILED, StageState.READY):
        if stages := _filter_stages(progress, state):
            return stages[0], state
    if finished := _filter_stages(progress, *FINISHED_STATES):
        return finished[-1], progress[finished[-1]]
    return Stage.INTAKE, StageState.PENDING


def find_progress_violations(progress: StageProgress) -> list[str]:
    """Return a message for each invariant that `progress` violates."""
    violations = [
        f"State '{state}' not allowed for stage {stage}"
        for stage, state in progress.items()
        if state not in ALLOWED_STATES[stage]
    ]
    if len(_filter_stages(progress, StageState.ACTIVE)) > 1:
        violations.append("Multiple stages are active (expected 0 or 1)")
    return violations


def _filter_stages(progress: StageProgress, *states: StageState) -> list[Stage]:
    return [stage for stage in STAGES if progress[stage] in states]
