"""Every way in which a change's run state can change, as values. `machine` applies them."""

from collections.abc import Mapping
from dataclasses import dataclass

from fab.run_state.model import (
    ActiveStage,
    CommitRange,
    FailedGate,
    IntegrityReport,
    Review,
    Rework,
    RunState,
    Stop,
    WaitReason,
)
from supervisor.system.processes import ProcessIdentity

# Ownership


@dataclass(frozen=True)
class ChangeClaimed:
    name: str
    owner: ProcessIdentity
    flags: tuple[str, ...]


@dataclass(frozen=True)
class ChangeReleased:
    """The owner releases its claim."""


@dataclass(frozen=True)
class RunStarted:
    """A run begins to work on the change, in a worktree or `is_in_place`."""

    is_in_place: bool


@dataclass(frozen=True)
class TargetReached:
    """The run has nothing more to do for the change."""


@dataclass(frozen=True)
class WaitChanged:
    reason: WaitReason | None


@dataclass(frozen=True)
class CostsRecorded:
    """`costs` are in dollars, by attempt token. None starts the count again."""

    costs: Mapping[str, float] | None


# The worktree


@dataclass(frozen=True)
class BranchCreated:
    branch_point: str


@dataclass(frozen=True)
class WorktreeCreated:
    """The worktree is about to be made from its branch, which may have an earlier status."""

    keeps_rework: bool


@dataclass(frozen=True)
class SetupCompleted:
    """`run.copy` and `run.setup` have succeeded."""


@dataclass(frozen=True)
class DirectorySynced:
    digests: Mapping[str, str]


@dataclass(frozen=True)
class ProgressSuperseded:
    """The checkout's status is ahead of the worktree's, which resets budgets and evidence."""


@dataclass(frozen=True)
class ChangeDiscarded:
    """The user has deleted the worktree and the branch."""


# Stages


@dataclass(frozen=True)
class StageStarted:
    active_stage: ActiveStage
    base_revision: str


@dataclass(frozen=True)
class StageEnded:
    """The stage has passed, or the user has moved the change on."""


@dataclass(frozen=True)
class SingleStageEnded:
    """`fab dispatch run` has finished. `rework` is for the apply that its caller may start."""

    attempt_token: str
    rework: Rework | None


@dataclass(frozen=True)
class ReviewVoided:
    """The review attempt `attempt_token` has edited the code."""

    attempt_token: str


@dataclass(frozen=True)
class AttemptDiscarded:
    attempt_token: str


@dataclass(frozen=True)
class HookScheduled:
    """The post hook of `stage` is due. An empty `stage` means that it has passed."""

    stage: str


@dataclass(frozen=True)
class SummaryRecorded:
    summary: str


# Evidence


@dataclass(frozen=True)
class VerificationEnded:
    """`snapshot` has passed. It is empty if verification failed."""

    snapshot: str


@dataclass(frozen=True)
class SnapshotReviewed:
    """`snapshot` has passed review, or differs from one that has only by permitted writes."""

    snapshot: str


@dataclass(frozen=True)
class ReviewRecorded:
    review: Review


@dataclass(frozen=True)
class IntegrityChecked:
    """`report` is None while the checks run, and after they have failed."""

    report: IntegrityReport | None


@dataclass(frozen=True)
class HiddenSourcesFound:
    paths: tuple[str, ...]


@dataclass(frozen=True)
class ReviewRepeated:
    """The files have changed since the review."""


# Rework


@dataclass(frozen=True)
class FailureRecorded:
    failed_gate: FailedGate


@dataclass(frozen=True)
class FailuresResolved:
    """The gates of `stage` have passed, and the lessons of their failures are stored."""

    stage: str


@dataclass(frozen=True)
class GateFailed:
    """A gate has rejected an attempt of apply, which continues with another."""

    rework: Rework
    attempt_token: str


@dataclass(frozen=True)
class ReworkRequested:
    """A review, or the verification before one, sends the change back to apply."""

    rework: Rework
    attempt_token: str


@dataclass(frozen=True)
class ReworkExhausted:
    stop: Stop
    rework: Rework | None
    attempt_token: str


@dataclass(frozen=True)
class ReworkUpdated:
    """The pending rework is set or amended, at no cost to a budget."""

    rework: Rework


@dataclass(frozen=True)
class ChangeRequestsTaken:
    """The reviews `keys` of the change's pull request have been given to a worker."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
class IntakeEdited:
    rework: Rework


@dataclass(frozen=True)
class RevisionRequested:
    """The user has asked for the correction `comment`, which renews the budgets."""

    comment: str
    rework: Rework


@dataclass(frozen=True)
class MergeConflicted:
    """The final commit conflicts with its target, or fails verification once merged."""

    rework: Rework
    is_charged: bool = True


@dataclass(frozen=True)
class ResolutionStarted:
    """The reviewed work has been merged with its target, as the tree `snapshot`."""

    snapshot: str


# Candidates


@dataclass(frozen=True)
class CandidatesStarted:
    count: int


@dataclass(frozen=True)
class CandidateWon:
    number: int


@dataclass(frozen=True)
class WinnerAdopted:
    """The change takes over the reviewed `snapshot` and the budget of the candidate `winner`."""

    winner: RunState
    snapshot: str
    base_revision: str


@dataclass(frozen=True)
class CandidatesRemoved:
    """No candidate's worktree or run state is left."""


# Merging


@dataclass(frozen=True)
class ChangeFinalized:
    commit: str


@dataclass(frozen=True)
class ChangeReopened:
    """The final commit is about to be replaced. `coauthors` have contributed to the next one."""

    coauthors: tuple[str, ...] = ()


@dataclass(frozen=True)
class ApprovalRequested:
    """`request` is what `fab approve` approves once the change has stopped for it."""

    request: CommitRange


@dataclass(frozen=True)
class ChangeMerged:
    commit: str


# Stops


@dataclass(frozen=True)
class ChangeStopped:
    """With an `attempt_token`, a retry starts a new attempt instead of processing that one."""

    stop: Stop
    attempt_token: str = ""


@dataclass(frozen=True)
class QuestionAnswered:
    answer: str


@dataclass(frozen=True)
class StopCleared:
    """The cause of the stop may have passed, and no worker is paid to find out."""


@dataclass(frozen=True)
class ResultCorrected:
    """The user has corrected an unreadable result, so its attempt is processed again."""


@dataclass(frozen=True)
class ChangeRetried:
    """The user has named the change, which renews its budgets."""


type Transition = (
    ChangeClaimed | ChangeReleased | RunStarted | TargetReached | WaitChanged | CostsRecorded
    | BranchCreated | WorktreeCreated | SetupCompleted | DirectorySynced | ProgressSuperseded
    | ChangeDiscarded | StageStarted | StageEnded | SingleStageEnded | ReviewVoided
    | AttemptDiscarded | HookScheduled | SummaryRecorded | VerificationEnded | SnapshotReviewed
    | HiddenSourcesFound | ReviewRepeated | GateFailed | ReworkRequested | ReworkExhausted
    | ChangeRequestsTaken
    | ReworkUpdated | IntakeEdited | MergeConflicted | CandidatesStarted | CandidateWon
    | WinnerAdopted | CandidatesRemoved | ChangeFinalized | ChangeReopened | ChangeMerged
    | ChangeStopped | QuestionAnswered | StopCleared | ChangeRetried
    | ReviewRecorded | FailureRecorded | FailuresResolved
    | ResolutionStarted | RevisionRequested
    | ResultCorrected
    | IntegrityChecked | ApprovalRequested
)  # fmt: skip
