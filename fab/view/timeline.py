"""Computes the time spans of attempts, their totals, activity periods and critical path."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from fab.events.log import Event
from supervisor.timestamps import parse_timestamp

# An attempt that starts after this much inactivity begins a new activity period.
_PERIOD_GAP_S = 1800

type AttemptKey = tuple[str, int, str, int]


@dataclass(frozen=True)
class AttemptSpan:
    """The time span of one attempt. `log_path` and `findings` are set while its files exist."""

    change: str
    stage: str
    attempt: int
    start_s: float
    end_s: float
    outcome: str
    provider: str = ""
    candidate: int = 0
    tokens: int = 0
    cost_usd: float | None = None
    log_path: str = ""
    findings: tuple[str, ...] = ()

    @property
    def duration_s(self) -> float:
        """The duration of the attempt in seconds."""
        return self.end_s - self.start_s


@dataclass(frozen=True)
class AttemptTotals:
    """The totals of a group of attempts. `cost_usd` is None if no attempt reported a cost."""

    name: str
    attempt_count: int
    duration_s: float
    tokens: int
    cost_usd: float | None


@dataclass
class ActivityPeriod:
    """A sequence of attempts with no long gap between them, ordered by start time."""

    start_s: float
    end_s: float
    spans: list[AttemptSpan] = field(default_factory=list)
    critical_path: list[AttemptSpan] = field(default_factory=list)


def build_attempt_spans(events: Iterable[Event]) -> list[AttemptSpan]:
    """Pair the `worker-started` and `worker-ended` events into spans.

    An attempt with no end event has the outcome `unfinished`, or `outrun` if another candidate won.
    """
    spans, open_spans = [], dict[AttemptKey, AttemptSpan]()
    for event in events:
        kind, time_s = event["event"], event["time"]
        if kind == "race-won":
            for key in [key for key in open_spans if key[0] == event.get("change")]:
                spans.append(replace(open_spans.pop(key), end_s=time_s, outcome="outrun"))
        if kind not in ("worker-started", "worker-ended") or (span := _parse_span(event)) is None:
            continue
        key = span.change, span.candidate, span.stage, span.attempt
        open_span = open_spans.pop(key, None)
        if kind == "worker-started":
            spans += [open_span] if open_span else []
            open_spans[key] = span
        elif open_span:
            end_s = min(open_span.start_s + span.duration_s, time_s)
            spans.append(replace(span, start_s=open_span.start_s, end_s=end_s))
        else:
            spans.append(span)
    return [*spans, *open_spans.values()]


def _parse_span(event: Event) -> AttemptSpan | None:
    try:
        start_s = parse_timestamp(event["started_at"]) if "started_at" in event else event["time"]
        return AttemptSpan(
            str(event["change"]),
            str(event["stage"]),
            int(event["attempt"]),
            start_s,
            start_s + float(event.get("duration_s", 0)),
            str(event.get("outcome", "unfinished")),
            f"{event.get('provider', '')} {event.get('model', '')}".strip(),
            int(event.get("candidate", 0)),
            int(event.get("input_tokens", 0)) + int(event.get("output_tokens", 0)),
            float(event["cost_usd"]) if "cost_usd" in event else None,
        )
    except KeyError, ValueError, TypeError:
        return None


def compute_totals(
    spans: Iterable[AttemptSpan], get_group_name: Callable[[AttemptSpan], str]
) -> list[AttemptTotals]:
    """Group `spans` by `get_group_name`, and return the totals of each group."""
    groups: dict[str, list[AttemptSpan]] = defaultdict(list)
    for span in spans:
        groups[get_group_name(span)].append(span)
    totals = []
    for name, group in groups.items():
        costs = [span.cost_usd for span in group if span.cost_usd is not None]
        duration_s, tokens = (
            sum(span.duration_s for span in group),
            sum(span.tokens for span in group),
        )
        totals.append(
            AttemptTotals(name, len(group), duration_s, tokens, sum(costs) if costs else None)
        )
    return totals


def group_activity_periods(
    spans: Iterable[AttemptSpan], dependencies: Mapping[str, Collection[str]]
) -> list[ActivityPeriod]:
    """Split `spans` into activity periods. `dependencies` is passed to `find_critical_path`."""
    periods: list[ActivityPeriod] = []
    for span in sorted(spans, key=lambda span: span.start_s):
        if not periods or span.start_s > periods[-1].end_s + _PERIOD_GAP_S:
            periods.append(ActivityPeriod(span.start_s, span.end_s))
        periods[-1].spans.append(span)
        periods[-1].end_s = max(periods[-1].end_s, span.end_s)
    for period in periods:
        period.critical_path = find_critical_path(period.spans, dependencies)
    return periods


def find_critical_path(
    spans: Sequence[AttemptSpan], dependencies: Mapping[str, Collection[str]]
) -> list[AttemptSpan]:
    """Return the chain of `spans` that ends with the last, each waiting for the previous one.

    An attempt waits for its change's previous attempt. A change's first attempt waits for the last
    of its `dependencies`, which are keyed by change id, or else for the change that most recently
    released a slot.
    """
    spans_by_change: dict[str, list[AttemptSpan]] = defaultdict(list)
    for span in spans:
        spans_by_change[span.change].append(span)
    last_spans = {change: max(each, key=_get_end_time) for change, each in spans_by_change.items()}

    def find_predecessor(span: AttemptSpan) -> AttemptSpan | None:
        own_spans = [
            each for each in spans_by_change[span.change] if span.candidate in (0, each.candidate)
        ]
        dependency_spans = [
            last_spans[key] for key in dependencies.get(span.change, ()) if key in last_spans
        ]
        for group in (own_spans, dependency_spans, last_spans.values()):
            earlier = (each for each in group if each.start_s < span.start_s)
            if ended := [each for each in earlier if each.end_s <= span.start_s]:
                return max(ended, key=_get_end_time)
        return None

    path = []
    current = max(spans, key=_get_end_time, default=None)
    while current:
        path.append(current)
        current = find_predecessor(current)
    return path[::-1]


def _get_end_time(span: AttemptSpan) -> float:
    return -inf if span.outcome == "outrun" else span.end_s
