"""The recovery policy: a failure's cause and the stored retry counts give one action. No I/O."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from supervisor.state import DispatchState, TerminationReason

type RetryCounts = Mapping[str, int]

RESTART_COUNTER = "restart"


class FailureCause(StrEnum):
    """Why an attempt has no usable result. The value is the attempt's stored outcome."""

    RATE_LIMIT = "limit"
    """A rate or usage limit, which expires."""
    AUTHENTICATION = "login"
    """A login, account or installation error, which only the user can fix."""
    TRANSIENT = "transient"
    """An outage: a server error, an overload or a dropped connection."""
    CONTEXT_FULL = "context"
    CONVERSATION_LOST = "unresumable"
    MESSAGE = "message"
    """Interrupted, to be given a message from the user."""
    NO_RESULT = "incomplete"
    BAD_RESULT = "unreadable"
    CRASHED = "orphaned"
    KILLED = "killed"
    TIMEOUT = "timeout"
    STALLED = "stalled"
    UNCLASSIFIED = "failed"


class RecoveryAction(StrEnum):
    """The action to take after an attempt has failed."""

    RETRY = "retry"
    BACK_OFF = "back-off"
    """Open the provider's circuit breaker, and retry when it allows a launch."""
    STOP_CHANGE = "stop-change"
    STOP_PROVIDER = "stop-provider"


class _Rule(NamedTuple):
    action: RecoveryAction
    counter: str = ""
    max_retries: int = 0


MAX_HANDOVERS = 5
_RESTART_RULE = _Rule(RecoveryAction.RETRY, RESTART_COUNTER, 1)
_RULES = {
    FailureCause.RATE_LIMIT: _Rule(RecoveryAction.BACK_OFF),
    FailureCause.AUTHENTICATION: _Rule(RecoveryAction.STOP_PROVIDER),
    # About 12 hours of probes. It bounds a worker whose own error resembles an outage.
    FailureCause.TRANSIENT: _Rule(RecoveryAction.BACK_OFF, "outage", 150),
    FailureCause.CONTEXT_FULL: _Rule(RecoveryAction.RETRY, "handover", MAX_HANDOVERS),
    # Needs no counter, because the retry is a new conversation, which cannot fail in this way.
    FailureCause.CONVERSATION_LOST: _Rule(RecoveryAction.RETRY),
    FailureCause.MESSAGE: _Rule(RecoveryAction.RETRY),
    FailureCause.KILLED: _Rule(RecoveryAction.STOP_CHANGE),
    FailureCause.NO_RESULT: _Rule(RecoveryAction.RETRY, "no_result", 1),
    FailureCause.BAD_RESULT: _Rule(RecoveryAction.RETRY, "bad_result", 2),
}
_CAUSES_BY_REASON: Mapping[TerminationReason | None, FailureCause] = {
    TerminationReason.KILLED: FailureCause.KILLED,
    TerminationReason.TIMEOUT: FailureCause.TIMEOUT,
    TerminationReason.STALLED: FailureCause.STALLED,
}
_CAUSES_BY_STATE = {
    DispatchState.ORPHANED: FailureCause.CRASHED,
    DispatchState.NO_RESULT: FailureCause.NO_RESULT,
}


def classify_failure(
    state: DispatchState,
    termination_reason: TerminationReason | None,
    reported_cause: FailureCause | None,
) -> FailureCause:
    """Return the cause of a failed attempt. `reported_cause` is the one in the CLI's output."""
    # A CLI that reconnects without end is terminated as stalled.
    if reported_cause and termination_reason is not TerminationReason.KILLED:
        return reported_cause
    return _CAUSES_BY_REASON.get(termination_reason) or _CAUSES_BY_STATE.get(
        state, FailureCause.UNCLASSIFIED
    )


def decide_recovery(cause: FailureCause, counts: RetryCounts) -> RecoveryAction:
    """Return the action for `cause`, given the `counts` of the dispatch's earlier retries."""
    rule = _RULES.get(cause, _RESTART_RULE)
    is_exhausted = rule.counter and counts.get(rule.counter, 0) >= rule.max_retries
    return RecoveryAction.STOP_CHANGE if is_exhausted else rule.action


def count_retry(cause: FailureCause, counts: RetryCounts) -> dict[str, int]:
    """Return `counts` with one more retry for `cause`."""
    counter = _RULES.get(cause, _RESTART_RULE).counter
    return {**counts, counter: counts.get(counter, 0) + 1} if counter else dict(counts)
