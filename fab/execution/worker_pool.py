"""Deciding when a worker may start, with which provider and on which host.

The limits are the providers' rate limits and caps, the hosts' slots, and the run's budget.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

import anyio
from anyio import to_thread

from fab.agents.roles import AgentProfile, resolve_profile
from fab.config.cascade import Config
from fab.execution.escalation import resolve_escalation_profile
from fab.execution.launcher import LOCAL_HOST
from fab.execution.stage_profiles import resolve_stage_profile
from fab.project import Project
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.paths import open_rate_limits
from fab.run_state.run_registry import POLL_INTERVAL_S, RunRegistration, get_runs_dir
from fab.stage import Stage
from supervisor import timestamps
from supervisor.rate_limits import get_breaker_key
from supervisor.record import AttemptRecord
from supervisor.storage import files
from supervisor.system.watcher import EventWatcher, Subscription

# These stages push, and a host returns only files.
_LOCAL_STAGES = (Stage.SHIP, Stage.REVIEW_PR)
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 15.0
# A run that lasts longer than this tries a provider again after its login error.
_PROVIDER_STOP_S = 900.0
# A shorter outage is not worth the conversation that a switch to the fallback loses.
_OUTAGE_FAILURES_BEFORE_FALLBACK = 3


class WorkerSlot(NamedTuple):
    """The provider and the host that one worker counts against."""

    provider: str
    host: str


def get_worker_slot(record: AttemptRecord) -> WorkerSlot:
    """Return the slot that the worker of `record` occupies."""
    return WorkerSlot(record.metadata.provider, record.host or LOCAL_HOST)


class SlotAssignment(NamedTuple):
    """The profile and the host with which a worker may start."""

    profile: AgentProfile
    host: str


class _Delay(NamedTuple):
    """Why no slot is free, and how long to wait at most before looking again."""

    timeout_s: float | None
    reason: str


class _HostBackoff(NamedTuple):
    until_s: float
    duration_s: float
    reason: str


def list_profiles(
    config: Config, stage: str, is_escalated: bool = False, is_patch: bool = False
) -> list[AgentProfile]:
    """Return the profile of `stage`, then that of its provider's fallback, if it names one."""
    escalation_profile = resolve_escalation_profile(config) if is_escalated else None
    primary = escalation_profile or resolve_stage_profile(config, stage, is_patch=is_patch)
    return list_with_fallback(config, stage, primary)


def list_with_fallback(config: Config, stage: str, primary: AgentProfile) -> list[AgentProfile]:
    """Return `primary`, then the profile of its provider's fallback for `stage`, if any."""
    if not primary.provider.fallback:
        return [primary]
    # A model that was pinned for the role belongs to the first provider.
    fallback = resolve_profile(config, stage, provider=primary.provider.fallback).provider
    settings = {**fallback.profiles.get("default", {}), **fallback.profiles.get(primary.role, {})}
    model, effort = (settings.get(name) or "" for name in ("model", "effort"))
    return [primary, AgentProfile(fallback, model, effort, primary.role)]


class WorkerPool:
    """The slots of one run. `slots` is the count for each host; without it, all run locally."""

    def __init__(
        self,
        project: Project,
        config: Config,
        slots: Mapping[str, int] | None = None,
        budget_usd: float | None = None,
    ) -> None:
        self.rate_limits = open_rate_limits(project)
        self.spent_usd = 0.0
        self.is_paused = False
        self.registration = RunRegistration(project)
        self._project, self._config = project, config
        self._slot_counts, self._budget_usd = slots, budget_usd
        self._occupied_slots: dict[str, WorkerSlot] = {}
        self._backoffs: dict[str, _HostBackoff] = {}
        self._provider_stops: dict[str, tuple[float, str]] = {}
        self._waiters: list[Subscription] = []
        self._lock = anyio.Lock(fast_acquire=True)

    def check_budget(self, stage: str = "") -> None:
        """Raise StoppedError if the run's budget is spent."""
        if self._budget_usd is not None and self.spent_usd >= self._budget_usd:
            reason = f"the budget of ${self._budget_usd:.2f} is spent (${self.spent_usd:.2f})"
            raise StoppedError(Stop(code=StopCode.BUDGET, reason=reason, stage=stage))

    @asynccontextmanager
    async def acquire_slot(
        self,
        key: str,
        stage: str,
        watcher: EventWatcher,
        on_wait: Callable[[str], None],
        *,
        is_escalated: bool = False,
        is_patch: bool = False,
        profiles: list[AgentProfile] | None = None,
    ) -> AsyncIterator[SlotAssignment]:
        """Wait until a worker for the change `key` may start, and hold its slot.

        `on_wait` is called with the reason whenever there is a delay. `profiles` replace those of
        `stage`.
        """
        self.release_slot(key)
        with self.hold_slot(key, None):
            profiles = profiles or list_profiles(self._config, stage, is_escalated, is_patch)
            yield await self._wait_for_slot(key, stage, watcher, on_wait, profiles)

    @contextmanager
    def hold_slot(self, key: str, slot: WorkerSlot | None) -> Iterator[None]:
        """Hold `slot`, if any, for a worker that is already running, whatever the limits are."""
        if slot:
            self.adopt_slot(key, slot)
        try:
            yield
        finally:
            self.release_slot(key)

    def adopt_slot(self, key: str, slot: WorkerSlot) -> None:
        """Count a running worker before its change's task starts, so that none takes its slot."""
        self._occupied_slots[key] = slot
        self._publish_slots(slot)

    def release_slot(self, key: str) -> None:
        """Free the slot of the change `key`, if it has one."""
        if slot := self._occupied_slots.pop(key, None):
            self._publish_slots(slot)
            self.wake_waiters()

    def set_paused(self, is_paused: bool) -> None:
        """Give out no slot while `is_paused`."""
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            self.wake_waiters()

    def reconfigure_providers(self, config: Config) -> None:
        """Use `config` from now on, and try the stopped providers again."""
        self._config = config
        self._provider_stops.clear()

    def _publish_slots(self, changed: WorkerSlot) -> None:
        """Tell other runs about the slots that count against a cap or a remote host."""
        cap = self._config.get_by_path("providers", changed.provider, "max_workers")
        if cap or changed.host != LOCAL_HOST:
            self.registration.publish_usage(workers=tuple(self._occupied_slots.values()))

    def back_off_host(self, host: str, reason: str) -> None:
        """Skip the unreachable `host`, for longer each time that it is still unreachable."""
        now_s, last = time.monotonic(), self._backoffs.get(host)
        duration_s = _INITIAL_BACKOFF_S
        if last and now_s < last.until_s + _MAX_BACKOFF_S:
            duration_s = min(last.duration_s * 2, _MAX_BACKOFF_S)
        self._backoffs[host] = _HostBackoff(now_s + duration_s, duration_s, reason)

    def stop_provider(self, provider: str, reason: str) -> bool:
        """Refuse launches on `provider` for `reason`. Return False if they were already refused."""
        if self._get_stop_reason(provider):
            return False
        self._provider_stops[provider] = (time.monotonic() + _PROVIDER_STOP_S, reason)
        self.wake_waiters()
        return True

    def _get_stop_reason(self, provider: str) -> str:
        until_s, reason = self._provider_stops.get(provider, (0.0, ""))
        return reason if time.monotonic() < until_s else ""

    def wake_waiters(self) -> None:
        """Make every task that waits for a slot look again."""
        for subscription in self._waiters:
            subscription.notify()

    async def _wait_for_slot(
        self,
        key: str,
        stage: str,
        watcher: EventWatcher,
        on_wait: Callable[[str], None],
        profiles: list[AgentProfile],
    ) -> SlotAssignment:
        subscription = None
        with ExitStack() as stack:
            while True:
                self.check_budget(stage)
                async with self._lock, self.registration.lock_usage():
                    result = await self._find_slot(key, stage, profiles)
                    if isinstance(result, SlotAssignment):
                        self.adopt_slot(key, WorkerSlot(result.profile.provider.name, result.host))
                        return result
                if subscription:
                    on_wait(result.reason)
                    await subscription.wait_for_event(result.timeout_s)
                else:
                    # Most find a slot at once, so only one that did not subscribes and looks again.
                    files.create_private_directory(self._project.run_dir)
                    for directory in (
                        watched := (self.rate_limits.dir, get_runs_dir(self._project))
                    ):
                        directory.mkdir(exist_ok=True)
                    subscription = stack.enter_context(watcher.subscribe(watched))
                    self._waiters.append(subscription)
                    stack.callback(self._waiters.remove, subscription)

    async def _find_slot(
        self, key: str, stage: str, profiles: list[AgentProfile]
    ) -> SlotAssignment | _Delay:
        reason = self._get_stop_reason(profiles[0].provider.name)
        profiles = [each for each in profiles if not self._get_stop_reason(each.provider.name)]
        if not profiles:
            raise StoppedError(Stop(code=StopCode.PROVIDER, reason=reason, stage=stage))
        if self.is_paused:
            return _Delay(None, "the queue is paused")
        now_s = time.monotonic()
        backoffs = {host: each for host, each in self._backoffs.items() if now_s < each.until_s}
        others = [
            WorkerSlot(*w) for run in self.registration.list_other_runs() for w in run.workers
        ]
        occupied, poll_s = (
            [*self._occupied_slots.values(), *others],
            POLL_INTERVAL_S if others else None,
        )
        host = LOCAL_HOST if stage in _LOCAL_STAGES else self._find_free_host(occupied, backoffs)
        if host is None:
            first = min(backoffs.values(), default=None)
            if first is None:
                return _Delay(poll_s, "every slot is taken")
            return _Delay(first.until_s - now_s, first.reason)
        delays, limits = [], self.rate_limits.read_rate_limits()
        for profile in profiles:
            name, cap = profile.provider.name, profile.provider.max_workers
            breaker_keys = (name, get_breaker_key(name, profile.model))
            open_keys = [each for each in breaker_keys if each in limits]
            # The breaker that stays open longest decides, and only it gets a probe.
            held_key = max(open_keys, key=lambda each: limits[each].until_s, default="")
            if cap and sum(slot.provider == name for slot in occupied) >= cap:
                delays.append(_Delay(poll_s, f"{name} has its {cap} workers"))
                if not held_key:
                    break
            elif held_key and (delay := await self._request_launch(held_key, key)):
                delays.append(delay)
                limit = limits[held_key]
                if (
                    limit.outage_since_s
                    and limit.consecutive_count < _OUTAGE_FAILURES_BEFORE_FALLBACK
                ):
                    break
            else:
                return SlotAssignment(profile, host)
        timeouts = (delay.timeout_s for delay in delays if delay.timeout_s)
        return _Delay(min(timeouts, default=None), delays[0].reason)

    async def _request_launch(self, provider: str, key: str) -> _Delay | None:
        """Return None if the change `key` may launch despite the rate limit of `provider`."""
        wait_s = await to_thread.run_sync(
            self.rate_limits.request_launch, provider, key, time.time()
        )
        if not wait_s:
            return None
        limit = self.rate_limits.read_rate_limits().get(provider)
        has_end = limit and not limit.probe
        end = (
            timestamps.format_timestamp(limit.until_s) if limit and has_end else "a probe succeeds"
        )
        return _Delay(wait_s, f"{provider} is held until {end}")

    def _find_free_host(self, occupied: list[WorkerSlot], excluded: Collection[str]) -> str | None:
        if not (counts := self._slot_counts):
            return LOCAL_HOST
        used = Counter(slot.host for slot in occupied)
        free = (host for host in counts if host not in excluded and used[host] < counts[host])
        return min(free, key=lambda host: used[host] / counts[host], default=None)
