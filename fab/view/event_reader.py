"""Reads the event log. Only the requested time range is parsed."""

import json
import os
from bisect import bisect_left
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fab.events.log import Event, get_events_path, make_event
from fab.project import Project
from fab.view.time_argument import parse_time_argument
from supervisor.storage import logs

# Concurrent runs and clock adjustments leave the lines only approximately ordered by time.
_MAX_REORDERING_S = 3600
_MAX_LINE_BYTES = 1 << 22
_MAX_TIMESTAMP_S = 253_402_300_799


class FileTail:
    """An incremental reader of the lines appended to `path` after the byte `offset`."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset
        self._inode: int | None = None

    def read_new_lines(self) -> Iterator[bytes]:
        """Yield the non-blank lines appended since the last call, except an unterminated one.

        A file that was truncated or replaced is read from the start.
        """
        try:
            file = open(self.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            self.offset = 0
            return
        with file:
            stat = os.fstat(file.fileno())
            if stat.st_size < self.offset or self._inode not in (None, stat.st_ino):
                self.offset = 0
            self._inode = stat.st_ino
            file.seek(self.offset)
            for line in _iterate_lines(file):
                if not line.endswith(b"\n") and len(line) < _MAX_LINE_BYTES:
                    return
                self.offset += len(line)
                if line.strip():
                    yield line


class EventReader:
    """An incremental reader of the events at or after the epoch time `since_s`."""

    def __init__(self, project: Project, since_s: float = 0.0) -> None:
        path = get_events_path(project)
        self._since_s = since_s
        self.tail = FileTail(
            path, _find_offset(path, since_s - _MAX_REORDERING_S) if since_s else 0
        )
        self._latest_s = 0.0

    def read_events(self) -> Iterator[Event]:
        """Yield the events added since the last call. A corrupt line is an `unreadable` event."""
        for line in self.tail.read_new_lines():
            event = parse_event(line)
            if event is None:
                offset = self.tail.offset - len(line)
                message = f"{self.tail.path} has a damaged line at byte {offset}"
                event = make_event(self._latest_s, "unreadable", message)
            self._latest_s = event["time"]
            if self._latest_s >= self._since_s:
                yield event


def create_event_reader(project: Project, since: str | None, follow: bool) -> EventReader:
    """Create a reader for the `--since` argument `since`.

    If `since` is None, it reads only new events with `follow`, and all events without.
    """
    if since is not None or not follow:
        return EventReader(project, 0 if since is None else parse_time_argument(since))
    reader = EventReader(project)
    with suppress(FileNotFoundError):
        reader.tail.offset = reader.tail.path.stat().st_size
    return reader


async def stream_events(reader: EventReader, follow: bool) -> AsyncGenerator[Event]:
    """Yield the events of `reader`, and with `follow` wait for more indefinitely.

    The generator owns its watcher, because an abandoned generator is closed at an unspecified time.
    """
    from supervisor.system.watcher import EventWatcher

    run_dir = reader.tail.path.parent
    for event in reader.read_events():
        yield event
    with EventWatcher() as watcher:
        while follow:
            run_dir_exists = run_dir.is_dir()
            with watcher.subscribe(run_dir if run_dir_exists else run_dir.parent) as subscription:
                while run_dir_exists == run_dir.is_dir():
                    for event in reader.read_events():
                        yield event
                    await subscription.wait_for_event()


def parse_event(line: bytes) -> Event | None:
    """Parse one line of the log. Return None unless it has a valid `time` and `event`."""
    with suppress(ValueError, RecursionError):
        match event := json.loads(line):
            case {"time": float() | int() as time_s, "event": str()} if (
                0 <= time_s < _MAX_TIMESTAMP_S
            ):
                return dict(event)
    return None


def get_last_event_time(project: Project) -> float | None:
    """Return the epoch time of the last event of `project`, or None if there is none."""
    lines = logs.read_tail(get_events_path(project)).encode().splitlines()
    return next((event["time"] for line in reversed(lines) if (event := parse_event(line))), None)


def _iterate_lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.readline(_MAX_LINE_BYTES), b"")


def _find_offset(path: Path, time_s: float) -> int:
    """Return the byte offset of the first event at or after `time_s`, or of the previous line."""

    def read_next_time(offset: int) -> float:
        _seek_line(file, offset)
        return next(
            (e["time"] for line in _iterate_lines(file) if (e := parse_event(line))),
            _MAX_TIMESTAMP_S,
        )

    with suppress(FileNotFoundError), open(path, "rb") as file:
        offset = bisect_left(range(file.seek(0, os.SEEK_END)), time_s, key=read_next_time)
        return _seek_line(file, max(0, offset - 1))
    return 0


def _seek_line(file: BinaryIO, offset: int) -> int:
    """Seek to the first line that starts at or after `offset`, and return its offset."""
    file.seek(max(0, offset - 1))
    if offset:
        file.readline(_MAX_LINE_BYTES)
    return file.tell()
