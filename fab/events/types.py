"""The schema of each event kind, which `EventLog` validates against and docs/watching.md lists.

The models only validate. Events are stored, printed and read as dictionaries, so that the key
order is the emitter's and readers do not import pydantic.
"""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict

from fab.run_state.model import StopCode


class BaseEvent(BaseModel):
    """The fields that any event may have, besides `ts`, `time`, `event` and `message`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    change: str | None = None
    name: str | None = None
    candidate: int | None = None


class ChangeEvent(BaseEvent):
    """An event that is always about one change."""

    change: str
    name: str


class RunStartedEvent(BaseEvent):
    """The start of a run that takes `changes` to the stage `until`."""

    pid: int
    changes: list[str]
    until: str
    jobs: int


class ChangeStartedEvent(ChangeEvent):
    """A change that has a slot and the working tree `tree`."""

    tree: str


class AttemptEvent(ChangeEvent):
    """An event about one attempt at a stage."""

    stage: str
    attempt: int


class WorkerStartedEvent(AttemptEvent):
    """The launch of an attempt. `attach` is the command that attaches to a remote pane."""

    provider: str
    model: str
    mode: str
    host: str | None = None
    pid: int | None = None
    pane: str | None = None
    attach: str | None = None


class WorkerAdoptedEvent(AttemptEvent):
    """A running worker that a new run has taken over."""


class PromptDeliveredEvent(ChangeEvent):
    """A pane that has accepted its prompt."""

    stage: str
    pane: str


class WorkerResumedEvent(ChangeEvent):
    """An idle pane that is active again."""

    stage: str
    pane: str


class WorkerEndedEvent(AttemptEvent):
    """The end of an attempt, with the usage that the agent CLI reported."""

    provider: str
    model: str
    mode: str
    host: str | None = None
    started_at: str
    ended_at: str
    duration_s: float
    state: str
    exit: int | None = None
    outcome: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class VerifyingEvent(ChangeEvent):
    """The start of verification. Verification of a merge has no `stage`."""

    stage: str | None = None


class VerificationFlakyEvent(BaseEvent):
    """A `command` that failed with `output`, and then passed on the same tree."""

    command: str
    output: str


class StageFinishedEvent(ChangeEvent):
    """A stage that has passed its gates. `size` is the change's, if its status has one."""

    stage: str
    size: str | None = None


class ReworkEvent(ChangeEvent):
    """A return to apply. One caused by a merge has no `stage` and no `cycle`."""

    stage: str | None = None
    cycle: int | None = None
    reason: str


class IntakeEditedEvent(ChangeEvent):
    """A change that returns to apply because the user has edited its intake."""


class WaitingEvent(ChangeEvent):
    """A change that is blocked but not stopped."""

    stage: str | None = None
    needs_person: bool
    pane: str | None = None
    screen: str | None = None


class ProviderHeldEvent(ChangeEvent):
    """A provider that is held until the timestamp `until`. `model` is set if only it is held."""

    provider: str
    model: str | None = None
    until: str


class RaceWonEvent(ChangeEvent):
    """The first candidate of a `--best-of` run that has passed review."""


class ChangeLandedEvent(ChangeEvent):
    """A change that is merged into `branch` as `commit`."""

    branch: str
    commit: str
    pr: str | None = None


class ChangeFinishedEvent(ChangeEvent):
    """A change that has reached the run's target stage. `branch` holds its unmerged work."""

    branch: str | None = None


class ChangeStoppedEvent(ChangeEvent):
    """A change that cannot continue. `why` is the stop code, and `path` the evidence file."""

    stage: str | None = None
    why: StopCode
    reason: str
    path: str | None = None


class RunFinishedEvent(BaseEvent):
    """The normal end of a run, with the ids that reached the target stage or stopped."""

    reached: list[str]
    stopped: list[str]
    cost_usd: float | None = None


class NoticeEvent(BaseEvent):
    """An informational message."""

    pr: str | None = None
    paths: list[str] | None = None


class WarningEvent(BaseEvent):
    """A failure after which the run continues. `ref` is a git ref that preserves files."""

    stage: str | None = None
    paths: list[str] | None = None
    ref: str | None = None


class UnreadableEvent(BaseEvent):
    """The placeholder that a reader yields for a corrupt line."""


EVENT_MODELS: Mapping[str, type[BaseEvent]] = {
    "run-started": RunStartedEvent,
    "change-started": ChangeStartedEvent,
    "worker-started": WorkerStartedEvent,
    "worker-adopted": WorkerAdoptedEvent,
    "prompt-delivered": PromptDeliveredEvent,
    "worker-resumed": WorkerResumedEvent,
    "worker-ended": WorkerEndedEvent,
    "verifying": VerifyingEvent,
    "verification-flaky": VerificationFlakyEvent,
    "stage-finished": StageFinishedEvent,
    "rework": ReworkEvent,
    "intake-edited": IntakeEditedEvent,
    "waiting": WaitingEvent,
    "provider-held": ProviderHeldEvent,
    "race-won": RaceWonEvent,
    "change-landed": ChangeLandedEvent,
    "change-finished": ChangeFinishedEvent,
    "change-stopped": ChangeStoppedEvent,
    "run-finished": RunFinishedEvent,
    "notice": NoticeEvent,
    "warning": WarningEvent,
    "unreadable": UnreadableEvent,
}


def validate_event(kind: str, fields: Mapping[str, object]) -> None:
    """Raise `ValueError` if `kind` is unknown, or if `fields` do not match its model."""
    if kind not in EVENT_MODELS:
        raise ValueError(f'unknown event kind "{kind}"; add its model to {__name__}')
    EVENT_MODELS[kind].model_validate(fields)
