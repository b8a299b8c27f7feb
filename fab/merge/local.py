"""Landing finished changes on local branches, through the merge queue that all runs share."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import anyio
from anyio import to_thread
from anyio.abc import TaskStatus

from fab.execution.context import ChangeContext, RunContext
from fab.execution.user_commands import list_verification_commands
from fab.merge.cleanup import remove_merged_worktree
from fab.merge.conflicts import request_conflict_rework, request_failure_rework
from fab.merge.queue_entries import (
    QueueEntry,
    Verdict,
    VerdictKind,
    edit_entries,
    get_queue_directory,
    read_entries,
)
from fab.merge.queue_leader import QueueLeader
from fab.merge.strategy import MergeOutcome
from fab.project import Project
from fab.run_state.model import StoppedError, create_stop
from fab.run_state.transitions import ChangeMerged
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.watcher import Subscription

# How long verification waits for the next of the changes that are about to be queued.
_GATHER_TIMEOUT_S = 3.0
# The end of another run, or of the user's git operation, causes no file event.
_POLL_INTERVAL_S = 0.5


@dataclass
class _Waiter:
    context: ChangeContext
    entry: QueueEntry
    verdict: Verdict | None = None
    is_answered: anyio.Event = field(default_factory=anyio.Event)


class LocalMerge:
    """Lands changes on `branch` of `checkout`, or on their own base branch.

    `serve_queue` must run beside `merge_change`.
    """

    is_remote = False

    def __init__(self, checkout: Project, branch: str) -> None:
        self.dependencies: dict[str, list[str]] = {}
        """By change, the ids that this run must land first."""
        self.queued_ids: set[str] = set()
        self._expected_positions: dict[str, int] = {}
        self._checkout, self._branch = checkout, branch
        self._landed_ids: set[str] = set()
        self._withdrawn_ids: set[str] = set()
        self._waiters: dict[str, _Waiter] = {}
        self._subscription = Subscription()
        self._last_arrival_s = 0.0

    def expect_changes(self, change_ids: Iterable[str]) -> None:
        """Reserve positions for changes that are about to be queued, and verified together."""
        self._expected_positions |= zip(change_ids, count(time.time_ns()), strict=False)

    async def merge_change(self, context: ChangeContext, tree: Worktree) -> MergeOutcome:
        key, branch = (
            context.change.id,
            context.base_ref.removeprefix("refs/heads/") or self._branch,
        )
        if not tree.exists:
            self._landed_ids.add(key)
            return MergeOutcome.MERGED
        waiter = _Waiter(context, await to_thread.run_sync(self._add_entry, context, tree, branch))
        self._waiters[key], self._last_arrival_s = waiter, time.monotonic()
        self._expected_positions.pop(key, None)
        self.queued_ids.add(key)
        self._subscription.notify()
        try:
            context.report_waiting("in the merge queue", "")
            await waiter.is_answered.wait()
        finally:
            self._waiters.pop(key, None)
        verdict = waiter.verdict
        assert verdict
        context.report_waiting("", "")
        if verdict.stop:
            raise StoppedError(verdict.stop)
        if verdict.kind is not VerdictKind.LANDED:
            await to_thread.run_sync(_request_resolution, context, tree, branch, verdict)
            return MergeOutcome.NEEDS_REWORK
        if context.state.merge_commit != (commit := verdict.commit):
            context.commit_transition(ChangeMerged(commit))
            context.emit_event("change-landed", f"landed on {branch}", branch=branch, commit=commit)
        await to_thread.run_sync(
            remove_merged_worktree, context, tree, context.state.final_commit, commit
        )
        return MergeOutcome.MERGED

    def release_merge_lock(self, change_id: str) -> None:
        self._expected_positions.pop(change_id, None)
        self.queued_ids.discard(change_id)
        self._withdrawn_ids.add(change_id)
        self._subscription.notify()

    async def serve_queue(self, run: RunContext, *, task_status: TaskStatus[None]) -> None:
        """Deliver verdicts, and lead the queue whenever no other run does, until cancelled."""
        (directory := get_queue_directory(self._checkout)).mkdir(exist_ok=True)
        with run.watcher.subscribe(directory) as self._subscription:
            task_status.started()
            while True:
                try:
                    await self._follow_queue()
                except* Exception as errors:
                    verdict = Verdict(kind=VerdictKind.STOP, stop=create_stop(errors))
                    for waiter in list(self._waiters.values()):
                        self._answer_waiter(waiter, verdict)
                await self._subscription.wait_for_event(_POLL_INTERVAL_S if self._waiters else None)

    def remove_withdrawn_entries(self) -> None:
        """Remove the entries that this run no longer offers, or a dead one has landed. Blocks."""
        with suppress(FabError, OSError), edit_entries(self._checkout) as entries:
            for key in self._list_withdrawn(list(entries.values())):
                del entries[key]

    async def _follow_queue(self) -> None:
        """Return once this run has no change waiting, or another run leads."""
        await self._deliver_verdicts()
        lock_path = self._checkout.run_dir / "landing.lock"
        if not self._waiters or (descriptor := files.try_lock(lock_path)) is None:
            return
        try:
            async with anyio.create_task_group() as tasks:
                wake, run = self._subscription.notify, [*self._waiters.values()][-1].context.run
                get_leader = cache(lambda branch: QueueLeader(run, branch, tasks, wake))
                while (entries := await self._deliver_verdicts()) and self._waiters:
                    gather_s = self._last_arrival_s + _GATHER_TIMEOUT_S - time.monotonic()
                    is_gathering = bool(self._expected_positions) and gather_s > 0
                    if not is_gathering:
                        for branch in dict.fromkeys(entry.branch for entry in entries):
                            await get_leader(branch).advance_queue(
                                [entry for entry in entries if entry.branch == branch]
                            )
                    is_polled = is_gathering or any(
                        entry.needs_user or entry.id not in self.queued_ids for entry in entries
                    )
                    await self._subscription.wait_for_event(_POLL_INTERVAL_S if is_polled else None)
                tasks.cancel_scope.cancel()
        finally:
            os.close(descriptor)

    async def _deliver_verdicts(self) -> list[QueueEntry]:
        """Pass verdicts and delays to this run's changes, and return the entries of live runs."""
        if self._list_withdrawn(entries := read_entries(self._checkout)):
            await to_thread.run_sync(self.remove_withdrawn_entries)
            entries = read_entries(self._checkout)
        stored = {entry.id: entry for entry in entries}
        for key, waiter in list(self._waiters.items()):
            if (entry := stored.get(key)) is None:
                raise FileNotFoundError(2, "not found", get_queue_directory(self._checkout))
            if entry.verdict:
                self._answer_waiter(waiter, entry.verdict)
            else:
                delay = entry.delay or "in the merge queue"
                waiter.context.report_waiting(delay, "", needs_user=entry.needs_user)
        is_alive = cache(processes.is_alive)
        return [entry for entry in entries if is_alive(entry.owner)]

    def _answer_waiter(self, waiter: _Waiter, verdict: Verdict) -> None:
        if verdict.kind is VerdictKind.LANDED:
            self._landed_ids.add(waiter.entry.id)
        del self._waiters[waiter.entry.id]
        waiter.verdict = verdict
        waiter.is_answered.set()

    def _list_withdrawn(self, entries: Sequence[QueueEntry]) -> list[str]:
        own = processes.get_own_identity()
        return [
            entry.id
            for entry in entries
            if (entry.id in self._withdrawn_ids and entry.owner == own)
            or (entry.has_landed and entry.owner != own and not processes.is_alive(entry.owner))
        ]

    def _add_entry(self, context: ChangeContext, tree: Worktree, branch: str) -> QueueEntry:
        change = context.change
        with edit_entries(self._checkout) as entries:
            self._withdrawn_ids.discard(change.id)
            dependencies = {
                key
                for key in self.dependencies[change.id]
                if not (key in self._landed_ids or (key in entries and entries[key].has_landed))
            }
            earlier = entries.get(change.id)
            position = self._expected_positions.get(change.id, time.time_ns())
            entries[change.id] = QueueEntry(
                position=earlier.position if earlier else position,
                id=change.id,
                name=change.name,
                branch=branch,
                commit=context.state.final_commit,
                base=tree.branch.base,
                owner=processes.get_own_identity(),
                commands=tuple(list_verification_commands(change, context.run.config)),
                dependencies=tuple(sorted(dependencies)),
            )
            return entries[change.id]


def _request_resolution(
    context: ChangeContext, tree: Worktree, branch: str, verdict: Verdict
) -> None:
    if verdict.conflicts:
        request_conflict_rework(context, tree, branch, verdict.commit, list(verdict.conflicts))
    else:
        request_failure_rework(
            context, tree, branch, verdict.commit, verdict.failure, verdict.output
        )
