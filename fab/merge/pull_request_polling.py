"""Waiting for a pull request, by polling GitHub with back-off."""

import itertools
import math
import time
from collections.abc import Callable

import anyio

from fab.change.resolve import Change
from fab.config.cascade import read_config
from fab.merge.pull_request_retry import INITIAL_DELAY_S, RetryPolicy, sleep_with_backoff
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.ship.checks import CheckResult
from fab.ship.merge_queue import QueueState, fetch_queue_state
from fab.ship.pull_requests import PullRequest, PullRequestClient
from supervisor import timestamps

POLL_TIMEOUT_S = 2 * 3600
# A pull request leaves the merge queue a moment before GitHub reports it as merged.
_DEQUEUE_GRACE_S = 3.0


class ChecksFailedError(StoppedError):
    """A check of the pull request has failed."""


def build_merge_error(reason: str) -> StoppedError:
    """Return the error that stops a change whose pull request cannot be merged for `reason`."""
    return StoppedError(Stop(code=StopCode.LANDING, reason=reason))


class PullRequestPoller:
    """One change's pull request. Every wait also ends when that is merged or closed.

    The settle interval is measured between this object's own reads, on the monotonic clock, so
    neither clock skew nor a restart shortens it. `on_wait` receives what a wait is for.
    """

    def __init__(
        self,
        client: PullRequestClient,
        change: Change,
        retry: RetryPolicy,
        on_wait: Callable[[str], None],
    ) -> None:
        self.client, self.change = client, change
        self._retry, self._on_wait = retry, on_wait
        self._settle_s: float = read_config(change.project).get("autopilot.check_settle")
        self._previous: PullRequest | None = None
        self._settle_deadline_s = math.inf
        self._is_settled = False
        # Failures from before the pull request left draft or was retargeted, which may be rerun.
        self._provisional_failures: frozenset[CheckResult] = frozenset()

    def fetch_pull_request(self) -> PullRequest | None:
        """Read the pull request, and restart the settle interval if it has changed. Blocks."""
        started_s = time.monotonic()
        pull, previous = self.client.find_by_branch(self.change.name), self._previous
        if not (pull and previous and pull.ci_state == previous.ci_state):
            self._settle_deadline_s = time.monotonic() + self._settle_s
        if pull and previous and (previous.is_draft or previous.base != pull.base):
            self._provisional_failures |= previous.checks.failed
        self._previous, self._is_settled = pull, started_s >= self._settle_deadline_s
        return pull

    async def wait_until(
        self, predicate: Callable[[PullRequest], bool] = lambda _: True, subject: str = ""
    ) -> PullRequest:
        """Poll until `predicate` holds. It may block. `subject` names what the wait is for."""

        def poll_once() -> tuple[PullRequest | None, bool]:
            pull = self.fetch_pull_request()
            return pull, not (pull and pull.is_open) or predicate(pull)

        waited_s, polls = 0.0, itertools.count()
        while True:
            pull, is_done = await self._retry.run_call(
                poll_once, self._on_wait, abandon_on_cancel=True
            )
            if pull is None:
                raise build_merge_error("it has no pull request; open one (/git-pr)")
            if is_done:
                return pull
            if waited_s > POLL_TIMEOUT_S + self._settle_s:
                duration = timestamps.format_duration(waited_s)
                raise build_merge_error(f"it has waited {duration} for {subject} on {pull.url}")
            self._on_wait(f"{subject} on {pull.url}")
            # Only these sleeps count towards the timeout, so that an outage does not.
            started_s = time.monotonic()
            remaining_s = max(self._settle_deadline_s - started_s, INITIAL_DELAY_S)
            with anyio.move_on_after(math.inf if self._is_settled else remaining_s):
                await sleep_with_backoff(next(polls))
            waited_s += time.monotonic() - started_s

    async def wait_for_checks(self, stale_head: str) -> PullRequest:
        """Wait until a check has failed, or all have passed and settled.

        `stale_head` is the head before a push, which the forge still reports for a moment.
        """

        def is_decided(pull: PullRequest) -> bool:
            has_passed = self._is_settled and not pull.checks.pending
            has_failed = bool(pull.checks.failed - self._provisional_failures)
            has_failed |= self._is_settled and bool(pull.checks.failed)
            return pull.head != stale_head and (has_passed or has_failed)

        return await self.wait_until(is_decided, "CI")

    async def wait_while_blocked(self, blocked: PullRequest) -> PullRequest:
        """Wait until the checks, requests for changes or requirements of `blocked` change."""

        def has_changed(pull: PullRequest) -> bool:
            before, after = (
                (each.ci_state, each.is_blocked, each.change_requests) for each in (blocked, pull)
            )
            return before != after

        subject = "a required check or review"
        return await self.wait_until(
            has_changed, "a new review" if blocked.change_requests else subject
        )

    async def wait_for_merge(self, queued: PullRequest) -> tuple[PullRequest, QueueState | None]:
        """Wait until `queued` is merged, has a new head, or is no longer going to be merged.

        In the last case, also return its state in the merge queue.
        """
        dropped: QueueState | None = None
        deadline_s = math.inf

        def has_left(pull: PullRequest) -> bool:
            nonlocal dropped, deadline_s
            if pull.head != queued.head:
                return True
            state = fetch_queue_state(self.client.github, pull.number)
            if state.is_pending:
                deadline_s = math.inf
                return not state.is_in_merge_queue and bool(pull.checks.failed)
            deadline_s = min(deadline_s, time.monotonic() + _DEQUEUE_GRACE_S)
            dropped = state if time.monotonic() >= deadline_s else None
            return dropped is not None

        return await self.wait_until(has_left, "the merge queue"), dropped
