"""What a run records about a change beyond its status: evidence, budgets and the reason to stop.

Aliases are the keys in `.fab-run/changes/ID.json`, which docs/files.md describes.
"""

from enum import StrEnum
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from readiness.errors import PaneError
from supervisor import timestamps
from supervisor.errors import FabError, describe_error
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity


class StoredModel(
    BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
):
    """An immutable value that is stored as JSON, under its fields' aliases."""

    def replace_fields(self, **values: object) -> Self:
        """Return a copy with `values` in place of those fields."""
        assert values.keys() <= type(self).model_fields.keys(), values.keys()
        return self.model_copy(update=values)


class StopCode(StrEnum):
    """The class of the reason why a change stopped."""

    GATE = "gate"
    WORKER = "worker"
    RESULT = "result"
    LOGIN = "login"
    PROVIDER = "provider"
    REWORK = "rework"
    QUESTION = "question"
    TAMPERED = "tampered"
    HUMAN = "human"
    APPROVAL = "approval"
    COMMAND = "command"
    BASE = "base"
    CONFLICT = "conflict"
    LANDING = "landing"
    BUDGET = "budget"
    DEPENDENCY = "dependency"
    CLAIMED = "claimed"
    CANCELLED = "cancelled"
    ERROR = "error"

    @property
    def requires_explicit_retry(self) -> bool:
        """Whether `fab run --all` skips this stop, and only `fab run ID` retries it."""
        return self in _EXPLICIT_RETRY_CODES


# Retrying one of these pays a worker to repeat itself.
_EXPLICIT_RETRY_CODES = frozenset(
    {StopCode.WORKER, StopCode.RESULT, StopCode.REWORK, StopCode.TAMPERED, StopCode.CONFLICT}
    | {StopCode.CANCELLED}
)


class Stop(StoredModel, frozen=True):
    """Why a change needs the user. `evidence` is an excerpt of the file at `path`."""

    code: Annotated[StopCode, Field(alias="why")]
    reason: str
    stage: str = ""
    evidence: str = ""
    path: str = ""
    at: str = Field(default_factory=timestamps.format_timestamp)


class StoppedError(FabError):
    """One change cannot continue without the user. Other changes are not affected."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.reason)
        self.stop = stop


def create_stop(error: BaseException) -> Stop:
    """Return the stop for any `error` that was raised while one change was being run."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, StoppedError):
        return error.stop
    if isinstance(error, FileNotFoundError) and "/.fab-run/" in str(error.filename):
        cause = ".fab-run/ was deleted during the run, as by `git clean -x`"
        return Stop(code=StopCode.ERROR, reason=f"{cause}; no work is lost, so run it again")
    if isinstance(error, FabError | PaneError | OSError):
        return Stop(code=StopCode.ERROR, reason=describe_error(error))
    import traceback

    reason = f"fab itself failed ({error!r}); please report it"
    trace = "".join(traceback.format_exception(error))
    return Stop(code=StopCode.ERROR, reason=reason, evidence=trace)


class Rework(StoredModel, frozen=True):
    """What the apply of `apply_iteration` must fix."""

    reason: str
    detail: str
    """Why that apply was requested, for its prompt."""
    apply_iteration: int
    review_iteration: int = 0
    """The review that requested it, or 0 if none did."""
    gate_detail: Annotated[str, Field(alias="latest")] = ""
    """What a gate reported about that apply's last attempt."""
    merge_commit: Annotated[str, Field(alias="merge")] = ""
    """A commit that the change is rebased onto first."""
    conflicts: Annotated[tuple[str, ...], Field(alias="conflicted")] = ()
    conflict_tree: str = ""
    """The snapshot, with its conflict markers, that the apply starts from."""


class FailedGate(StoredModel, frozen=True):
    """One failure at a gate of `stage`. `command` and `error` are normalized and redacted."""

    fingerprint: str
    stage: str
    command: str
    error: str
    attempt_key: str
    """Distinguishes another failure from the same one, processed again after a kill."""
    is_resolved: Annotated[bool, Field(alias="resolved")] = False


class ActiveStage(StoredModel, frozen=True):
    """A stage that has a worker, or an attempt that is not yet processed."""

    stage: str
    iteration: int
    progress: dict[str, str]
    """The state of every stage before the worker ran."""
    revision: Annotated[str, Field(alias="mark")]
    """The snapshot, or the revision of the user's own tree, before the worker ran."""
    void_attempts: Annotated[tuple[str, ...], Field(alias="edited_by")] = ()
    """The tokens of the review attempts that edited the code."""
    human: dict[str, bool] = {}
    """Written by format 1 only: the `### Human` items, which the saved plan now holds."""


class Review(StoredModel, frozen=True):
    """The outcome of the review of `iteration`, and the findings that it left open."""

    iteration: int
    is_passed: Annotated[bool, Field(alias="passed")]
    summary: str = ""
    must_fix: tuple[str, ...] = ()
    should_fix: tuple[str, ...] = ()
    nice_to_have: tuple[str, ...] = ()
    snapshot: str = ""
    """The tree that was reviewed. If it is empty, the next review covers the whole change."""
    base: str = ""
    """The commit or tree that `snapshot` is based on."""


class IntegrityReport(StoredModel, frozen=True):
    """What the checks of test integrity found in `snapshot`, which has passed them."""

    snapshot: str
    warnings: tuple[str, ...] = ()
    edited_tests: dict[str, str] = {}
    """The plan's entry, if any, for each existing test file that is edited or deleted."""
    base_tests: Literal["pass", "fail", "unknown"] = "unknown"
    """The result of verification with the base's version of `edited_tests`."""
    base_tests_output: str = ""
    regression: Literal["", "pass", "fail", "absent", "unknown"] = ""
    """For a fix, the result of verification with its tests and the base's source."""
    regression_output: str = ""

    def list_findings(self) -> list[str]:
        """Return one line for each finding, for the reviewer and the report."""
        findings = list(self.warnings)
        if self.edited_tests:
            findings.append(_BASE_TESTS_DESCRIPTIONS[self.base_tests])
        for path, entry in self.edited_tests.items():
            findings.append(f"{path}: existing test is changed{entry and f'; declared: {entry}'}")
        return findings + ([_REGRESSION_DESCRIPTIONS[self.regression]] if self.regression else [])


_BASE_TESTS_DESCRIPTIONS = {
    "pass": "verification still passes with the base's version of the changed tests",
    "fail": "tested behaviour is altered: verification fails with the base's version of the tests",
    "unknown": "the base's version of the changed tests could not be verified in a clean checkout",
}
_REGRESSION_DESCRIPTIONS = {
    "fail": "the fix's new tests fail on the base's source, as they should",
    "pass": "the fix's new tests pass on the base's source, so they do not reproduce the bug",
    "absent": "the fix adds no line to a test file",
    "unknown": "the fix's new tests could not be run on the base's source",
}


class CommitRange(NamedTuple):
    """The work that `commit` adds to `base`."""

    base: str
    commit: str


class WaitReason(NamedTuple):
    """What delays a change without stopping it."""

    message: str
    needs_user: bool = False


def _parse_wait_reason(value: object) -> object:
    if not isinstance(value, str):
        return value
    kind, _, message = value.partition(": ")
    return WaitReason(message, kind == "person")


def _format_wait_reason(reason: WaitReason) -> str:
    return f"{'person' if reason.needs_user else 'turn'}: {reason.message}"


type _StoredWaitReason = Annotated[
    WaitReason, BeforeValidator(_parse_wait_reason), PlainSerializer(_format_wait_reason)
]


class RunState(StoredModel, frozen=True, extra="forbid"):
    """The run state of one change. Only `machine.apply_transition` derives one from another."""

    name: str = ""
    owner_process: Annotated[ProcessIdentity | None, Field(alias="driver")] = None
    flags: tuple[str, ...] = ()
    is_in_place: Annotated[bool, Field(alias="in_place")] = False
    branch_point: Annotated[str, Field(alias="start")] = ""
    is_setup_complete: Annotated[bool, Field(alias="prepared")] = False
    synced_digests: Annotated[dict[str, str], Field(alias="carried")] = {}
    base_revision: Annotated[str, Field(alias="base")] = ""
    active_stage: Annotated[ActiveStage | None, Field(alias="working")] = None
    processed_attempt_token: Annotated[str, Field(alias="judged")] = ""
    rework_count: Annotated[int, Field(alias="cycles")] = 0
    conflict_count: Annotated[int, Field(alias="conflicts")] = 0
    merge_rework_count: Annotated[int, Field(alias="merge_reworks")] = 0
    merge_tip: str = ""
    """The target's commit for which it last went back to apply."""
    resolution_start: str = ""
    """The merged tree, if only the edits since then need review, and hydrate still holds."""
    taken_change_requests: tuple[str, ...] = ()
    """The reviews of its pull request whose requests a worker has been given."""
    rework: Rework | None = None
    failed_gates: tuple[FailedGate, ...] = ()
    revisions: tuple[str, ...] = ()
    """The comments of `fab revise`, which amend the intake."""
    answers: tuple[tuple[str, str], ...] = ()
    pending_hook_stage: Annotated[str, Field(alias="hook_due")] = ""
    candidate_count: Annotated[int, Field(alias="race")] = 0
    winning_candidate: Annotated[int, Field(alias="winner")] = 0
    verified_snapshot: Annotated[str, Field(alias="verified")] = ""
    reviewed_snapshot: Annotated[str, Field(alias="reviewed")] = ""
    last_review: Review | None = None
    integrity: IntegrityReport | None = None
    approval_request: CommitRange | None = None
    recheck_count: Annotated[int, Field(alias="rechecks")] = 0
    hidden_sources: Annotated[tuple[str, ...], Field(alias="hidden")] = ()
    summary: str = ""
    coauthors: tuple[str, ...] = ()
    final_commit: Annotated[str, Field(alias="sealed")] = ""
    excluded_paths: Annotated[tuple[str, ...], Field(alias="parted")] = ()
    """Written by format 1 only: the user's uncommitted files, which the branch's refs now give."""
    is_finalized: Annotated[bool, Field(alias="settled")] = False
    merge_commit: Annotated[str, Field(alias="landed")] = ""
    attempt_costs: Annotated[dict[str, float], Field(alias="run_cost")] = {}
    wait_reason: Annotated[_StoredWaitReason | None, Field(alias="waiting")] = None
    stop: Stop | None = None

    @property
    def has_live_owner(self) -> bool:
        return self.owner_process is not None and processes.is_alive(self.owner_process)

    @property
    def is_waiting_for_user(self) -> bool:
        return self.wait_reason is not None and self.wait_reason.needs_user

    def get_rework_text(self, stage: str, iteration: int) -> str:
        """Return what the worker of this `iteration` of `stage` is told about earlier ones."""
        rework = self.rework
        if stage != "apply" or rework is None or rework.apply_iteration != iteration:
            return ""
        return f"{rework.detail}\n\n{rework.gate_detail}".strip()
