"""The recovery policy and the circuit breaker's back-off."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.rate_limits import compute_rate_limit
from supervisor.recovery import (
    FailureCause,
    RecoveryAction,
    classify_failure,
    count_retry,
    decide_recovery,
)
from supervisor.state import DispatchState, TerminationReason

MAX_RETRIES = {"context": 5, "incomplete": 1, "unreadable": 2, "restart": 1, "killed": 0}
RESTART_CAUSES = ("orphaned", "timeout", "stalled", "failed")


@given(st.lists(st.sampled_from(FailureCause), max_size=40))
def test_each_cause_spends_only_its_own_retries(causes):
    counts, retries = {}, Counter()
    for cause in causes:
        group = "restart" if cause in RESTART_CAUSES else cause.value
        action = decide_recovery(cause, counts)
        assert (action is RecoveryAction.STOP_CHANGE) == (retries[group] == MAX_RETRIES.get(group))
        assert (action is RecoveryAction.STOP_PROVIDER) == (cause == "login")
        assert (action is RecoveryAction.BACK_OFF) == (cause in ("limit", "transient"))
        if action is not RecoveryAction.STOP_CHANGE:
            counts = count_retry(cause, counts)
            retries[group] += 1


@pytest.mark.parametrize(
    ("state", "reason", "reported_cause", "expected_cause"),
    [
        (DispatchState.FAILED, None, None, "failed"),
        (DispatchState.NO_RESULT, None, None, "incomplete"),
        (DispatchState.FAILED, TerminationReason.TIMEOUT, None, "timeout"),
        (DispatchState.FAILED, TerminationReason.STALLED, FailureCause.TRANSIENT, "transient"),
        (DispatchState.ORPHANED, TerminationReason.KILLED, FailureCause.TRANSIENT, "killed"),
    ],
)
def test_failure_is_classified(state, reason, reported_cause, expected_cause):
    assert classify_failure(state, reason, reported_cause) == expected_cause


def test_outage_backoff_doubles_with_jitter_and_keeps_its_start_time():
    breaker, delays = None, []
    for now_s in range(1000, 12_000, 1000):
        breaker = compute_rate_limit(
            breaker, now_s - 1, now_s, None, "500", is_outage=True, jitter=0.25
        )
        delays.append((breaker.until_s - now_s) / 0.75)
    assert delays == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert breaker.outage_since_s == 1000
