"""Renders the report as one HTML page with no scripts and no external resources."""

import math
import time
from collections import defaultdict
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from fab.view.next_command import suggest_next_command
from fab.view.report import RunReport
from fab.view.report_sections import build_sections
from fab.view.table import format_headline, format_short_name
from fab.view.timeline import ActivityPeriod, AttemptSpan
from supervisor import timestamps
from supervisor.text import strip_control_characters

_TICK_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)


def render_html_report(report: RunReport) -> str:
    """Return the page for `report`, with all text escaped and control characters removed."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: strip_control_characters(value) if type(value) is str else value,
    )

    def format_label(change_id: str) -> str:
        return format_short_name(report.names.get(change_id, f"-{change_id}"))

    environment.filters |= {
        "duration": _format_duration,
        "time": _format_time,
        "cost": _format_cost,
        "label": format_label,
    }
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    helpers = {
        "build_sections": build_sections,
        "group_spans": _group_spans,
        "list_ticks": _list_ticks,
        "format_percentage": _format_percentage,
        "suggest_next_command": suggest_next_command,
    }
    text = template.render(report=report, headline=format_headline(report.snapshot), **helpers)
    return text.encode(errors="replace").decode()


def _group_spans(period: ActivityPeriod) -> dict[tuple[str, int], list[AttemptSpan]]:
    spans_by_candidate = defaultdict(list)
    for span in period.spans:
        spans_by_candidate[span.change, span.candidate].append(span)
    return spans_by_candidate


def _format_percentage(period: ActivityPeriod, seconds: float) -> str:
    return f"{100 * seconds / max(period.end_s - period.start_s, 0.001):.3f}%"


def _list_ticks(period: ActivityPeriod) -> list[tuple[str, str]]:
    """Return the position and label of each axis tick of `period`, at round local times."""
    duration_s = period.end_s - period.start_s
    interval_s = next(
        (each for each in _TICK_INTERVALS_S if duration_s / each <= 7),
        86400 * (duration_s // 604800 + 1),
    )
    time_format = "%H:%M:%S" if interval_s < 60 else "%H:%M" if interval_s < 86400 else "%b %d"
    utc_offset_s = time.localtime(period.start_s).tm_gmtoff
    first_s = math.ceil((period.start_s + utc_offset_s) / interval_s) * interval_s - utc_offset_s
    tick_times = range(int(first_s), int(period.end_s - duration_s / 25) + 1, int(interval_s))
    return [
        (_format_percentage(period, tick_s - period.start_s), _format_time(tick_s, time_format))
        for tick_s in tick_times
    ]


def _format_duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else timestamps.format_duration(seconds)


def _format_time(time_s: float, time_format: str = "%a %d %b, %H:%M") -> str:
    return time.strftime(time_format, time.localtime(time_s))


def _format_cost(usd: float | None) -> str:
    return "–" if usd is None else f"${usd:,.2f}"
