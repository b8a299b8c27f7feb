"""Renders the report as the object that `fab report --json` prints."""

from dataclasses import asdict
from typing import Any

from fab.view.next_command import suggest_next_command
from fab.view.report import RunReport
from fab.view.report_sections import build_sections
from supervisor import timestamps


def render_json_report(report: RunReport) -> dict[str, Any]:
    """Return the JSON object for `report`."""
    return {
        "changes": [summary.to_json() for summary in report.changes],
        "waiting": [
            row.to_json(report.created_s) | {"next": suggest_next_command(row, report.project)}
            for row in report.snapshot.rows
            if row.needs_attention
        ],
        "incidents": [asdict(incident) for incident in report.incidents],
        "total": asdict(report.total),
        "since": timestamps.format_timestamp(report.since_s),
        "sections": {
            section.title: [entry._asdict() for entry in section.entries]
            for section in build_sections(report)
        },
    }
