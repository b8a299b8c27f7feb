"""The derivation of a dispatch's state from its files and its worker's liveness. No I/O."""

from dataclasses import dataclass
from enum import StrEnum

# A running worker that has been idle for this long is reported as quiet.
QUIET_AFTER_S = 60


class DispatchState(StrEnum):
    """The state that `fab dispatch status` prints."""

    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    NO_RESULT = "failed (no-result)"
    ORPHANED = "orphaned"


class Liveness(StrEnum):
    """Whether a worker's processes exist."""

    ALIVE = "alive"
    GONE = "gone"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class LivenessReport:
    """A worker's liveness. `detail` says why it is unknown, or why the worker is inactive."""

    liveness: Liveness
    detail: str = ""


class ResultFileState(StrEnum):
    """The state of a result file. An empty file counts as absent."""

    ABSENT = "absent"
    WRITING = "writing"
    READY = "ready"


class TerminationReason(StrEnum):
    """The reason for which fab terminated a running worker."""

    KILLED = "killed"
    TIMEOUT = "timeout"
    STALLED = "stalled"
    GRACE_EXPIRED = "lingered"


def derive_state(
    *,
    pane: bool,
    liveness: Liveness,
    exit_code: int | None,
    result: ResultFileState,
    termination_reason: TerminationReason | None = None,
) -> DispatchState:
    """Return the state. A worker of unknown liveness is running until its files show otherwise."""
    pending_state = DispatchState.ORPHANED if liveness is Liveness.GONE else DispatchState.RUNNING
    if termination_reason is TerminationReason.KILLED:
        # A result or exit code that was written during termination is ignored.
        return pending_state
    if pane and exit_code and liveness is Liveness.GONE and result is not ResultFileState.READY:
        # A pane has an exit code only if fab closed it, for a timeout or a limit.
        return DispatchState.FAILED
    if pane or termination_reason is TerminationReason.GRACE_EXPIRED:
        return DispatchState.DONE if result is ResultFileState.READY else pending_state
    if exit_code is None:
        return pending_state
    if exit_code:
        return DispatchState.FAILED
    return {
        ResultFileState.READY: DispatchState.DONE,
        ResultFileState.WRITING: DispatchState.RUNNING,
        ResultFileState.ABSENT: DispatchState.NO_RESULT,
    }[result]
