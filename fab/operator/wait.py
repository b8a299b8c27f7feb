"""Waiting until a tick has something new to report.

Changes to status files, the state file and pane processes wake the wait through events. tmux has no
notification for pane options, so agent states are polled with a minimal listing.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from fab.operator import agent_processes
from fab.operator.pane_tracker import PaneTracker
from fab.operator.state import OperatorState, get_state_path, lock_state, read_state_text
from fab.operator.tick import REPORTED_KEY, observe_monitored_changes, record_tick
from fab.panes.agent_state import AGENT_STATE_OPTIONS
from fab.panes.listing import get_tmux_server
from readiness.errors import NoServerError, PaneMissingError
from readiness.runner import run_blocking
from supervisor.system import processes
from supervisor.system.watcher import SLOW_TICK_S, EventWatcher

POLL_INTERVAL_S = 1.0
# A poll costs tmux time for each pane on the server, so a large one is polled less often.
PANES_PER_POLL_S = 75


async def wait_for_deltas(timeout_s: float | None, quiet: bool, warn: Callable[[str], None]) -> str:
    """Return the report of the first tick with a new delta, or of a tick after `timeout_s`.

    `warn` receives the error of each unreadable status file.
    """
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    monitor = _DeltaMonitor(get_state_path())
    with EventWatcher() as watcher:
        while not (report := monitor.try_tick(quiet, force=time.monotonic() >= deadline)):
            await monitor.wait_for_change(watcher, min(deadline, time.monotonic() + SLOW_TICK_S))
    for problem in monitor.tracker.problems:
        warn(problem)
    return report


class _DeltaMonitor:
    def __init__(self, path: Path) -> None:
        self.tracker = PaneTracker()
        self._state = OperatorState(path, "")
        self._reported_conditions: set[str] = set()
        self._polled_rows: list[list[str]] = []
        self._next_poll_at = 0.0

    def try_tick(self, quiet: bool, *, force: bool) -> str | None:
        """Record a tick and return its report, if it has a new delta or `force` is set."""
        path = self._state.path
        with lock_state(path):
            if (text := read_state_text(path)) != self._state.text:
                self._state = OperatorState(path, text)
                self._reported_conditions = set(self._state.get_value((), REPORTED_KEY))
            diff = observe_monitored_changes(self._state, self.tracker)
            if force or diff.has_stage_change or diff.conditions - self._reported_conditions:
                report = record_tick(self._state, diff, quiet=quiet)
                self._state.save_state()
                return report
            # An entry enrolled without a stage needs a baseline stage for a transition to be
            # detected.
            if any(
                diff.baseline[change_id].stage != entry.stage
                for change_id, entry in self._state.monitored.items()
            ):
                self._state.monitored = diff.baseline
                self._state.save_state()
        # A condition that has cleared is reported again if it recurs.
        self._reported_conditions &= diff.conditions
        return None

    async def wait_for_change(self, watcher: EventWatcher, deadline: float) -> None:
        watched_processes = agent_processes.list_watched_processes(
            [pane.pid for pane in self.tracker.panes]
        )
        path = self._state.path
        with watcher.subscribe(
            [path.parent, *self.tracker.get_watch_directories()], watched_processes
        ) as events:
            has_event = True
            while (now := time.monotonic()) < deadline:
                if has_event and (
                    not all(map(processes.is_alive, watched_processes))
                    or read_state_text(path) != self._state.text
                    or self.tracker.has_file_changes()
                ):
                    return
                if now >= self._next_poll_at and self._poll_panes():
                    return
                has_event = False
                with anyio.move_on_after(min(deadline, self._next_poll_at) - time.monotonic()):
                    await events.wait_for_event()
                    has_event = True

    def _poll_panes(self) -> bool:
        """Return True if a monitored pane differs from the previous poll."""
        fields = ("pane_id", "pane_pid", "pane_dead", "pane_current_command", *AGENT_STATE_OPTIONS)
        rows = []
        try:
            if self._state.monitored:
                rows = run_blocking(get_tmux_server(None).list_panes(fields, "-a"))
        except NoServerError, PaneMissingError:
            pass
        self._next_poll_at = time.monotonic() + max(POLL_INTERVAL_S, len(rows) / PANES_PER_POLL_S)
        pane_ids = {entry.pane for entry in self._state.monitored.values()}
        previous_rows, self._polled_rows = (
            self._polled_rows,
            [row for row in rows if row[0] in pane_ids],
        )
        return previous_rows != self._polled_rows
