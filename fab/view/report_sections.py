"""The sections with which the report begins. Every format renders each of `SECTION_BUILDERS`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from fab.audit.runner import audit_project
from fab.change.arcs import list_arcs
from fab.lessons.store import list_lessons
from fab.stats.formatting import format_group
from fab.stats.summary import read_stats
from fab.view.arc_progress import read_arc_progress
from fab.view.change_summary import ChangeSummary
from fab.view.report import RunReport
from supervisor import timestamps
from supervisor.errors import FabError

_MAX_LISTED_FILES = 12
_MAX_LISTED_LESSONS = 10
_MAX_LISTED_FINDINGS = 5


class SectionEntry(NamedTuple):
    """One subject of a section. `fields` maps a label to its lines, and empty ones are omitted.

    The renderers escape `title` and the lines. A label must be the program's own text.
    """

    title: str
    fields: Mapping[str, Sequence[str]]


class ReportSection(NamedTuple):
    """A heading and its entries. Without entries it shows `empty_text`, or else is omitted."""

    title: str
    entries: Sequence[SectionEntry]
    empty_text: str = ""


def build_changes_section(report: RunReport) -> ReportSection:
    """Return the summary of each change that has landed or has passed review."""
    entries = [_build_change_entry(summary) for summary in report.changes]
    return ReportSection("What changed", entries, "No change has passed review in this time.")


def build_audit_section(report: RunReport) -> ReportSection:
    """Return the first findings of each kind of `fab audit`."""
    entries = []
    stored_states = filter(None, (row.stored_state for row in report.snapshot.rows))
    # Only an index that was consulted before the statuses were read may store values from them.
    statuses = {each.change: each.status for each in stored_states if report.index}
    result = audit_project(report.project, statuses=statuses, index=report.index)
    for kind, group in groupby(result.findings, lambda each: each.kind):
        findings = list(group)
        lines = [
            f"{each.change and each.change + ': '}{each.message}. Remedy: {each.remedy}"
            for each in findings[:_MAX_LISTED_FINDINGS]
        ]
        if omitted := findings[_MAX_LISTED_FINDINGS:]:
            lines.append(f"and {len(omitted)} more: fab audit")
        entries.append(SectionEntry(kind.value, {findings[0].severity: lines}))
    return ReportSection("Audit", entries)


def build_stats_section(report: RunReport) -> ReportSection:
    """Return the figures of `fab stats` for each model and size, and the flaky commands."""
    stats = read_stats(report.project, report.since_s)
    fields = {
        label: [
            f"{group.name}: " + ", ".join(map(" ".join, format_group(group).items()))
            for group in groups
        ]
        for label, groups in (("by model", stats.by_model), ("by size", stats.by_size))
    }
    fields["flaky"] = [f"{each.command} ({each.count})" for each in stats.flaky_commands]
    entries = [SectionEntry("Changes that ran in this time", fields)]
    return ReportSection("Statistics", entries if any(fields.values()) else [])


def build_arcs_section(report: RunReport) -> ReportSection:
    """Return the headline, progress and cost of each open arc."""
    try:
        arcs = [arc for arc in list_arcs(report.project) if not arc.closed]
    except FabError as error:
        return ReportSection("Arcs", [SectionEntry("unreadable", {"error": [str(error)]})])
    entries = [
        SectionEntry(
            f"{each.arc.name}: {each.arc.headline}",
            {
                "progress": [each.format_totals()],
                "remaining": [f"{member.change}: {member.state}" for member in each.open_members],
            },
        )
        for each in read_arc_progress(report.project, arcs)
    ]
    return ReportSection("Arcs", entries)


def build_lessons_section(report: RunReport) -> ReportSection:
    """Return the newest lessons that were stored in the report's period."""
    since = timestamps.format_timestamp(report.since_s)
    lessons = [each for each in list_lessons(report.project) if each.created_at >= since]
    entries = [
        SectionEntry(
            f"{lesson.change}: {lesson.command}",
            {"fix": [lesson.summary], "details": [f"fab lessons show {lesson.id}"]},
        )
        for lesson in lessons[:_MAX_LISTED_LESSONS]
    ]
    return ReportSection("Lessons", entries)


SECTION_BUILDERS: Sequence[Callable[[RunReport], ReportSection]] = (
    build_changes_section,
    build_arcs_section,
    build_audit_section,
    build_stats_section,
    build_lessons_section,
)


def build_sections(report: RunReport) -> list[ReportSection]:
    """Return the sections of `report` that have something to show, in order."""
    sections = (build_section(report) for build_section in SECTION_BUILDERS)
    return [section for section in sections if section.entries or section.empty_text]


def _build_change_entry(summary: ChangeSummary) -> SectionEntry:
    state = summary.state if summary.state == "landed" else f"{summary.state}, not landed"
    fields = {
        "summary": [summary.summary] if summary.summary else [],
        "state": [state + ", archived" * summary.is_archived],
        "commit": [summary.commit[:12]] if summary.commit else [],
        "diffstat": [summary.diffstat, *_format_file_lines(summary)],
        "decisions": summary.decisions,
        "assumptions": summary.assumptions,
        "should fix": summary.should_fix,
        "test changes": summary.test_changes or ["none"],
        "cost": [] if summary.cost_usd is None else [f"${summary.cost_usd:,.2f}"],
    }
    return SectionEntry(f"{summary.change}: {summary.title}", fields)


def _format_file_lines(summary: ChangeSummary) -> Iterator[str]:
    largest = sorted(summary.files, key=lambda each: -each.insertions - each.deletions)
    for each in largest[:_MAX_LISTED_FILES]:
        yield f"{each.path} +{each.insertions} -{each.deletions}"
    if (omitted_count := len(largest) - _MAX_LISTED_FILES) > 0:
        yield f"and {omitted_count} more: fab diff {summary.change} --stat"
