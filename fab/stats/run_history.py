"""Reducing the event log to one record for each change, and one for each flaky command."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fab.change.resolve import Change
from fab.change.size import Size, get_size
from fab.change.status import read_status
from fab.events.log import get_events_path
from fab.project import Project
from fab.stage import Stage
from supervisor.errors import FabError


@dataclass
class ChangeRecord:
    """What runs have spent on one change. `provider` and `model` wrote its first version."""

    change: str
    name: str
    provider: str = ""
    model: str = ""
    size: str = Size.STANDARD.value
    has_author: bool = False
    rework_count: int = 0
    """The returns to apply that a gate or a review caused. A merge conflict is not one."""
    has_failed: bool = False
    has_landed: bool = False
    finished_stages: set[str] = field(default_factory=set)
    durations_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By stage, the time of its workers and of its verification."""
    costs_usd: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def has_verdict(self) -> bool:
        """Whether it is known if the first version passed."""
        return self.has_failed or self.has_landed or Stage.REVIEW in self.finished_stages

    @property
    def duration_s(self) -> float:
        return sum(self.durations_s.values())

    @property
    def cost_usd(self) -> float | None:
        """The total cost, or None if no agent CLI reported one."""
        return sum(self.costs_usd.values()) if self.costs_usd else None


@dataclass
class FlakyCommand:
    """A command that failed and then passed on the same tree, `count` times."""

    command: str
    count: int = 0
    last_at: str = ""
    changes: list[str] = field(default_factory=list)


class RunHistory:
    """The records of `events`, oldest first. Malformed events are ignored."""

    def __init__(self, events: Iterable[Mapping[str, Any]]) -> None:
        self.records: dict[str, ChangeRecord] = {}
        self.flaky_commands: dict[str, FlakyCommand] = {}
        self._verification_starts_s: dict[tuple[str, object], float] = {}
        for event in events:
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                self._add_event(event)

    def _add_event(self, event: Mapping[str, Any]) -> None:
        if event["event"] == "run-started":
            # A run that was killed while it verified has left no end for that time.
            self._verification_starts_s = {
                key: start_s
                for key, start_s in self._verification_starts_s.items()
                if key[0] not in event["changes"]
            }
        if event["event"] == "verification-flaky":
            command = str(event["command"])
            flaky = self.flaky_commands.setdefault(command, FlakyCommand(command))
            flaky.count, flaky.last_at = flaky.count + 1, str(event["ts"])
            if "change" in event and event["change"] not in flaky.changes:
                flaky.changes.append(str(event["change"]))
        if "change" in event:
            key, name = str(event["change"]), str(event["name"])
            record = self.records.get(key) or self.records.setdefault(key, ChangeRecord(key, name))
            record.name = name
            self._update_record(record, event)

    def _update_record(self, record: ChangeRecord, event: Mapping[str, Any]) -> None:
        key, stage = (record.change, event.get("candidate")), str(event.get("stage", ""))
        if (start_s := self._verification_starts_s.pop(key, None)) is not None:
            record.durations_s[Stage.APPLY] += max(0.0, float(event["time"]) - start_s)
        match event["event"]:
            case "verifying" if stage:
                self._verification_starts_s[key] = float(event["time"])
            case "worker-ended":
                duration_s, cost_usd = float(event["duration_s"]), event.get("cost_usd")
                record.durations_s[stage] += duration_s
                if isinstance(cost_usd, int | float):
                    record.costs_usd[stage] += cost_usd
                # A provider that was down has written nothing, so its fallback is the author.
                if stage == Stage.APPLY and not record.has_author:
                    record.provider, record.model = str(event["provider"]), str(event["model"])
                    record.has_author = event["outcome"] == "success"
            case "rework" if stage:
                record.rework_count += 1
                record.has_failed = True
            case "change-stopped" if event["why"] == "rework":
                record.has_failed = True
            case "stage-finished":
                record.finished_stages.add(stage)
                record.size = str(event.get("size", record.size))
            case "change-landed":
                record.has_landed = True


def read_run_history(project: Project, since_s: float = 0.0) -> RunHistory:
    """Read the changes and flaky commands that have an event since the epoch time `since_s`."""
    recent_ids: set[str] = set()

    def iterate_events() -> Iterator[Mapping[str, Any]]:
        with suppress(FileNotFoundError), open(get_events_path(project), "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    event = json.loads(line)
                    if is_recent := event["time"] >= since_s:
                        recent_ids.add(event.get("change"))
                    if is_recent or event["event"] != "verification-flaky":
                        yield event

    history = RunHistory(iterate_events())
    history.records = {key: each for key, each in history.records.items() if key in recent_ids}
    return history


def read_size(change: Change) -> str:
    """Return the size of `change`, or the default one if its status is unreadable."""
    with suppress(FabError, OSError):
        return get_size(read_status(change)).value
    return Size.STANDARD.value
