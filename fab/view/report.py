"""Collects the data of `fab report`: the changes and attempts of a period, and the current status.

The event log has the attempts that runs observed, and survives `dispatch clean`. The dispatch
directories add findings, and the attempts that are still running or were started manually.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

from fab.audit.inventory import open_report_index
from fab.change.resolve import Change, list_archived_changes
from fab.change.status_index import StatusIndex
from fab.events.log import Event
from fab.project import Project
from fab.run_state.model import StopCode
from fab.stage import Stage
from fab.view import event_reader
from fab.view.change_diff import WorkState
from fab.view.change_summary import ChangeSummary, SummaryReader
from fab.view.detail import get_attempt_file, list_row_attempts, read_findings
from fab.view.dispatch_summary import AttemptSummary
from fab.view.status_reader import READ_ERRORS, StatusReader, StatusSnapshot, complete_row
from fab.view.timeline import (
    ActivityPeriod,
    AttemptSpan,
    AttemptTotals,
    build_attempt_spans,
    compute_totals,
    group_activity_periods,
)
from supervisor import timestamps
from supervisor.dispatch_paths import Dispatch
from supervisor.text import truncate_line

_DEFAULT_PERIOD_S = 86400
# A record's start time is truncated to seconds, and a slow host delays its `worker-started` event.
_START_TOLERANCE_S = 120
_REPORTED_STATES = (WorkState.LANDED, WorkState.FINISHED, WorkState.REVIEWED)


@dataclass(frozen=True)
class Incident:
    """A failed review, gate or merge that returned a change to apply, or a flaky command."""

    change: str
    at_s: float
    description: str
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class RunReport:
    """The data of a report. `names` maps each change id, archived or not, to its directory name."""

    project: Project
    created_s: float
    since_s: float
    snapshot: StatusSnapshot
    names: dict[str, str]
    spans: list[AttemptSpan]
    activity_periods: list[ActivityPeriod]
    incidents: list[Incident]
    read_errors: list[str]
    changes: list[ChangeSummary]
    index: StatusIndex | None
    """The index from which `snapshot` was read, if that is a brief snapshot."""

    @property
    def total(self) -> AttemptTotals:
        """The totals of all attempts."""
        return next(
            iter(compute_totals(self.spans, lambda _: "all")), AttemptTotals("all", 0, 0, 0, None)
        )

    @property
    def by_stage(self) -> list[AttemptTotals]:
        """The totals of each stage."""
        return compute_totals(self.spans, attrgetter("stage"))

    @property
    def by_provider(self) -> list[AttemptTotals]:
        """The totals of each provider and model."""
        return compute_totals(self.spans, lambda span: span.provider or "unknown")


def build_report(
    project: Project, since_s: float | None, *, has_full_rows: bool = False
) -> RunReport:
    """Build the report from the epoch time `since_s`, or for the last 24 hours of activity.

    Unless `has_full_rows`, a dormant change with no event in that period may have a brief row.
    """
    reader = StatusReader(project)
    index = None if has_full_rows else open_report_index(reader.project)
    snapshot = reader.read_brief_snapshot(index) if index else reader.read_snapshot()
    stored_spans = [
        _read_span(*pair)
        for row in snapshot.rows
        if row.stored_state and row.name not in snapshot.index_entries
        for pair in list_row_attempts(row)
    ]
    if since_s is None:
        end_times = (
            *map(event_reader.get_last_event_time, reader.checkouts),
            *(span.end_s for span in stored_spans),
        )
        since_s = max(filter(None, end_times), default=time.time()) - _DEFAULT_PERIOD_S
    events = [
        event
        for checkout in reader.checkouts
        for event in event_reader.EventReader(checkout, since_s).read_events()
    ]
    spans = _merge_spans(
        build_attempt_spans(events), [span for span in stored_spans if span.end_s >= since_s]
    )
    names = {str(e["change"]): str(e["name"]) for e in events if {"change", "name"} <= e.keys()}
    incidents = sorted(_iterate_incidents(spans, events), key=attrgetter("change", "at_s"))
    active_ids = {*names, *(span.change for span in spans)}
    snapshot = _complete_rows(snapshot, active_ids.union(each.change for each in incidents))
    rows = [row for row in snapshot.rows if row.change]
    dependencies = {
        row.change: row.stored_state.status.depends_on for row in rows if row.stored_state
    }
    return RunReport(
        reader.project,
        time.time(),
        since_s,
        snapshot,
        names | {row.change: row.name for row in rows},
        spans,
        group_activity_periods(spans, dependencies),
        incidents,
        [str(event.get("message")) for event in events if event["event"] == "unreadable"],
        _summarize_changes(reader.project, snapshot, active_ids, spans),
        index,
    )


def _complete_rows(snapshot: StatusSnapshot, change_ids: set[str]) -> StatusSnapshot:
    """Return `snapshot` with full rows, and no index entries, for the changes `change_ids`."""
    names = {row.name for row in snapshot.rows if row.change in change_ids}
    return replace(
        snapshot,
        rows=[complete_row(row) if row.name in names else row for row in snapshot.rows],
        index_entries={k: entry for k, entry in snapshot.index_entries.items() if k not in names},
    )


def _summarize_changes(
    project: Project, snapshot: StatusSnapshot, active_ids: set[str], spans: Sequence[AttemptSpan]
) -> list[ChangeSummary]:
    """Summarize the reviewed work that awaits landing, or whose id is in `active_ids`."""
    changes: dict[str, Change] = {}
    with suppress(*READ_ERRORS):
        archived = list_archived_changes(project)
        changes = {change.id: change for change in archived if change.id in active_ids}
    for row in snapshot.rows:
        if stored := row.stored_state:
            is_unlanded = stored.run_state.name and not stored.run_state.merge_commit
            if is_unlanded or row.change in active_ids:
                changes[row.change] = Change(stored.change.project.checkout, row.name)
    costs_usd = {each.name: each.cost_usd for each in compute_totals(spans, attrgetter("change"))}
    get_reader, summaries = cache(SummaryReader), []
    for change in changes.values():
        with suppress(*READ_ERRORS):
            summary = get_reader(change.project).read_summary(change)
            if summary.state in _REPORTED_STATES:
                # With `run.metrics` off, only the events have the cost.
                cost_usd = summary.cost_usd or costs_usd.get(change.id)
                summaries.append(replace(summary, cost_usd=cost_usd))
    return sorted(summaries, key=lambda each: (_REPORTED_STATES.index(each.state), each.name))


def _read_span(dispatch: Dispatch, attempt: AttemptSummary) -> AttemptSpan:
    start_s = end_s = 0.0
    with suppress(ValueError):
        start_s = end_s = timestamps.parse_timestamp(attempt.started_at)
    for suffix in (".log", "-result.yaml", ".exit"):
        with suppress(OSError):
            end_s = max(end_s, get_attempt_file(dispatch, attempt.attempt, suffix).stat().st_mtime)
    if attempt.duration_s is not None:
        end_s = start_s + attempt.duration_s
    findings = read_findings(dispatch, attempt.attempt) if dispatch.stage == Stage.REVIEW else None
    return AttemptSpan(
        dispatch.change,
        dispatch.stage,
        attempt.attempt,
        start_s or end_s,
        time.time() if attempt.outcome == "running" else end_s,
        attempt.outcome,
        f"{attempt.provider} {attempt.model}".strip(),
        tokens=(attempt.input_tokens or 0) + (attempt.output_tokens or 0),
        cost_usd=attempt.cost_usd,
        log_path=attempt.log_path,
        findings=tuple(truncate_line(text, 1000) for text in findings.must_fix) if findings else (),
    )


def _merge_spans(
    event_spans: list[AttemptSpan], stored_spans: Sequence[AttemptSpan]
) -> list[AttemptSpan]:
    """Combine the spans from events with those from dispatch files, one span per attempt."""
    indexes_by_attempt: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    for index, span in enumerate(event_spans):
        if span.outcome != "outrun":
            indexes_by_attempt[span.change, span.stage, span.attempt].append(index)
    spans = list(event_spans)
    for stored_span in stored_spans:
        indexes = indexes_by_attempt[stored_span.change, stored_span.stage, stored_span.attempt]
        distances_s = {
            index: abs(event_spans[index].start_s - stored_span.start_s) for index in indexes
        }
        index = min(distances_s, key=distances_s.__getitem__, default=-1)
        if index < 0 or distances_s[index] > _START_TOLERANCE_S:
            spans.append(stored_span)
            continue
        indexes.remove(index)
        span = replace(
            event_spans[index], log_path=stored_span.log_path, findings=stored_span.findings
        )
        if span.outcome == "unfinished":
            span = replace(
                span, outcome=stored_span.outcome, end_s=max(span.start_s, stored_span.end_s)
            )
        spans[index] = span
    return sorted(spans, key=attrgetter("start_s"))


def _iterate_incidents(spans: Sequence[AttemptSpan], events: Sequence[Event]) -> Iterator[Incident]:
    """Yield the incidents, with a review's findings if still stored, or else the event's reason."""
    rework_events: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event["event"] == "verification-flaky":
            description, reasons = "a command was flaky", (str(event.get("message")),)
            yield Incident(str(event.get("change", "base")), event["time"], description, reasons)
        if event["event"] != "rework" and event.get("why") != StopCode.REWORK:
            continue
        if event.get("stage") == Stage.REVIEW:
            rework_events[str(event.get("change"))].append(event)
        elif event["event"] == "rework":
            description = "a gate sent it back" if "stage" in event else "landing sent it back"
            reason = truncate_line(str(event.get("reason", "")), 1000)
            yield Incident(str(event.get("change")), event["time"], description, (reason,))
    for span in spans:
        if span.findings or span.outcome == "rejected":
            later_events = (e for e in rework_events[span.change] if e["time"] >= span.end_s)
            reason = truncate_line(
                str(next(later_events, {}).get("reason", "no reason was recorded")), 1000
            )
            description = f"review {span.attempt} failed"
            yield Incident(span.change, span.end_s, description, span.findings or (reason,))
