"""The record types of the operator's state file, with fields in the file's order.

The type of a field's default is the type of its value; a default of None means a nullable string.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

# fab-kit omits these keys when they are empty; it writes other empty values as null or [].
OMITTED_WHEN_EMPTY = frozenset({"stage", "agent", "query", "instructions", "refs"})
# Field name -> key in the state file and in JSON output, where the two differ.
STORED_KEYS = {
    "change_ids": "queue",
    "is_enabled": "enabled",
    "is_halted": "halted",
    "is_resolved": "resolved",
    "known_items": "known",
    "stop_reasons": "stopped",
}


class MergeMode(StrEnum):
    """The method by which an autopilot queue's changes are merged."""

    CHERRY_PICK_LADDER = "cherry-pick-ladder"
    AUTO = "merge-auto"
    STACKED = "stacked-prs"


class MonitoredChange(NamedTuple):
    """A monitored change. `stage` and `agent` are the baseline that a tick compares with."""

    pane: str = ""
    repo: str = ""
    session: str = ""
    stage: str = ""
    agent: str = ""
    stop_stage: str | None = None
    spawned_by: str | None = None
    depends_on: tuple[str, ...] = ()
    branch: str = ""
    enrolled_at: str = ""
    last_transition: str = ""

    def with_stage(self, stage: str, now: str) -> MonitoredChange:
        """Return this entry at `stage`, with `now` as `last_transition` if the stage differs."""
        return self if stage == self.stage else self._replace(stage=stage, last_transition=now)


class BranchMapping(NamedTuple):
    """The branch and repository of a change that is or was monitored."""

    branch: str = ""
    repo: str = ""


class SourceWatch(NamedTuple):
    """A query of an external source for new work, and the items that it has returned."""

    is_enabled: bool = False
    source: str = ""
    query: Mapping[str, Any] = {}
    target_repo: str = ""
    stop_stage: str | None = None
    known_items: tuple[str, ...] = ()
    completed: tuple[str, ...] = ()
    last_checked: str | None = None
    last_error: str | None = None
    instructions: str = ""


class OperatorNote(NamedTuple):
    """A note that the operator stores. `refs` lists what it refers to."""

    id: str = ""
    kind: str = ""
    text: str = ""
    refs: tuple[str, ...] = ()
    created_at: str = ""
    updated_at: str = ""
    is_resolved: bool = False
    resolved_at: str | None = None


class AutopilotQueue(NamedTuple):
    """The autopilot's queue. `current` is the first entry that is not completed or skipped.

    Changes run concurrently, so later entries may already be completed.
    """

    change_ids: tuple[str, ...] = ()
    current: str | None = None
    completed: tuple[str, ...] = ()
    state: str | None = None
    mode: str = MergeMode.CHERRY_PICK_LADDER.value

    @property
    def remaining(self) -> list[str]:
        """The entries from `current` onward that are not completed."""
        start = (
            self.change_ids.index(self.current)
            if self.current in self.change_ids
            else len(self.change_ids)
        )
        return [entry for entry in self.change_ids[start:] if entry not in self.completed]

    @property
    def skipped(self) -> list[str]:
        """The entries before `current` that are not completed."""
        not_skipped = {*self.completed, *self.remaining}
        return [entry for entry in self.change_ids if entry not in not_skipped]

    def remove_entry(self, entry: str | None, *, completed: bool) -> AutopilotQueue:
        """Return the queue after `entry` is completed, or skipped if it is the current one."""
        current = next((other for other in self.remaining if other != entry), None)
        added = (entry,) if completed and entry and entry not in self.completed else ()
        return self._replace(
            current=current, completed=self.completed + added, state=current and self.state
        )


class AutopilotRun(NamedTuple):
    """The data that `autopilot run` adds to the queue, under a key that fab-kit preserves.

    `repos` maps each entry to its repository, and `stop_reasons` to the reason that it needs the
    user. `is_halted` means that the run paused the queue itself, because only stopped entries
    remained.
    """

    repos: Mapping[str, str] = {}
    stop_reasons: Mapping[str, str] = {}
    is_halted: bool = False
