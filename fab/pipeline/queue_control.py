"""Steering a live run: requests, answers, approvals, new changes, and changes of other runs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from fab.change.resolve import Change
from fab.config.cascade import load_config
from fab.events.log import Event
from fab.pipeline.change_queue import ChangeOutcome, ChangeQueue
from fab.pipeline.claims import cancel_work
from fab.pipeline.planner import PlannedChange
from fab.run_state.approvals import is_request_approved
from fab.run_state.model import RunState, Stop, StopCode, create_stop
from fab.run_state.questions import read_answer
from fab.run_state.requests import Request, RequestKind, list_requests, submit_request
from fab.run_state.store import read_run_state
from supervisor.errors import BadFileError, FabError

type Planner = Callable[[Sequence[Change]], Awaitable[list[PlannedChange]]]


class QueueControl:
    """Brings what has happened outside the run into `queue`. `plan_changes` plans and checks."""

    def __init__(self, queue: ChangeQueue, plan_changes: Planner) -> None:
        self._queue, self._plan_changes, self._project = queue, plan_changes, queue.run.project
        self._seen_revisions: set[Path] = set()
        self._handovers: dict[str, Request] = {}
        self._landed_count = 0
        # By change: how many had landed when it was last admitted for a newer base.
        self._base_counts: dict[str, int] = {}

    def handle_event(self, event: Event) -> None:
        """Count the landings, each of which may repair a failing base."""
        self._landed_count += event["event"] == "change-landed"

    async def update_queue(self) -> None:
        """Apply everything that is pending."""
        queue = self._queue
        for request in list_requests(self._project):
            if request.key in queue.plan and request.key not in queue.claimed_elsewhere:
                await self._apply_request(request)
        for key in list(queue.claimed_elsewhere):
            await self._follow_change(key)
        if queue.outdated:
            await self.admit_changes([queue.plan[key].change for key in queue.outdated])
        stops = [(key, each.stop) for key, each in queue.outcomes.items() if each.stop]
        if keys := [key for key, stop in stops if self._is_unblocked(key, stop)]:
            await self.admit_changes([queue.plan[key].change for key in keys])

    async def admit_changes(self, changes: Sequence[Change]) -> None:
        """Plan `changes` afresh, and queue them. One that cannot be planned stops by itself."""
        try:
            plan = await self._plan_changes(changes)
        except (FabError, OSError) as error:
            if len(changes) > 1:
                for change in changes:
                    await self.admit_changes([change])
                return
            plan = [PlannedChange(changes[0], stop=create_stop(error))]
        await self._queue.admit_changes(plan, is_explicit=False)

    async def _apply_request(self, request: Request) -> None:
        queue, key = self._queue, request.key
        outcome = queue.outcomes.get(key)
        if request.kind is RequestKind.REVISE:
            # One that holds a slot takes up the revision after its stage.
            if request.path not in self._seen_revisions and key not in queue.slots.holders:
                self._seen_revisions.add(request.path)
                await queue.interrupt_change(key)
                await self.admit_changes([queue.plan[key].change])
            return
        if not queue.has_claim(key):
            if self._read_unclaimed_state(key).has_live_owner or not (outcome and outcome.stop):
                return
        elif request.kind in (RequestKind.CANCEL, RequestKind.RELEASE):
            await queue.interrupt_change(key)
            if queue.has_claim(key) and not (outcome and request.kind is RequestKind.RELEASE):
                queue.record_outcome(key, await cancel_work(queue.contexts[key]))
            if request.kind is RequestKind.RELEASE:
                queue.release_claim(key)
        elif request.kind is RequestKind.REPLAN and (
            key in queue.waiting
            or (outcome and outcome.stop and outcome.stop.code is StopCode.GATE)
        ):
            await self.admit_changes([queue.plan[key].change])
        if outcome and request.kind in (RequestKind.RETRY, RequestKind.RESUME):
            await self._reload_config()
            await self.admit_changes([queue.plan[key].change])
        request.mark_applied()

    async def _reload_config(self) -> None:
        """A retry follows a repair, which may be in the configuration or outside the repository."""
        run = self._queue.run
        try:
            config = await to_thread.run_sync(load_config, self._project)
            config.get_by_path()
        except FabError as error:
            run.event_log.emit_event("warning", f"the configuration was not reloaded: {error}")
        else:
            self._queue.run = replace(run, config=config)
            run.worker_pool.reconfigure_providers(config)

    def _is_unblocked(self, key: str, stop: Stop) -> bool:
        """Return True if the change has its answer or its approval, or may have a newer base."""
        if not self._queue.has_claim(key):
            return False
        state = self._queue.contexts[key].state
        if stop.code is StopCode.BASE and self._base_counts.get(key, 0) < self._landed_count:
            self._base_counts[key] = self._landed_count
            return True
        if stop.code is StopCode.QUESTION:
            return read_answer(self._project, state) is not None
        return stop.code is StopCode.APPROVAL and is_request_approved(self._project, state)

    async def _follow_change(self, key: str) -> None:
        """Hand the change to the run that has its claim, and take it over once that is released."""
        queue, change = self._queue, self._queue.plan[key].change
        handover = self._handovers.get(key)
        is_taken_up = handover and not handover.path.exists()
        state = self._read_unclaimed_state(key)
        if not (state.owner_process and state.has_live_owner):
            self._handovers.pop(key, None)
            await self.admit_changes([change])
            if (outcome := queue.outcomes.get(key)) and not outcome.had_work:
                has_landed = bool(state.merge_commit)
                queue.outcomes[key] = replace(outcome, has_landed=has_landed, had_work=True)
        elif handover is None:
            kind = RequestKind.RETRY if queue.run.options.retry else RequestKind.RESUME
            self._handovers[key] = await to_thread.run_sync(
                submit_request, self._project, key, kind
            )
            message = f"handed to the run with pid {state.owner_process.pid}, which has the change"
            queue.run.event_log.emit_event("notice", message, change=key, name=change.name)
        elif is_taken_up and (stop := state.stop or self._find_dependency_stop(key)):
            queue.claimed_elsewhere.remove(key)
            queue.outcomes[key] = ChangeOutcome(change, stop)

    def _read_unclaimed_state(self, key: str) -> RunState:
        """A damaged state reads as empty. Admitting its change then stops that change alone."""
        try:
            return read_run_state(self._project, key)
        except BadFileError:
            return RunState.model_construct()

    def _find_dependency_stop(self, key: str) -> Stop | None:
        blocker = self._queue.find_blocker(key)
        return create_dependency_stop(blocker) if blocker in self._queue.outcomes else None


def create_dependency_stop(blocker: str) -> Stop:
    """Return the stop of a change whose dependency `blocker` has stopped."""
    return Stop(code=StopCode.DEPENDENCY, reason=f"it waits for {blocker}, which has stopped")
