"""Reads a row for every change of a repository. Later reads parse only the files that changed."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fab.change.resolve import Change, parse_change_id
from fab.change.status import read_status
from fab.change.status_index import IndexEntry, StatusIndex, read_fingerprint
from fab.guard import approvals
from fab.project import Project
from fab.run_state.paths import (
    get_answers_dir,
    get_approvals_dir,
    get_metrics_path,
    open_rate_limits,
)
from fab.run_state.store import EMPTY_RUN_STATE
from fab.view.change_instances import (
    ChangeInstance,
    find_instances,
    list_checkouts,
    list_dormant_changes,
    read_stored_state,
)
from fab.view.event_reader import FileTail
from fab.view.rows import (
    ChangeRow,
    DisplayState,
    RuntimeState,
    StoredState,
    build_request_row,
    build_row,
    build_unreadable_row,
)
from readiness.errors import PaneError
from supervisor.dispatch_paths import DISPATCH_DIR
from supervisor.errors import FabError
from supervisor.health import measure_idle_time
from supervisor.observe import Observation
from supervisor.system import processes

if TYPE_CHECKING:
    from fab.panes.listing import PaneInfo

# The minimum interval between queries that start a subprocess or scan the process table.
FULL_SCAN_INTERVAL_S = 10.0
# The errors that reading a corrupt file can raise.
READ_ERRORS = (FabError, OSError, ValueError, TypeError, AttributeError)
_STATES = {state.value: state for state in DisplayState}


@dataclass(frozen=True)
class StatusSnapshot:
    """The rows at one time. `rate_limits` maps a provider to the epoch time its limit ends.

    A brief snapshot has `index_entries`, by name, for the changes that are dormant: those whose row
    depends only on the status file.
    """

    rows: list[ChangeRow]
    rate_limits: dict[str, float]
    index_entries: dict[str, IndexEntry] = field(default_factory=dict)


def complete_row(row: ChangeRow) -> ChangeRow:
    """Return `row` with all of its fields, if it is the brief row of a dormant change."""
    if row.stored_state or not row.worktree:
        return row
    return _read_dormant_row(Change(Project(Path(row.worktree)), row.name), row.cost_usd)


def _read_dormant_row(change: Change, cost_usd: float | None) -> ChangeRow:
    try:
        stored_state = StoredState(change, read_status(change), EMPTY_RUN_STATE)
    except READ_ERRORS as error:
        return build_unreadable_row(change.id, change.name, error, change.project.root)
    return build_row(stored_state, RuntimeState(cost_usd=cost_usd))


class StatusReader:
    """A caching reader of status snapshots. Its methods block, and are not thread-safe."""

    def __init__(self, project: Project) -> None:
        self.project = project.checkout
        self.checkouts = [self.project]
        self._main_checkout = approvals.get_main_checkout(project)
        self._instances: dict[str, list[ChangeInstance]] = {}
        self._stored_states: dict[str, tuple[object, StoredState | None]] = {}
        self._rows: dict[str, ChangeRow] = {}
        self._metrics_tails: dict[Project, FileTail] = {}
        self._worker_time_s: dict[str, float] = defaultdict(float)
        self._cost_usd: dict[str, float] = {}
        self._idle_s: dict[str, float] = {}
        self._panes: dict[str, PaneInfo] = {}
        self._last_full_scan_s = -FULL_SCAN_INTERVAL_S

    def read_snapshot(self) -> StatusSnapshot:
        """Return the current rows, sorted. A corrupt file becomes an `unreadable` row."""
        return self._read_snapshot(None)

    def read_brief_snapshot(self, index: StatusIndex) -> StatusSnapshot:
        """Do the same, but a dormant change may get a brief row from `index`. See `complete_row`.

        The entry of each change is taken from `index` before any of its files is read.
        """
        return self._read_snapshot(index)

    def _read_snapshot(self, index: StatusIndex | None) -> StatusSnapshot:
        if time.monotonic() - self._last_full_scan_s >= FULL_SCAN_INTERVAL_S:
            self._last_full_scan_s = time.monotonic()
            self._scan_checkouts_and_panes()
        rows: list[ChangeRow] = []
        rate_limits: dict[str, float] = {}
        requests: dict[str, list[approvals.ApprovalRequest]] = defaultdict(list)
        try:
            self._instances = find_instances(self.checkouts)
            for request in approvals.list_pending_requests(self._main_checkout):
                requests[request.change].append(request)
            for checkout in self.checkouts:
                self._accumulate_metrics(checkout)
                stored_limits = open_rate_limits(checkout).read_rate_limits().items()
                rate_limits |= {
                    name: limit.until_s
                    for name, limit in stored_limits
                    if limit.until_s > time.time()
                }
        except READ_ERRORS as error:
            rows.append(build_unreadable_row("", ".fab-run", error, self.project.root))
        entries = self._list_dormant_entries(index, requests) if index else {}
        rows += self._iterate_dormant_rows(entries)
        # Later reads have the stored states, and a brief one needs too few statuses to load it.
        uses_index = not (self._stored_states or entries)
        status_index = StatusIndex(self.project, "status") if uses_index else None
        rows += self._read_change_rows(requests, entries, status_index)
        rows += (
            build_request_row(request) for unmatched in requests.values() for request in unmatched
        )
        return StatusSnapshot(sorted(rows, key=lambda row: row.sort_key), rate_limits, entries)

    def iterate_watch_directories(self, rows: Sequence[ChangeRow]) -> Iterator[str]:
        """Yield the directories that affect `rows`, likeliest first. Some may not exist."""
        for checkout in self.checkouts:
            project_directories = (
                checkout.root,
                checkout.changes_dir,
                checkout.worktree_registry,
                checkout.root / DISPATCH_DIR,
            )
            run_directories = (
                checkout.run_dir,
                checkout.run_dir / "changes",
                get_answers_dir(checkout),
                get_approvals_dir(checkout),
                open_rate_limits(checkout).dir,
            )
            yield from map(str, (*project_directories, *run_directories))
        for row in rows:
            for instance in self._instances.get(row.name, ()):
                status_path, dispatch_directory, _ = instance.get_state_paths()
                yield from (os.path.dirname(status_path), dispatch_directory)
                if instance.root != instance.checkout:
                    yield os.path.dirname(dispatch_directory)

    def _list_dormant_entries(
        self, index: StatusIndex, requests: Container[str]
    ) -> dict[str, IndexEntry]:
        entries = {
            name: index.get_entry(instances[0].status_path)
            for name, instances in self._instances.items()
        }
        return {
            name: entries[name]
            for name in list_dormant_changes(self._instances)
            if name not in self._panes and not (requests and parse_change_id(name) in requests)
        }

    def _iterate_dormant_rows(self, entries: Mapping[str, IndexEntry]) -> Iterator[ChangeRow]:
        """Yield a brief row for each of `entries` that has one, and add one to the others."""
        projects = {str(checkout.root): checkout for checkout in self.checkouts}
        for name, entry in entries.items():
            change_id, instance = parse_change_id(name), self._instances[name][0]
            root, cost_usd = instance.root, self._cost_usd.get(change_id)
            if "row" in entry:
                state, stage = _STATES[entry["row"][0]], entry["row"][1]
                yield ChangeRow(
                    change_id, name, stage, state, False, "", {}, root, cost_usd=cost_usd
                )
            elif os.path.exists(instance.status_path):
                row = _read_dormant_row(Change(projects[root], name), cost_usd)
                if not row.needs_attention:
                    entry["row"] = row.state, row.stage
                yield row

    def _read_change_rows(
        self,
        requests: dict[str, list[approvals.ApprovalRequest]],
        skipped_names: Container[str],
        index: StatusIndex | None,
    ) -> list[ChangeRow]:
        """Return a row for each change, and remove the requests that it shows from `requests`."""
        answer_fingerprints = _get_fingerprints(
            str(directory)
            for checkout in self.checkouts
            for directory in (get_answers_dir(checkout), get_approvals_dir(checkout))
        )
        is_alive, get_process_table = cache(processes.is_alive), cache(processes.ProcessTable)
        previous_states, rows = self._stored_states, self._rows
        self._stored_states, self._rows = {}, {}
        for name, instances in self._instances.items():
            if name in skipped_names:
                continue
            try:
                fingerprints = _get_fingerprints(
                    path for instance in instances for path in instance.get_state_paths()
                )
                previous_fingerprints, stored_state = previous_states.get(name, (None, None))
                if previous_fingerprints != (fingerprints, answer_fingerprints) or (
                    stored_state and stored_state.running_attempts
                ):
                    stored_state = read_stored_state(instances, index)
                self._stored_states[name] = (fingerprints, answer_fingerprints), stored_state
                if stored_state is None:
                    continue
                change_id, owner = stored_state.change.id, stored_state.run_state.owner_process
                idle_s = self._measure_idle_time(stored_state.running_attempts, get_process_table)
                row, pane = rows.get(name), self._panes.get(name)
                runtime_state = RuntimeState(
                    owner is not None and is_alive(owner),
                    row is not None
                    and row.runtime_state.has_owner_process
                    and row.state is DisplayState.RUNNING,
                    idle_s,
                    requests.pop(change_id, ()),
                    pane
                    if pane and pane.pid and processes.get_process_identity(pane.pid)
                    else None,
                    self._worker_time_s[change_id],
                    self._cost_usd.get(change_id),
                )
                is_unchanged = (
                    row and row.stored_state is stored_state and row.runtime_state == runtime_state
                )
                self._rows[name] = (
                    row if row and is_unchanged else build_row(stored_state, runtime_state)
                )
            except READ_ERRORS as error:
                self._rows[name] = build_unreadable_row(
                    instances[0].change.id, name, error, self.project.root
                )
        if index:
            index.save_entries()
        return list(self._rows.values())

    def _measure_idle_time(
        self,
        attempts: Sequence[Observation],
        get_process_table: Callable[[], processes.ProcessTable],
    ) -> float | None:
        """Return the shortest idle time of `attempts`. Each is measured once per full scan."""
        idle_times_s = []
        for attempt in attempts:
            key = attempt.record.token or attempt.record.label
            if key not in self._idle_s and not attempt.is_unreachable:
                table = get_process_table()
                self._idle_s[key] = measure_idle_time(attempt.dispatch, attempt.record, table)
            idle_times_s.append(self._idle_s.get(key, 0))
        return min(idle_times_s, default=None)

    def _scan_checkouts_and_panes(self) -> None:
        with suppress(FabError, OSError):
            self.checkouts = list_checkouts(self.project)
        self._idle_s, self._panes = {}, {}
        if not os.environ.get("TMUX"):
            return
        from fab.panes.snapshot import list_pane_rows

        with suppress(PaneError):
            for each in sorted(
                list_pane_rows(all_sessions=True), key=lambda row: bool(row.pane.agent.state)
            ):
                change = each.location.change
                is_own_pane = each.pane.id == os.environ.get("TMUX_PANE")
                if change and change.project.checkout in self.checkouts and not is_own_pane:
                    self._panes[change.name] = each.pane

    def _accumulate_metrics(self, checkout: Project) -> None:
        tail = self._metrics_tails.setdefault(checkout, FileTail(get_metrics_path(checkout)))
        for line in tail.read_new_lines():
            with suppress(ValueError, TypeError, KeyError):
                attempt = json.loads(line)
                change_id = attempt["change"]
                self._worker_time_s[change_id] += attempt["duration_s"]
                self._cost_usd[change_id] = round(
                    self._cost_usd.get(change_id, 0) + attempt["cost_usd"], 6
                )


def _get_fingerprints(paths: Iterable[str | Path]) -> list[object]:
    """Return values that differ between two calls if one of `paths` may have changed."""
    fingerprints: list[object] = []
    for path in paths:
        try:
            fingerprints.append(read_fingerprint(str(path)) or object())
        except OSError:
            fingerprints.append(None)
    return fingerprints
