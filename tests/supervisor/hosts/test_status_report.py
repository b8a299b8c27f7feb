"""Parsing and assessment of host reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.hosts.status_report import (
    HostReport,
    RemoteProcessState,
    SlurmJob,
    assess_report,
    parse_reports,
)
from supervisor.state import Liveness, TerminationReason

NON_FINAL_JOB_STATES = [
    "PENDING",
    "RUNNING",
    "SUSPENDED",
    "COMPLETING",
    "CONFIGURING",
    "REQUEUED",
    "SOMETHING_NEW",
]
NON_FINAL_PROCESS_STATES = st.sampled_from(
    [
        process_state
        for process_state in RemoteProcessState
        if process_state not in (RemoteProcessState.EXITED, RemoteProcessState.CANCELLED)
    ]
)


def test_reports_are_parsed_by_token_and_other_jobs_are_ignored():
    text = (
        "queue\njob fab-t1 PENDING 7 Nodes are DOWN\njob my own job RUNNING 8 None\n"
        "now 100\nattempt t1 unclaimed 0 0\nattempt t2 elsewhere 40 90\nresult t2 123 16\n"
        "log   12 t2/run.log\nlog 12 total\n"
    )
    request = SlurmJob("PENDING", "7", "Nodes are DOWN")
    assert parse_reports(text) == {
        "t1": HostReport(RemoteProcessState.UNCLAIMED, job=request, queue_error=""),
        "t2": HostReport(RemoteProcessState.ON_OTHER_NODE, 12, "123 16", 60, 10, None, ""),
    }


@pytest.mark.parametrize(
    ("state", "liveness", "exit_status"),
    [
        ("CANCELLED", Liveness.GONE, (None, TerminationReason.KILLED)),
        ("TIMEOUT", Liveness.GONE, (124, TerminationReason.TIMEOUT)),
        ("OUT_OF_MEMORY", Liveness.GONE, (137, None)),
        ("PREEMPTED", Liveness.GONE, (None, None)),
        ("FAILED", Liveness.GONE, None),
        ("COMPLETED", Liveness.UNKNOWN, None),
    ],
)
def test_final_job_state_determines_liveness_and_exit_status(state, liveness, exit_status):
    assessment = assess_report(
        HostReport(RemoteProcessState.ON_OTHER_NODE, job=SlurmJob(state, "7"), queue_error=""),
        slurm=True,
    )
    assert (assessment.liveness_report.liveness, assessment.exit_status) == (liveness, exit_status)


@pytest.mark.parametrize(("age_s", "liveness"), [(5, Liveness.ALIVE), (500, Liveness.GONE)])
def test_job_unknown_to_slurm_is_alive_while_heartbeat_is_recent(age_s, liveness):
    report = HostReport(RemoteProcessState.ON_OTHER_NODE, heartbeat_age_s=age_s, queue_error="")
    assert assess_report(report, slurm=True).liveness_report.liveness is liveness


@given(
    NON_FINAL_PROCESS_STATES,
    st.sampled_from(NON_FINAL_JOB_STATES),
    st.sampled_from([None, "", "no controller"]),
)
def test_a_job_is_never_gone_while_it_is_queued_or_the_queue_is_unread(process_state, state, error):
    request = SlurmJob(state, "7") if error == "" else None
    assessment = assess_report(
        HostReport(process_state, job=request, queue_error=error), slurm=True
    )
    assert assessment is None or assessment.liveness_report.liveness is not Liveness.GONE
