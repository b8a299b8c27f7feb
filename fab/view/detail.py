"""The detail panels of `fab top`: a change's reason, findings, attempts and output."""

import os
import re
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fab.agents.stream import StreamReader
from fab.agents.stream_format import format_log, format_progress
from fab.project import Project
from fab.run_state.results import Findings, read_result
from fab.stage import STAGES, Stage
from fab.view.dispatch_summary import AttemptSummary, list_attempts
from fab.view.rows import ChangeRow
from fab.view.status_reader import READ_ERRORS
from fab.view.table import StyledLine, format_hidden_columns, get_row_style
from supervisor import timestamps
from supervisor.dispatch_paths import Dispatch, get_dispatch_root, list_dispatches
from supervisor.observe import Observation
from supervisor.storage import logs
from supervisor.text import strip_control_characters, truncate_line

_LOG_TAIL_BYTES = 32 * 1024
_MAX_EVIDENCE_LINES = 40
_STREAM_READER_LOCK = threading.Lock()


def has_dispatch_directory(root: Path, change_id: str) -> bool:
    """Return False if the change has never been dispatched in the tree at `root`."""
    return os.path.isdir(f"{get_dispatch_root(root)}/{change_id}")


def list_row_attempts(row: ChangeRow) -> list[tuple[Dispatch, AttemptSummary]]:
    """Return the attempts of `row`, oldest first. Stages with corrupt records are omitted."""
    attempts = []
    roots = (
        Path(row.worktree),
        *(observation.dispatch.root for observation in row.running_attempts),
    )
    for root in dict.fromkeys(roots if row.stored_state else ()):
        for stage in STAGES if has_dispatch_directory(root, row.change) else ():
            with suppress(*READ_ERRORS):
                dispatch = Dispatch(root, row.change, stage.value)
                attempts += [(dispatch, attempt) for attempt in list_attempts(dispatch)]
    return sorted(attempts, key=lambda pair: (pair[1].started_at, pair[1].attempt))


def get_attempt_file(dispatch: Dispatch, attempt: int, suffix: str) -> Path:
    """Return the path of the file with `suffix` of an attempt, whether current or archived."""
    is_archived = dispatch.get_archived_path(attempt, ".yaml").exists()
    return (
        dispatch.get_archived_path(attempt, suffix)
        if is_archived
        else dispatch.get_file_path(suffix)
    )


def read_findings(dispatch: Dispatch, attempt: int) -> Findings:
    """Return the findings of a review attempt, which are empty if its result is unreadable."""
    with suppress(*READ_ERRORS):
        return read_result(
            get_attempt_file(dispatch, attempt, "-result.yaml"), dispatch.stage
        ).findings
    return Findings()


def read_progress(observation: Observation) -> str:
    """Return the tokens, context size and current tool call of a running attempt, if known."""
    with suppress(*READ_ERRORS), _STREAM_READER_LOCK:
        log_path, record = observation.dispatch.log_path, observation.record
        reader = _get_stream_reader(log_path, record.token, record.started_s)
        return format_progress(reader.read_new_events())
    return ""


def render_details(row: ChangeRow, project: Project) -> list[StyledLine]:
    """Return the lines of the details panel. Paths are relative to the root of `project`."""
    lines: list[StyledLine] = []
    stop = row.stored_state.stop if row.stored_state else None

    def add_section(title: str, body: list[StyledLine]) -> None:
        if body:
            lines.extend([[(title, "bold")], *body])

    if row.stored_state:
        lines.append([(format_hidden_columns(row), "dim")])
    if row.reason and (stop or not row.runtime_state.requests):
        lines.append([(row.reason, get_row_style(row))])
    if stop and truncate_line(stop.evidence, 400) not in row.reason:
        lines += [
            [("│ ", "dim"), (each, "")]
            for each in split_display_lines(stop.evidence)[-_MAX_EVIDENCE_LINES:]
        ]
    add_section(
        "Held by the guard",
        [[(each.escaped_command, "yellow")] for each in row.runtime_state.requests],
    )
    lines += [[(each, "cyan")] for each in map(read_progress, row.running_attempts) if each]
    attempts = list_row_attempts(row)
    add_section("Attempts", [_format_attempt_line(*pair) for pair in attempts])
    for dispatch, attempt in reversed(attempts):
        if dispatch.stage == Stage.REVIEW:
            findings = read_findings(dispatch, attempt.attempt).model_dump().items()
            body = [
                [(f"{kind.replace('_', ' ')}: ", "yellow"), (truncate_line(text, 1000), "")]
                for kind, texts in findings
                for text in texts
            ]
            add_section(f"Findings of review {attempt.attempt}", body)
    if path := (stop and stop.path) or row.worktree.removesuffix(str(project.root)):
        lines.append(
            [(strip_control_characters(f"see {path.removeprefix(f'{project.root}/')}"), "dim")]
        )
    return lines


def read_latest_log(row: ChangeRow) -> tuple[str, list[str]]:
    """Return the title and last lines of the running worker's log, or else the newest log."""
    running = [observation.dispatch for observation in row.running_attempts]
    with suppress(*READ_ERRORS):
        dispatches = running or (
            list_dispatches(Path(row.worktree), row.change) if row.stored_state else []
        )
        mtimes = {
            each: each.log_path.stat().st_mtime for each in dispatches if each.log_path.exists()
        }
        dispatch = max(mtimes, key=mtimes.__getitem__)
        return f"{dispatch.stage} log", split_display_lines(
            format_log(logs.read_tail(dispatch.log_path, _LOG_TAIL_BYTES))
        )
    return "log", []


def split_display_lines(text: str) -> list[str]:
    """Split `text` into printable lines, shortening horizontal rules that would wrap."""
    return (
        re.sub(r"([─━═])\1{24,}", r"\1" * 24, strip_control_characters(text))
        .expandtabs(4)
        .rstrip()
        .splitlines()
    )


@lru_cache(maxsize=64)
def _get_stream_reader(log_path: Path, _token: str, started_s: float) -> StreamReader:
    """Keep one reader for each attempt, so that a refresh parses only the new events."""
    return StreamReader(log_path, started_s)


def _format_attempt_line(dispatch: Dispatch, attempt: AttemptSummary) -> StyledLine:
    duration = "" if attempt.duration_s is None else timestamps.format_duration(attempt.duration_s)
    cost = f"${attempt.cost_usd:.2f}" if attempt.cost_usd else ""
    styles = {"success": "green", "done": "green", "running": "cyan", "paused": "yellow"}
    return [
        (f"{dispatch.stage} {attempt.attempt} ".ljust(10), ""),
        (truncate_line(attempt.outcome).ljust(8), styles.get(attempt.outcome, "red")),
        (" " + truncate_line(f"{duration} {cost} {attempt.provider} {attempt.model}"), "dim"),
    ]
