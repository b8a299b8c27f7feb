"""Noticing, for `--watch`, the changes that are new and the idle ones that the user has edited."""

from collections.abc import Callable

from anyio.abc import TaskGroup

from fab.change.planning import is_selected
from fab.change.resolve import Change, list_changes
from fab.pipeline.change_queue import ChangeOutcome, ChangeQueue
from fab.pipeline.planner import get_file_versions
from fab.run_state.model import StopCode

_EDITABLE_STOPS = (StopCode.GATE, StopCode.ERROR)


class ChangeWatcher:
    """Collects changes for `queue`, by tasks in `tasks`, and calls `wake` when it has one."""

    def __init__(self, queue: ChangeQueue, tasks: TaskGroup, wake: Callable[[], None]) -> None:
        self._queue, self._tasks, self._wake = queue, tasks, wake
        self._found: dict[str, Change] = {}
        self._watched: dict[str, ChangeOutcome] = {}

    def take_changes(self) -> list[Change]:
        """Return the changes to plan, and start to watch those that have become idle."""
        queue = self._queue
        for key, outcome in queue.outcomes.items():
            is_editable = outcome.stop.code in _EDITABLE_STOPS if outcome.stop else outcome.branch
            if is_editable and self._watched.get(key) is not outcome:
                self._watched[key] = outcome
                self._tasks.start_soon(self._watch_idle_change, outcome)
        found, self._found = self._found, {}
        return [
            each for key, each in found.items() if key in queue.outcomes or key not in queue.plan
        ]

    async def watch_new_changes(self) -> None:
        """Collect each change that appears, once the run selects it, until cancelled."""
        run = self._queue.run
        known = {planned.change.name for planned in self._queue.plan.values()}
        run.project.changes_dir.mkdir(exist_ok=True)
        with run.watcher.subscribe(run.project.changes_dir) as subscription:
            while True:
                for change in list_changes(run.project):
                    if change.name not in known:
                        known.add(change.name)
                        self._tasks.start_soon(self._watch_new_change, change)
                await subscription.wait_for_event()

    async def _watch_new_change(self, change: Change) -> None:
        arc = self._queue.run.options.arc
        await self._wait_until(change, lambda: is_selected(change, arc))

    async def _watch_idle_change(self, outcome: ChangeOutcome) -> None:
        change, outcomes = outcome.change, self._queue.outcomes
        planned_version = self._queue.plan[change.id].version

        def is_edited() -> bool:
            is_current = outcomes.get(change.id) is outcome
            return is_current and get_file_versions(change) != planned_version

        await self._wait_until(change, is_edited, lambda: outcomes.get(change.id) is not outcome)

    async def _wait_until(
        self, change: Change, is_ready: Callable[[], bool], is_obsolete: Callable[[], bool] = bool
    ) -> None:
        with self._queue.run.watcher.subscribe(change.dir) as subscription:
            while change.dir.is_dir() and not is_obsolete():
                if is_ready():
                    self._found[change.id] = change
                    self._wake()
                    return
                await subscription.wait_for_event()
