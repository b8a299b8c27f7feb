"""Circuit breakers for rate limits and outages, stored so that all runs observe them.

When a back-off expires, one worker is launched as a probe. The others follow once the probe has
had a reply from the model, has ended without such a failure, or has run for `PROBE_TIMEOUT_S`.
"""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from supervisor.storage import files

INITIAL_BACKOFF_S = 30.0
MAX_BACKOFF_S = 1800.0
INITIAL_OUTAGE_BACKOFF_S = 1.0
MAX_OUTAGE_BACKOFF_S = 300.0
MAX_JITTER = 0.25
PROBE_TIMEOUT_S = 300.0
# Later times, after the year 5000, approach the limit of `datetime`.
_MAX_TIME_S = 1e11
_STORED_KEYS = {
    "since_s": "since_s",
    "until_s": "until_s",
    "consecutive_count": "strikes",
    "evidence": "evidence",
    "probe": "probe",
    "probe_since_s": "probe_since_s",
    "outage_since_s": "outage_since_s",
}


def get_breaker_key(provider: str, model: str = "") -> str:
    """Return the key of the circuit breaker for `provider`, or for only its `model`."""
    return f"{provider}/{model}" if model else provider


@dataclass(frozen=True)
class RateLimit:
    """An open circuit breaker. `probe` is the requester that was allowed to launch first.

    `outage_since_s` is the time of an outage's first failure, and None for a rate limit.
    """

    since_s: float
    until_s: float
    consecutive_count: int
    evidence: str
    probe: str = ""
    probe_since_s: float = 0.0
    outage_since_s: float | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Parse one provider's entry in `holds.json`. Raise TypeError or ValueError if invalid."""
        limit = cls(**{name: data[key] for name, key in _STORED_KEYS.items() if key in data})
        numbers = (limit.since_s, limit.until_s, limit.consecutive_count, limit.probe_since_s)
        if not all(0 <= number < _MAX_TIME_S for number in (*numbers, limit.outage_since_s or 0)):
            raise ValueError("a time or count is out of range")
        return limit

    def to_dict(self) -> dict[str, Any]:
        """Return the entry that is stored in `holds.json`."""
        data = {key: getattr(self, name) for name, key in _STORED_KEYS.items()}
        return {key: value for key, value in data.items() if value is not None}

    def get_wait_time(self, requester: str, now_s: float) -> float:
        """Return the seconds that `requester` must still wait at `now_s`."""
        if self.probe and self.probe != requester:
            return max(0.0, self.probe_since_s + PROBE_TIMEOUT_S - now_s)
        return max(0.0, self.until_s - now_s)


def compute_rate_limit(
    rate_limit: RateLimit | None,
    started_s: float,
    now_s: float,
    reset_s: float | None,
    evidence: str,
    *,
    is_outage: bool = False,
    jitter: float = 0.0,
) -> RateLimit:
    """Return the back-off after an attempt that started at `started_s` has failed.

    `reset_s` is the reset time that the provider reported. An attempt that started before the
    current `rate_limit` does not increase `consecutive_count`. `jitter` is the fraction by which
    an exponential back-off is shortened.
    """
    if rate_limit and started_s <= rate_limit.since_s:
        return replace(rate_limit, until_s=max(rate_limit.until_s, reset_s or 0))
    if rate_limit and is_outage != (rate_limit.outage_since_s is not None):
        rate_limit = None
    consecutive_count = rate_limit.consecutive_count + 1 if rate_limit else 1
    initial_s, max_s, outage_since_s = INITIAL_BACKOFF_S, MAX_BACKOFF_S, None
    if is_outage:
        initial_s, max_s = INITIAL_OUTAGE_BACKOFF_S, MAX_OUTAGE_BACKOFF_S
        outage_since_s = rate_limit.outage_since_s if rate_limit else now_s
    backoff_s = min(initial_s * 2 ** min(consecutive_count - 1, 20), max_s) * (1 - jitter)
    # The minimum delay prevents a tight loop if the reported reset time is always imminent.
    until_s = max(reset_s, now_s + min(consecutive_count - 1, 30)) if reset_s else now_s + backoff_s
    return RateLimit(now_s, until_s, consecutive_count, evidence, outage_since_s=outage_since_s)


@dataclass(frozen=True)
class RateLimitStore:
    """The rate limits in `dir/holds.json`. Each `provider` is a key from `get_breaker_key`.

    The methods that write block on a file lock, so async code calls them from a thread.
    """

    dir: Path

    def read_rate_limits(self) -> dict[str, RateLimit]:
        """Return the rate limits by provider, without locking.

        A damaged file has none: the next failed launch records a limit again.
        """
        path = files.join_path(self.dir, "holds.json")
        try:
            return {
                name: RateLimit.from_dict(entry)
                for name, entry in json.loads(path.read_bytes()).items()
            }
        except FileNotFoundError, ValueError, TypeError, AttributeError, RecursionError:
            return {}

    def record_rate_limit(
        self,
        provider: str,
        started_s: float,
        now_s: float,
        reset_s: float | None,
        evidence: str,
        is_outage: bool = False,
    ) -> RateLimit:
        """Store and return the result of `compute_rate_limit` for `provider`."""
        with self._edit_rate_limits() as rate_limits:
            rate_limit = compute_rate_limit(
                rate_limits.get(provider),
                started_s,
                now_s,
                reset_s,
                evidence,
                is_outage=is_outage,
                jitter=random.uniform(0, MAX_JITTER),
            )
            rate_limits[provider] = rate_limit
        return rate_limit

    def request_launch(self, provider: str, requester: str, now_s: float) -> float:
        """Return 0 if `requester` may launch now, perhaps as the probe; else seconds to wait."""
        if (rate_limit := self.read_rate_limits().get(provider)) is None:
            return 0.0
        if wait_s := rate_limit.get_wait_time(requester, now_s):
            return wait_s
        with self._edit_rate_limits() as rate_limits:
            if (rate_limit := rate_limits.get(provider)) is None:
                return 0.0
            if wait_s := rate_limit.get_wait_time(requester, now_s):
                return wait_s
            if rate_limit.probe in ("", requester):
                rate_limits[provider] = replace(rate_limit, probe=requester, probe_since_s=now_s)
            else:
                del rate_limits[provider]
        return 0.0

    def list_probed_keys(self, requester: str) -> list[str]:
        """Return the keys of the circuit breakers whose probe is `requester`, without locking."""
        return [key for key, limit in self.read_rate_limits().items() if limit.probe == requester]

    def clear_rate_limits(self, requester: str) -> None:
        """Close the circuit breakers whose probe is `requester`."""
        with self._edit_rate_limits() as rate_limits:
            for key in self.list_probed_keys(requester):
                del rate_limits[key]

    @contextmanager
    def _edit_rate_limits(self) -> Iterator[dict[str, RateLimit]]:
        # The lock is outside `dir`, so that taking it does not wake the watchers of that directory.
        with files.lock_file(self.dir.with_suffix(".lock")):
            rate_limits = self.read_rate_limits()
            yield rate_limits
            data = {provider: limit.to_dict() for provider, limit in rate_limits.items()}
            text = json.dumps(data, indent=2) + "\n"
            files.write_atomic(self.dir / "holds.json", text, files.PRIVATE_MODE)
