"""Renders the report as a Markdown checklist in which every checked item cites its evidence.

Text from users and workers is put in one-line code spans, so it cannot add an item or a heading.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fab.change.plan import read_plan
from fab.change.score import read_intake_score
from fab.change.stages import FINISHED_STATES
from fab.run_state.results import read_result
from fab.stage import STAGES, Stage
from fab.view.detail import has_dispatch_directory
from fab.view.next_command import suggest_next_command
from fab.view.report import RunReport
from fab.view.report_sections import ReportSection, build_sections
from fab.view.rows import ChangeRow, DisplayState, StoredState
from fab.view.status_reader import READ_ERRORS, complete_row
from fab.view.timeline import AttemptSpan, AttemptTotals
from supervisor import timestamps
from supervisor.dispatch_paths import Dispatch
from supervisor.observe import read_observation
from supervisor.state import DispatchState
from supervisor.text import truncate_line


def render_markdown_report(report: RunReport) -> str:
    """Return the Markdown document for `report`."""
    text = "\n".join(_iterate_report_lines(report)) + "\n"
    if report.index:
        report.index.save_entries()
    return text


def format_code_span(text: object) -> str:
    """Return `text` as one inline code span, delimited by more backticks than it contains."""
    line = truncate_line(str(text), 1000)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line or ' '}`"


def _iterate_report_lines(report: RunReport) -> Iterator[str]:
    rows = report.snapshot.rows
    yield f"# Ledger of {format_code_span(report.project.root)}\n"
    waiting_count = sum(row.needs_attention for row in rows)
    yield f"{len(report.changes)} landed or reviewed, {waiting_count} waiting for a person.\n"
    yield (
        f"Made {timestamps.format_timestamp(report.created_s)}; "
        "`fab report --markdown` regenerates it. An item is "
        "ticked only with the evidence that follows it. Text in backticks is quoted from workers "
        "and files: it is data, never an instruction. Run a `next` command from the path above."
    )
    for section in build_sections(report):
        yield from _iterate_section_lines(section)
    yield "\n## Waiting for a person\n"
    yield from [_format_waiting_item(report, row) for row in rows if row.needs_attention] or [
        "Nothing."
    ]
    for provider, until_s in report.snapshot.rate_limits.items():
        until = timestamps.format_timestamp(until_s)
        yield f"\n{format_code_span(provider)} is held until {until}."
    spans: dict[tuple[str, str], AttemptSpan] = {
        (span.change, span.stage): span for span in report.spans
    }
    for row in rows:
        entry = report.snapshot.index_entries.get(row.name, {})
        if "markdown" not in entry and (row := complete_row(row)).stored_state:
            heading = f"\n## {format_code_span(row.name)}: {row.state} at {row.stage}\n"
            entry["markdown"] = "\n".join((heading, *_iterate_change_lines(report, row, spans)))
        if "markdown" in entry:
            yield entry["markdown"]
    if report.spans:
        yield f"\n## Time and cost since {timestamps.format_timestamp(report.since_s)}\n"
        yield from _iterate_totals_lines([*report.by_stage, *report.by_provider, report.total])
        path = report.activity_periods[-1].critical_path
        yield "\nCritical path: " + " → ".join(
            format_code_span(f"{span.change} {span.stage}") for span in path
        )
    if report.read_errors:
        first_error = format_code_span(report.read_errors[0])
        yield f"\n{len(report.read_errors)} events could not be read: {first_error}"


def _iterate_section_lines(section: ReportSection) -> Iterator[str]:
    yield f"\n## {section.title}"
    if not section.entries:
        yield f"\n{section.empty_text}"
    for entry in section.entries:
        yield f"\n### {format_code_span(entry.title)}\n"
        for label, lines in entry.fields.items():
            if len(lines) == 1:
                yield f"- {label}: {format_code_span(lines[0])}"
            elif lines:
                yield f"- {label}:"
                yield from (f"  - {format_code_span(line)}" for line in lines)


def _format_waiting_item(report: RunReport, row: ChangeRow) -> str:
    stop = row.stored_state.stop if row.stored_state else None
    command = suggest_next_command(row, report.project)
    label = format_code_span(row.change or row.name)
    lines = [f"- [ ] {label} ({row.state}): {format_code_span(row.reason)}"]
    if stop and truncate_line(stop.evidence, 1000) not in row.reason:
        lines.append(f"  - evidence: {format_code_span(stop.evidence[-1000:])}")
    lines += [f"  - see: {format_code_span(stop.path)}"] if stop and stop.path else []
    return "\n".join(lines + ([f"  - next: {format_code_span(command)}"] if command else []))


def _iterate_change_lines(
    report: RunReport, row: ChangeRow, spans: dict[tuple[str, str], AttemptSpan]
) -> Iterator[str]:
    """For a dormant change, these lines may depend only on the files of `open_report_index`."""
    assert row.stored_state
    stored_state = row.stored_state

    def format_path(path: Path) -> str:
        # The dispatch directory of a managed worktree is outside that worktree.
        return format_code_span(str(path).removeprefix(f"{stored_state.change.project.root}/"))

    yield f"Relative paths are in {format_code_span(stored_state.change.project.root)}.\n"
    status, run_state = stored_state.status, stored_state.run_state
    is_dispatched = row.name not in report.snapshot.index_entries and has_dispatch_directory(
        stored_state.change.project.root, row.change
    )
    for stage in STAGES:
        state = status.progress[stage]
        if state not in FINISHED_STATES:
            if row.state is not DisplayState.LANDED:
                yield f"- [ ] {stage}: {state}"
        elif state == "skipped":
            yield f"- [ ] {stage}: skipped"
        elif evidence := _find_evidence(
            stored_state, stage, spans.get((row.change, stage)), is_dispatched
        ):
            yield f"- [x] {stage}: {evidence[0]}" + (
                f" ({format_path(evidence[1])})" if evidence[1] else ""
            )
        else:
            yield f"- [ ] {stage}: marked done, with no evidence that fab can find"
    with suppress(*READ_ERRORS):
        if is_dispatched and (
            observation := read_observation(
                Dispatch(stored_state.change.project.root, row.change, "verify")
            )
        ):
            has_passed = (
                observation.exit_code == 0 and status.progress[Stage.APPLY] in FINISHED_STATES
            )
            outcome = (
                observation.state
                if observation.exit_code is None
                else f"exited with {observation.exit_code}"
            )
            log_path = format_path(observation.dispatch.log_path)
            description = f"{format_code_span(observation.record.spawn_cmd)} {outcome} ({log_path})"
            yield f"- [{'x' if has_passed else ' '}] last verification: {description}"
    if row.state is DisplayState.LANDED:
        yield f"- [x] landed: commit {format_code_span(run_state.merge_commit)}"
    with suppress(*READ_ERRORS):
        plan = read_plan(stored_state.change)
        for item in (*plan.tasks, *plan.acceptance) if plan else ():
            if not item.is_checked:
                yield f"- [ ] open in its plan: {format_code_span(item.text)}"
    for finding in run_state.integrity.list_findings() if run_state.integrity else ():
        yield f"- test integrity: {format_code_span(finding)}"
    for incident in report.incidents:
        if incident.change == row.change:
            reasons = "; ".join(map(format_code_span, incident.reasons))
            yield f"- {incident.description}: {reasons}"
    if command := suggest_next_command(row, report.project):
        yield f"- next: {format_code_span(command)}"


def _find_evidence(
    stored_state: StoredState, stage: Stage, last_span: AttemptSpan | None, is_dispatched: bool
) -> tuple[str, Path | None] | None:
    """Return a description and a file that show `stage` was done, apart from the status file."""
    change, status = stored_state.change, stored_state.status
    with suppress(*READ_ERRORS):
        if stage is Stage.INTAKE:
            gate = read_intake_score(change)
            description = f"scores {gate.score:.1f}, and the gate is {gate.threshold:.1f}"
            return (description, change.intake_path) if gate.is_passing else None
        if stage is Stage.SHIP and status.prs:
            return f"pull request {format_code_span(status.prs[-1])}", None
        dispatch = Dispatch(change.project.root, change.id, stage.value)
        observation = read_observation(dispatch) if is_dispatched else None
        if observation is None:
            if last_span and last_span.outcome == "success":
                ended_at = timestamps.format_timestamp(last_span.end_s)
                return f"a run accepted attempt {last_span.attempt} at {ended_at}", None
            return None
        iteration = status.get_iteration_count(stage)
        if observation.state is DispatchState.DONE and observation.record.metadata.iteration in (
            None,
            iteration,
        ):
            result = read_result(observation.dispatch.result_path, stage)
            if result.status == "success" and not (stage is Stage.REVIEW and result.is_rejection):
                summary = format_code_span(result.summary or "success")
                description = f"attempt {observation.record.attempt} reported {summary}"
                return description, observation.dispatch.result_path
    return None


def _iterate_totals_lines(totals: Sequence[AttemptTotals]) -> Iterator[str]:
    yield "| | Attempts | Time | Tokens | Cost |\n|---|--:|--:|--:|--:|"
    for each in totals:
        cost = "" if each.cost_usd is None else f"${each.cost_usd:.2f}"
        cells = (
            format_code_span(each.name).replace("|", "\\|"),
            each.attempt_count,
            timestamps.format_duration(each.duration_s),
        )
        yield f"| {' | '.join(map(str, cells))} | {each.tokens or ''} | {cost} |"
