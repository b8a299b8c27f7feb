"""One operator tick: increment the counter, observe the panes and update the baseline.

The panes are observed under the state lock. Otherwise a pane enrolled just after the observation
would be reported dead.
"""

from collections.abc import Callable
from typing import Any

from fab.operator.durations import format_time_of_day
from fab.operator.pane_tracker import PaneTracker
from fab.operator.state import OperatorState, edit_state
from fab.operator.tick_diff import TickDiff, compute_tick_diff
from supervisor import timestamps
from supervisor.storage import yaml

REPORTED_KEY = "reported"


def run_tick(*, diff: bool, quiet: bool, on_warning: Callable[[str], None]) -> str:
    """Record a tick and return its report.

    With `diff`, the monitored panes are compared with the baseline. `on_warning` receives the error
    of each unreadable status file.
    """
    tracker = PaneTracker()
    with edit_state() as state:
        report = record_tick(
            state, observe_monitored_changes(state, tracker) if diff else None, quiet=quiet
        )
    for problem in tracker.problems:
        on_warning(problem)
    return report


def observe_monitored_changes(state: OperatorState, tracker: PaneTracker) -> TickDiff:
    """Compare the monitored panes and the autopilot queue with the baseline in `state`."""
    observations = tracker.observe_panes({entry.pane for entry in state.monitored.values()})
    diff = compute_tick_diff(state.monitored, observations, timestamps.format_timestamp())
    if queue := _build_queue_report(state):
        diff.conditions.update(f"completed {change}" for change in queue["completed"])
        diff.conditions.update(f"stopped {change}" for change in queue["stopped"])
    return diff


def record_tick(state: OperatorState, diff: TickDiff | None, *, quiet: bool) -> str:
    """Apply a tick to `state` without saving it, and return the report."""
    tick_number = state.increment_counter("tick_count")
    state.fields["last_tick_at"] = timestamps.format_timestamp()
    header = f"tick: {tick_number}\nnow: {format_time_of_day()}\n"
    if diff is None:
        return header
    state.monitored = diff.baseline
    state.fields.pop(REPORTED_KEY, None)
    if diff.conditions:
        state.fields[REPORTED_KEY] = sorted(diff.conditions)
    blocks = diff.to_report(tick_number, quiet=quiet)
    if queue := _build_queue_report(state):
        blocks["autopilot"] = queue
    return header + yaml.dump_document(blocks)


def _build_queue_report(state: OperatorState) -> dict[str, Any] | None:
    """Summarize the queue if `autopilot run` drives it, since its changes have no panes."""
    run, queue = state.autopilot_run, state.autopilot
    if not (run and queue):
        return None
    remaining = set(queue.remaining)
    return {
        "state": queue.state,
        "current": queue.current,
        "completed": list(queue.completed),
        "stopped": {
            change: reason for change, reason in run.stop_reasons.items() if change in remaining
        },
    }
