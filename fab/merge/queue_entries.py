"""The merge queue's entries, in order, in one file that all runs of a repository share.

A change's owner adds and removes its entry. The run that leads the queue writes the verdicts.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from fab.project import Project
from fab.run_state.model import Stop, StoredModel
from supervisor.storage import files
from supervisor.system.processes import ProcessIdentity


class VerdictKind(StrEnum):
    LANDED = "landed"
    CONFLICT = "conflict"
    FAILURE = "failure"
    STOP = "stop"


class Verdict(StoredModel, frozen=True):
    """The queue's answer. `commit` is the landed one, or the tip that the entry does not fit."""

    kind: VerdictKind
    commit: str = ""
    conflicts: tuple[str, ...] = ()
    failure: str = ""
    output: str = ""
    stop: Stop | None = None


class QueueEntry(StoredModel, frozen=True):
    """The final `commit` of a change, whose parent is `base`, offered to `branch`."""

    id: str
    name: str
    branch: str
    commit: str
    base: str
    owner: ProcessIdentity
    position: int = 0
    """Lower comes first. It is the time, in nanoseconds, at which the change was first offered."""
    commands: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    """The ids of the entries that must land first."""
    suspect_tip: str = ""
    """The tip on which it has failed once, and has yet to be rerun alone."""
    delay: str = ""
    needs_user: bool = False
    verdict: Verdict | None = None

    @property
    def has_landed(self) -> bool:
        return self.verdict is not None and self.verdict.kind is VerdictKind.LANDED

    @property
    def is_resolving(self) -> bool:
        """Whether a worker is fitting it to the tip, while it keeps its position."""
        kinds = (VerdictKind.CONFLICT, VerdictKind.FAILURE)
        return self.verdict is not None and self.verdict.kind in kinds


def get_queue_directory(project: Project) -> Path:
    """Return the directory to watch for changes of the queue."""
    return project.run_dir / "merge-queue"


class _FileContent(NamedTuple):
    """The bytes of a file, its entries, and the JSON of those that this process has written."""

    data: bytes
    entries: list[QueueEntry]
    rows: dict[str, str]


# Used only while the file has exactly these bytes, so an edit converts only the entries it changes.
_last_content = _FileContent(b"", [], {})


def read_entries(project: Project) -> list[QueueEntry]:
    """Return the entries in order. A damaged file loses only their positions."""
    return list(_read_content(project).entries)


@contextmanager
def edit_entries(project: Project) -> Iterator[dict[str, QueueEntry]]:
    """Yield the entries by id, and write them back. Blocks."""
    global _last_content
    with files.lock_file(project.run_dir / "merge-queue.lock"):
        content = _read_content(project)
        before = {entry.id: entry for entry in content.entries}
        yield (entries := dict(before))
        if list(entries.values()) == content.entries:
            return
        ordered = sorted(entries.values(), key=attrgetter("position"))
        rows = {
            entry.id: (entry is before.get(entry.id) and content.rows.get(entry.id))
            or json.dumps(entry.model_dump(exclude_defaults=True))
            for entry in ordered
        }
        text = f'{{"format": 1, "entries": [{", ".join(rows.values())}]}}\n'
        # Before the write, which wakes this process's reader.
        _last_content = _FileContent(text.encode(), ordered, rows)
        files.write_state(get_queue_directory(project) / "entries.json", text)


def _read_content(project: Project) -> _FileContent:
    try:
        data, content = (get_queue_directory(project) / "entries.json").read_bytes(), _last_content
        if data == content.data:
            return content
        entries = [QueueEntry.model_validate(each) for each in json.loads(data)["entries"]]
    except FileNotFoundError, ValueError, KeyError, TypeError, RecursionError:
        return _FileContent(b"", [], {})
    return _FileContent(data, entries, {})
