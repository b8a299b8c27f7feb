"""The changes of one run: which wait, which are under way, and how the others have ended."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from fab.change.resolve import Change
from fab.execution.context import ChangeContext, RunContext, report_stop
from fab.execution.worker_pool import get_worker_slot
from fab.merge.local import LocalMerge
from fab.merge.strategy import MergeStrategy
from fab.pipeline.change_runner import run_change
from fab.pipeline.claims import apply_pending_requests, claim_change, read_carried_cost
from fab.pipeline.intake_stage import PlanOutdatedError
from fab.pipeline.job_slots import JobSlots
from fab.pipeline.ordering import order_changes, rank_changes
from fab.pipeline.overlaps import WriteSetOverlaps
from fab.pipeline.planner import PlannedChange
from fab.run_state.model import Stop, StopCode, StoppedError, create_stop
from fab.run_state.questions import clear_stop
from fab.run_state.requests import Request, RequestKind, list_requests
from fab.run_state.run_registry import RunUsage
from fab.stage import Stage
from supervisor.errors import FabError
from supervisor.observe import read_observation

type AfterChange = Callable[[ChangeContext], Awaitable[None]]


@dataclass(frozen=True)
class ChangeOutcome:
    """The result of a run for one change: its target, or a `stop`. `branch` has unmerged work."""

    change: Change
    stop: Stop | None = None
    branch: str = ""
    has_landed: bool = False
    had_work: bool = True


class _Task(NamedTuple):
    scope: anyio.CancelScope
    has_ended: anyio.Event


class ChangeQueue:
    """Runs changes in `tasks`, at most `jobs` at once, and calls `wake` when one may start.

    Each change of `plan` is in one of `waiting`, `active`, `outdated`, `claimed_elsewhere` and
    `outcomes`.
    """

    def __init__(
        self,
        run: RunContext,
        tasks: TaskGroup,
        jobs: int,
        strategy: MergeStrategy,
        after: AfterChange | None,
        wake: Callable[[], None],
    ) -> None:
        self.run, self.slots = run, JobSlots(wake)
        self.plan: dict[str, PlannedChange] = {}
        self.contexts: dict[str, ChangeContext] = {}
        self.outcomes: dict[str, ChangeOutcome] = {}
        self.waiting: list[str] = []
        self.active: dict[str, _Task] = {}
        self.outdated: set[str] = set()
        self.claimed_elsewhere: set[str] = set()
        self._tasks, self._jobs, self._wake = tasks, jobs, wake
        self._strategy, self._after = strategy, after
        self._overlaps = WriteSetOverlaps(run.options, jobs)
        self._priorities: dict[str, int] = {}

    def has_claim(self, key: str) -> bool:
        """Return True if this run has the claim on the change `key`."""
        return key in self.contexts and self.contexts[key].state.owner_process is not None

    def release_claim(self, key: str) -> None:
        """Let another process take the change `key`."""
        if self.has_claim(key):
            with suppress(OSError):
                self.contexts[key].store.release_claim()

    async def admit_changes(self, plan: Sequence[PlannedChange], *, is_explicit: bool) -> None:
        """Claim and queue `plan`, none of which is active. `is_explicit` retries every stop."""
        for planned in plan:
            self.plan[key := planned.change.id] = planned
            self._remove_change(key)
        claims = await to_thread.run_sync(self._claim_changes, plan)
        requests = defaultdict[str, list[Request]](list)
        for request in list_requests(self.run.project):
            requests[request.key].append(request)
        for key, claim in claims.items():
            if isinstance(claim, ChangeOutcome):
                self.outcomes[key] = claim
            elif claim and claim.code is StopCode.CLAIMED:
                self.claimed_elsewhere.add(key)
            elif claim:
                self.record_outcome(key, claim)
            else:
                await self._admit_change(key, requests[key], is_explicit)
        self._sort_waiting()
        self._prepare_services([key for key in self.waiting if key in claims])

    def set_priorities(self, priorities: dict[str, int]) -> None:
        """Order the waiting changes by `priorities`, which their dependencies inherit."""
        if priorities != self._priorities:
            self._priorities = priorities
            self._sort_waiting()

    def start_runnable_changes(self, other_runs: Sequence[RunUsage]) -> None:
        """Start each waiting change that can run, and record why a slot is left unused."""
        run, holders = self.run, self.slots.holders
        # An in-place run has its own tree, so its default of one job is no limit on the others.
        shared_limit = max(self._jobs, run.config.get("run.jobs") * run.options.in_place)
        limit = min(self._jobs, shared_limit - sum(each.job_count for each in other_runs))
        if not run.options.in_place:
            limit += sum(self.contexts[key].state.is_waiting_for_user for key in holders)
        free_count = self.slots.grant_requests(limit)
        elsewhere = [Change(run.project, name) for each in other_runs for name in each.changes]
        may_reserve = run.options.land and limit > 1
        for key in list(self.waiting):
            needs_slot = not (run.options.land and self.plan[key].is_finished)
            if needs_slot and not free_count:
                continue
            delay = (blocker := self.find_blocker(key)) and f"it waits for {blocker}"
            if needs_slot and not delay:
                others = (self.plan[each].change for each in self.active)
                delay = self._overlaps.find_overlap(self.plan[key].change, others, elsewhere)
            self.contexts[key].report_waiting(delay, "")
            if not delay:
                free_count -= needs_slot
                self.waiting.remove(key)
                self._start_change(key, needs_slot=needs_slot)
            elif may_reserve and needs_slot and blocker and self._is_next_in_chain(key):
                # Otherwise a lower-ranked change takes the slot, and the chain waits for its end.
                free_count, may_reserve = free_count - 1, False

    def find_blocker(self, key: str) -> str:
        """Return a dependency that `key` must wait for. A finished change may queue behind one."""
        strategy, is_finished = self._strategy, self.plan[key].is_finished
        queued = strategy.queued_ids if isinstance(strategy, LocalMerge) and is_finished else ()
        return next((each for each in self._list_open_dependencies(key) if each not in queued), "")

    async def interrupt_change(self, key: str) -> None:
        """End the task of the change `key`, if it has one. Its workers are not affected."""
        if task := self.active.get(key):
            task.scope.cancel()
            await task.has_ended.wait()

    def record_outcome(self, key: str, stop: Stop | None) -> None:
        """Record that the change `key` has reached the run's target, or has stopped."""
        change, event_log = self.plan[key].change, self.run.event_log
        store = self.contexts[key].store if self.has_claim(key) else None
        self._remove_change(key)
        has_landed = bool(store and store.state.merge_commit)
        branch = change.name if store and store.state.final_commit and not has_landed else ""
        self.outcomes[key] = ChangeOutcome(change, stop, branch, has_landed)
        if stop is None:
            self.release_claim(key)
            message = f"reached {self.run.options.until}"
            event_log.emit_event(
                "change-finished", message, change=key, name=change.name, branch=branch or None
            )
        else:
            report_stop(event_log, change, store, stop)
        self._wake()

    def _remove_change(self, key: str) -> None:
        self.outcomes.pop(key, None)
        self.outdated.discard(key)
        self.claimed_elsewhere.discard(key)
        if key in self.waiting:
            self.waiting.remove(key)

    def _claim_changes(
        self, plan: Sequence[PlannedChange]
    ) -> dict[str, Stop | ChangeOutcome | None]:
        """Claim each change that has work. Return None for it, or why it has no claim. Blocks."""
        claims: dict[str, Stop | ChangeOutcome | None] = {}
        is_shared = self._jobs > 1 and (
            self.run.options.watch or sum(each.has_work for each in self.plan.values()) > 1
        )
        for planned in plan:
            key, claims[planned.change.id] = planned.change.id, None
            try:
                if self.has_claim(key):
                    self.contexts[key] = replace(self.contexts[key], run=self.run)
                elif planned.has_work or planned.stop or self._after or self._strategy.is_remote:
                    is_known = key in self.contexts
                    self.contexts[key] = claim_change(self.run, planned, is_tree_shared=is_shared)
                    cost_usd = 0 if is_known else read_carried_cost(self.contexts[key])
                    self.run.worker_pool.spent_usd += cost_usd
                else:
                    branch = planned.unmerged_branch
                    claims[key] = ChangeOutcome(planned.change, None, branch, had_work=False)
            except (FabError, OSError) as error:
                claims[key] = create_stop(error)
        return claims

    async def _admit_change(self, key: str, requests: list[Request], is_explicit: bool) -> None:
        """Queue a claimed change. One that has a live worker starts at once, whatever the limit."""
        context = self.contexts[key]
        try:
            is_explicit = await apply_pending_requests(context, requests, is_explicit=is_explicit)
            clear_stop(self.run.project, context.store, is_explicit=is_explicit)
            if stop := self.plan[key].stop:
                raise StoppedError(stop)
            active = context.state.active_stage
            observation = active and read_observation(context.get_dispatch(active.stage))
            if observation and observation.is_running:
                self.run.worker_pool.adopt_slot(key, get_worker_slot(observation.record))
                self._start_change(key)
            else:
                self.waiting.append(key)
        except (FabError, OSError) as error:
            self.record_outcome(key, create_stop(error))
        for request in (each for each in requests if each.kind is not RequestKind.REVISE):
            request.mark_applied()

    def _prepare_services(self, keys: Sequence[str]) -> None:
        """Announce finished changes to the merge queue, and verify the bases of the others."""
        if isinstance(self._strategy, LocalMerge):
            self._strategy.expect_changes(key for key in keys if self.plan[key].is_finished)
        starting = (key for key in keys if Stage.APPLY in self.plan[key].stages)
        for base in {self.contexts[key].base for key in starting if not self.run.options.in_place}:
            self._tasks.start_soon(self.run.verifier.verify_base_early, base)

    def _sort_waiting(self) -> None:
        dependencies = {key: self._list_open_dependencies(key) for key in self.waiting}
        plannings = {key: self.plan[key].planning for key in self.waiting}
        ranks = rank_changes(dependencies, self._priorities, plannings)
        self.waiting[:] = order_changes(
            dependencies,
            ranks,
            started={key for key in self.waiting if self.contexts[key].state.base_revision},
            needing_intake={key for key in self.waiting if self.plan[key].needs_intake},
        )

    def _list_open_dependencies(self, key: str) -> list[str]:
        """Return the dependencies of `key` that are in this run and have not reached its target."""
        ids = (each.id for each in self.plan[key].dependencies if each.id in self.plan)
        return [each for each in ids if each not in self.outcomes or self.outcomes[each].stop]

    def _is_next_in_chain(self, key: str) -> bool:
        """Return True if `key` waits only for changes that are landing, and has a dependent."""
        return all(
            each in self.active and each not in self.slots.holders
            for each in self._list_open_dependencies(key)
        ) and any(key in self._list_open_dependencies(each) for each in self.waiting)

    def _start_change(self, key: str, *, needs_slot: bool = True) -> None:
        self.active[key] = _Task(anyio.CancelScope(), anyio.Event())
        if needs_slot:
            self.slots.holders.add(key)
        if isinstance(self._strategy, LocalMerge):
            self._strategy.dependencies[key] = self._list_open_dependencies(key)
        self._tasks.start_soon(self._run_change, key)

    async def _run_change(self, key: str) -> None:
        context, planned, stop = self.contexts[key], self.plan[key], None
        with self.active[key].scope as scope:
            try:
                if not (planned.change.dir.is_dir() or context.change.dir.is_dir()):
                    reason = "it was archived, renamed or deleted while it waited"
                    raise StoppedError(Stop(code=StopCode.CANCELLED, reason=reason))
                if planned.has_work or self._strategy.is_remote:
                    await run_change(context, planned, self._strategy, self.slots)
                if self._after:
                    await self._after(context)
            except* PlanOutdatedError:
                self.outdated.add(key)
                self._overlaps = WriteSetOverlaps(self.run.options, self._jobs)
            except* Exception as errors:
                stop = create_stop(errors)
        self.active.pop(key).has_ended.set()
        self.slots.release_slot(key)
        self.run.worker_pool.release_slot(key)
        if key in self.outdated:
            self._wake()
        elif not scope.cancelled_caught:
            self.record_outcome(key, stop)
