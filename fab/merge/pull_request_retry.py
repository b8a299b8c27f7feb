"""Retrying calls to GitHub. An outage or a rate limit is waited out, and is no failed attempt."""

import time
from collections.abc import Callable

import anyio
from anyio import to_thread

from fab.github_client import GitHubError, is_outage, is_rate_limit
from supervisor.git import GitError

MAX_ATTEMPTS = 5
OUTAGE_TIMEOUT_S = 6 * 3600
INITIAL_DELAY_S, _MAX_DELAY_S = 0.25, 15.0
# GitHub asks for at least a minute, and then for increasing delays.
RATE_LIMIT_DELAYS_S = (60.0, 120.0, 240.0, 300.0)


class RetryPolicy:
    """The retries of all calls for one repository, which share its rate limit."""

    def __init__(self) -> None:
        self._resume_time_s = 0.0

    async def run_call[T](
        self,
        call: Callable[[], T],
        on_wait: Callable[[str], None],
        *,
        max_attempts: int = MAX_ATTEMPTS,
        abandon_on_cancel: bool = False,
    ) -> T:
        """Run the blocking, repeatable `call` in a thread, and retry it if git or gh fails.

        `on_wait` receives the reason for a long wait, and then "".
        """
        deadline_s = time.monotonic() + OUTAGE_TIMEOUT_S
        failure_count = outage_count = 0
        while True:
            await anyio.sleep(max(self._resume_time_s - time.monotonic(), 0))
            try:
                result = await to_thread.run_sync(call, abandon_on_cancel=abandon_on_cancel)
            except (GitHubError, GitError) as error:
                if not is_outage(error):
                    if (failure_count := failure_count + 1) >= max_attempts:
                        raise
                    await sleep_with_backoff(failure_count)
                    continue
                if time.monotonic() > deadline_s:
                    raise
                if is_rate_limit(error):
                    on_wait("GitHub's rate limit")
                    delay_s = RATE_LIMIT_DELAYS_S[: outage_count + 1][-1]
                    self._resume_time_s = time.monotonic() + delay_s
                else:
                    on_wait("GitHub, which cannot be reached")
                    await sleep_with_backoff(outage_count + 1)
                outage_count += 1
            else:
                if outage_count:
                    on_wait("")
                return result


async def sleep_with_backoff(attempt_number: int) -> None:
    """Sleep for a time that doubles with each `attempt_number`."""
    await anyio.sleep(min(INITIAL_DELAY_S * 2.0 ** min(attempt_number, 10), _MAX_DELAY_S))
