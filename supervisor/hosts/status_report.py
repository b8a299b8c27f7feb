"""Parsing and assessment of a host's reports on its attempts. No I/O."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from supervisor.state import Liveness, LivenessReport, TerminationReason

HEARTBEAT_INTERVAL_S = 30

type ExitStatus = tuple[int | None, TerminationReason | None]

# The exit codes are those of `timeout` and of a process that received SIGKILL.
_FINAL_JOB_STATES: dict[str, ExitStatus | None] = {
    "CANCELLED": (None, TerminationReason.KILLED),
    "TIMEOUT": (124, TerminationReason.TIMEOUT),
    "DEADLINE": (124, TerminationReason.TIMEOUT),
    "OUT_OF_MEMORY": (137, None),
    **dict.fromkeys(("BOOT_FAIL", "NODE_FAIL", "PREEMPTED"), (None, None)),
    **dict.fromkeys(("COMPLETED", "FAILED")),
}


class RemoteProcessState(StrEnum):
    """The state of the process that claimed an attempt, as the polled machine observes it."""

    UNCLAIMED = "unclaimed"
    CANCELLED = "void"
    ALIVE = "alive"
    EXITED = "over"
    DEAD = "dead"
    REBOOTED = "rebooted"
    ON_OTHER_NODE = "elsewhere"


@dataclass(frozen=True)
class SlurmJob:
    """One line of `squeue` output."""

    state: str
    id: str
    reason: str = "None"

    @property
    def is_finished(self) -> bool:
        """Whether the job is in a final state."""
        return self.state in _FINAL_JOB_STATES


@dataclass(frozen=True)
class HostReport:
    """A host's report on one attempt. `queue_error` is None if Slurm was not queried."""

    process_state: RemoteProcessState
    log_bytes: int = 0
    result_checksum: str = ""
    idle_s: int | None = None
    heartbeat_age_s: int | None = None
    job: SlurmJob | None = None
    queue_error: str | None = None


@dataclass(frozen=True)
class AttemptAssessment:
    """A liveness and, if Slurm ended the job, the `exit_status` that overrides the wrapper's."""

    liveness_report: LivenessReport
    exit_status: ExitStatus | None = None


def parse_reports(text: str) -> dict[str, HostReport]:
    """Parse the output of `report_attempts` into reports by token."""
    fields: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    now, queue_error = 0, None
    for line in text.splitlines():
        match line.split():
            case ["queue", *words]:
                queue_error = " ".join(words)
            case ["now", seconds]:
                now = int(seconds)
            case ["job", name, state, job_id, *reason]:
                job = SlurmJob(state, job_id, " ".join(reason))
                fields[name.removeprefix("fab-")]["job"] = job
            case ["attempt", token, process_state, active_s, heartbeat_s]:
                fields[token]["process_state"] = RemoteProcessState(process_state)
                if int(heartbeat_s):
                    fields[token] |= {
                        "idle_s": now - int(active_s),
                        "heartbeat_age_s": now - int(heartbeat_s),
                    }
            case ["result", token, *checksum]:
                fields[token]["result_checksum"] = " ".join(checksum)
            case ["log", size, path]:
                fields[path.partition("/")[0]]["log_bytes"] = int(size)
    return {
        t: HostReport(**f, queue_error=queue_error)
        for t, f in fields.items()
        if "process_state" in f
    }


def assess_report(report: HostReport, *, slurm: bool) -> AttemptAssessment | None:
    """Assess an attempt whose launch has finished. Return None if that requires `squeue`."""
    if report.process_state in (RemoteProcessState.EXITED, RemoteProcessState.CANCELLED):
        return _assess_as_gone(
            "it was never started" if report.process_state is RemoteProcessState.CANCELLED else ""
        )
    if slurm:
        return None if report.queue_error is None else _assess_job(report)
    return {
        RemoteProcessState.ALIVE: AttemptAssessment(LivenessReport(Liveness.ALIVE)),
        RemoteProcessState.ON_OTHER_NODE: _assess_as_unknown(
            "it was started on another machine that answers to this name"
        ),
        RemoteProcessState.REBOOTED: _assess_as_gone("the host has rebooted"),
        RemoteProcessState.UNCLAIMED: _assess_as_gone("it was never started"),
        RemoteProcessState.DEAD: _assess_as_gone(""),
    }[report.process_state]


def _assess_job(report: HostReport) -> AttemptAssessment:
    job = report.job
    if report.queue_error:
        return _assess_as_unknown(report.queue_error)
    if job and not job.is_finished:
        reason = "" if job.reason == "None" else f": {job.reason}"
        detail = "" if job.state == "RUNNING" else job.state.lower() + reason
        return AttemptAssessment(LivenessReport(Liveness.ALIVE, detail))
    if job and job.state == "COMPLETED":
        return _assess_as_unknown(
            f"job {job.id} has ended, but shared storage does not show its files yet"
        )
    if job:
        detail = f"Slurm job {job.id} ended as {job.state}"
        if report.process_state is RemoteProcessState.UNCLAIMED and job.state == "FAILED":
            detail += " before fab's script began; the nodes must see the host's root"
        return AttemptAssessment(
            LivenessReport(Liveness.GONE, detail), _FINAL_JOB_STATES[job.state]
        )
    # A controller that has lost its state forgets jobs that still run.
    has_heartbeat = (
        report.heartbeat_age_s is not None and report.heartbeat_age_s < 3 * HEARTBEAT_INTERVAL_S
    )
    if report.process_state is RemoteProcessState.ALIVE or (
        report.process_state is RemoteProcessState.ON_OTHER_NODE and has_heartbeat
    ):
        return AttemptAssessment(LivenessReport(Liveness.ALIVE, "Slurm has forgotten the job"))
    return _assess_as_gone("Slurm has no such job")


def _assess_as_gone(detail: str) -> AttemptAssessment:
    return AttemptAssessment(LivenessReport(Liveness.GONE, detail))


def _assess_as_unknown(cause: str) -> AttemptAssessment:
    return AttemptAssessment(build_unreachable_report(cause))


def build_unreachable_report(cause: object) -> LivenessReport:
    """Return the report for a host that is unreachable because of `cause`."""
    return LivenessReport(Liveness.UNKNOWN, f"unreachable: {cause}")
