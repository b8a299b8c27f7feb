"""The single reader of a dispatch's state, used by every subcommand and by `fab run`."""

import os
from dataclasses import dataclass
from pathlib import Path

from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError
from supervisor.record import AttemptRecord
from supervisor.state import (
    DispatchState,
    Liveness,
    LivenessReport,
    ResultFileState,
    TerminationReason,
    derive_state,
)
from supervisor.system import processes
from supervisor.workers.factory import create_worker


class NoDispatchError(FabError):
    """A dispatch that has no record."""

    def __init__(self, name: object) -> None:
        super().__init__(
            f"no dispatch for {name} (run `fab dispatch start` for a headless worker, "
            "or `fab dispatch open` for a pane worker, first)"
        )


@dataclass(frozen=True)
class Observation:
    """The state of a dispatch at one time, and the inputs from which it was derived."""

    dispatch: Dispatch
    record: AttemptRecord
    state: DispatchState
    liveness_report: LivenessReport
    exit_code: int | None
    result: ResultFileState
    termination_reason: TerminationReason | None

    @property
    def is_running(self) -> bool:
        """Whether the state is `running`, which includes a worker of unknown liveness."""
        return self.state is DispatchState.RUNNING

    @property
    def is_unreachable(self) -> bool:
        """Whether the state is `running` only because the liveness is unknown."""
        return self.is_running and self.liveness_report.liveness is Liveness.UNKNOWN


def read_observation(dispatch: Dispatch) -> Observation | None:
    """Observe `dispatch` from local information. Return None if it has no record."""
    record = dispatch.load_record()
    while record:
        # Liveness is read first: a worker writes its files before it exits, so a finished one is
        # never reported as orphaned.
        liveness_report = create_worker(dispatch, record).get_liveness()
        exit_code = read_exit_code(dispatch.exit_path)
        result = ResultFileState.ABSENT if record.is_superseding else _read_result_state(dispatch)
        termination_reason = read_termination_reason(dispatch.termination_reason_path)
        state = derive_state(
            pane=record.mode == "pane",
            liveness=liveness_report.liveness,
            exit_code=exit_code,
            result=result,
            termination_reason=termination_reason,
        )
        # A relaunch removes the record before the other files, and a continuation replaces it
        # first. If the record is unchanged, all of the files belonged to this attempt.
        if state is DispatchState.RUNNING or (reloaded := dispatch.load_record()) == record:
            return Observation(
                dispatch, record, state, liveness_report, exit_code, result, termination_reason
            )
        record = reloaded
    return None


def read_exit_code(path: Path) -> int | None:
    """Return the exit code in the file at `path`, or None if it has none."""
    line = _read_first_line(path)
    return int(line) if line.isdecimal() else None


def read_termination_reason(path: Path) -> TerminationReason | None:
    """Return the termination reason in the file at `path`, or None if it has none."""
    line = _read_first_line(path)
    return next((reason for reason in TerminationReason if reason == line), None)


def _read_first_line(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(32).partition(b"\n")[0].decode("ascii", "replace").strip()
    except FileNotFoundError:
        return ""


def _read_result_state(dispatch: Dispatch) -> ResultFileState:
    """Read the result paths in the order in which `collect_result` moves the file."""
    for path in dispatch.uncollected_result_paths:
        if (state := _read_result_file_state(path)) is not ResultFileState.ABSENT:
            return state
    return _read_result_file_state(dispatch.stored_result_path)


def _read_result_file_state(path: Path) -> ResultFileState:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError, NotADirectoryError:
        return ResultFileState.ABSENT
    try:
        if processes.is_open_for_writing(fd):
            return ResultFileState.WRITING
        return (
            ResultFileState.READY
            if os.read(fd, 4096).strip(b"\0 \t\r\n")
            else ResultFileState.ABSENT
        )
    except IsADirectoryError:
        return ResultFileState.ABSENT
    finally:
        os.close(fd)
