"""The event log: JSON Lines that `fab run --json` prints and that other processes can follow.

`fab.events.types` has the schema.
"""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fab.project import Project
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.storage import files

Event = dict[str, Any]
type EventObserver = Callable[[Event], None]


def get_events_path(project: Project) -> Path:
    """Return the path of the event log of `project`."""
    return project.run_dir / "events.jsonl"


def format_event_line(event: Event) -> str:
    """Return `event` as one line of JSON, including the newline."""
    return json.dumps(event) + "\n"


def make_event(time_s: float, kind: str, message: str, /, **fields: Any) -> Event:
    """Build an event of `kind` at the epoch time `time_s`. `fields` that are None are omitted."""
    header = {"ts": timestamps.format_timestamp(time_s), "time": round(time_s, 3), "event": kind}
    values = {key: value for key, value in fields.items() if value is not None}
    return header | values | {"message": message}


class EventLog:
    """The writer of a project's events. `observers` run on the event loop and must not block."""

    def __init__(self, project: Project, observers: Iterable[EventObserver] = ()) -> None:
        # Both import pydantic, which `fab events` and other readers of this module do not need.
        from fab.events.notifications import Notifier
        from fab.events.types import validate_event

        self._path = get_events_path(project)
        self._notifier = Notifier(project)
        self._validate_event = validate_event
        self.observers = list(observers)

    def emit_event(self, kind: str, message: str, /, **fields: Any) -> None:
        """Append an event to the log, queue its notification, and pass it to the observers.

        Raises `ValueError` if `fields` do not match the model of `kind`.
        """
        self._validate_event(kind, fields)
        event = make_event(time.time(), kind, message, **fields)
        # No decision depends on the log, so a full disk must not stop a change here.
        with suppress(OSError):
            files.append_lines(self._path, format_event_line(event), files.PRIVATE_MODE)
        with suppress(OSError, FabError):
            self._notifier.handle_event(event)
        for observer in self.observers:
            observer(event)
