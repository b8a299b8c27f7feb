"""The `dispatch` and `task` events of a change's history.

A run of a worker is one `start` and at most one `end`, which share the id in `run`.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fab.change import history
from fab.change.resolve import Change
from supervisor import timestamps
from supervisor.errors import BadFileError
from supervisor.storage import files

TASK_ID = re.compile(r"T[0-9]{3,}")
_RUN_KEYS = ("stage", "rung", "kind", "run", "cli", "model", "effort")


def generate_run_id() -> str:
    """Return a random value for `run`."""
    return os.urandom(4).hex()


def log_run_start(change: Change, run: Mapping[str, str]) -> None:
    """Append the `start` of `run`, which has the keys in `_RUN_KEYS`, unless it is logged."""
    with _lock_dispatch_events(change) as events:
        if all(event.get("run") != run["run"] for event in events):
            history.append_history_event(change, "dispatch", action="start", **run)


def log_run_end(
    change: Change, run: Mapping[str, str], state: str, started_s: float, ended_s: float
) -> None:
    """Append the `end` of `run`, unless it is logged.

    A `start` that is missing, as after a `git reset`, is appended first, with the time `started_s`.
    """
    with _lock_dispatch_events(change) as events:
        logged = {event.get("action"): event for event in events if event.get("run") == run["run"]}
        if "end" in logged:
            return
        start = logged.get("start")
        if start is None:
            start = {**run, "action": "start", "ts": timestamps.format_timestamp(started_s)}
            history.append_history_event(change, "dispatch", **start)
        _append_end(change, start, state, ended_s)


def log_native_run_end(change: Change, stage: str, state: str) -> bool:
    """Append the `end` of the last native run of `stage`. Return False if none is open."""
    with _lock_dispatch_events(change) as events:
        native = [e for e in events if (e.get("stage"), e.get("rung")) == (stage, "native")]
        start = next((event for event in reversed(native) if event.get("action") == "start"), None)
        ended_runs = [event.get("run") for event in native if event.get("action") == "end"]
        if start is None or start.get("run") in ended_runs:
            return False
        _append_end(change, start, state, time.time())
    return True


def log_checked_tasks(change: Change) -> None:
    """Append a `task` event for each checked task of the plan that has none."""
    from fab.change.plan import read_plan

    try:
        plan = read_plan(change)
    except BadFileError:
        return  # The gate of the stage reports it.
    checked = (task.text.lstrip("*`") for task in (plan.tasks if plan else ()) if task.is_checked)
    task_ids = (match[0] for text in checked if (match := TASK_ID.match(text)))
    logged = {str(event.get("task")) for event in history.read_history_events(change, "task")}
    lines = [
        history.format_history_line("task", action="done", task=task_id)
        for task_id in dict.fromkeys(task_ids)
        if task_id not in logged
    ]
    if lines:
        files.append_lines(change.history_path, "".join(lines))


def _append_end(change: Change, start: Mapping[str, Any], state: str, ended_s: float) -> None:
    history.append_history_event(
        change,
        "dispatch",
        action="end",
        state=state,
        duration_s=history.get_elapsed_seconds(start.get("ts"), ended_s),
        ts=timestamps.format_timestamp(ended_s),
        **{key: start.get(key) for key in _RUN_KEYS},
    )


@contextmanager
def _lock_dispatch_events(change: Change) -> Iterator[list[dict[str, Any]]]:
    """Yield the `dispatch` events under the lock that fab-kit takes for them."""
    with files.lock_temporary_file(change.dir / ".fab-dispatch-history.lock"):
        yield history.read_history_events(change, "dispatch")
