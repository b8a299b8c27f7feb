"""What the tabs of a change's page show. Each tab reads only its own data. Everything blocks."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fab.agents.stream_format import format_log
from fab.change.markdown import MAX_BYTES
from fab.change.resolve import Change, NoSuchChangeError, find_exact_matches, list_archived_changes
from fab.dependency_map.file_listing import list_tree
from fab.dependency_map.queries import FileRelations, find_relations
from fab.events.log import Event
from fab.lessons.store import Lesson, list_lessons
from fab.run_state.model import RunState
from fab.run_state.results import Findings
from fab.run_state.store import read_own_run_state
from fab.stage import Stage
from fab.view.change_diff import (
    ChangeDiff,
    WorkRange,
    WorkReader,
    read_change_diff,
)
from fab.view.change_summary import ChangeSummary, read_change_summary
from fab.view.detail import get_attempt_file, list_row_attempts, read_findings
from fab.view.dispatch_summary import AttemptSummary
from fab.view.event_reader import EventReader, parse_event
from fab.view.rows import ChangeRow, DisplayState
from fab.view.timeline import AttemptSpan, build_attempt_spans
from fab.web.diff_view import ParsedDiff, parse_patch
from fab.web.repository_view import RepositoryView
from fab.worktrees import objects
from supervisor import attempt_archive, timestamps
from supervisor.dispatch_paths import Dispatch
from supervisor.observe import read_exit_code
from supervisor.storage import files, logs

_TRANSCRIPT_BYTES = 256 * 1024
_MAX_VERIFICATION_COUNT = 20
# Waiting for a slot or a dependency precedes the first attempt.
_EVENT_LOOKBACK_S = 86400


class CommandRun(NamedTuple):
    """One verification command. `exit_code` is None until it has ended."""

    command: str
    started_s: float
    exit_code: int | None
    output: str


class Transcript(NamedTuple):
    """The end of the log of one attempt."""

    stage: str
    attempt: AttemptSummary
    text: str
    is_truncated: bool


@dataclass
class ChangePage:
    """The change of `row`, in the checkout. `query` has the parameters of the page's URL."""

    change: Change
    row: ChangeRow
    query: Mapping[str, str]

    @cached_property
    def run_state(self) -> RunState:
        stored = self.row.stored_state
        return stored.run_state if stored else read_own_run_state(self.change)

    @cached_property
    def work(self) -> WorkRange | None:
        return WorkReader(self.change.project).find_range(self.change, self.run_state)

    @cached_property
    def attempts(self) -> list[tuple[Dispatch, AttemptSummary]]:
        return list_row_attempts(self.row)

    def read_summary(self) -> ChangeSummary:
        return read_change_summary(self.change)

    def read_document(self, name: str) -> str:
        """Return the change's file `name`, from git if the ledger has replaced it, or else ""."""
        if self.change.ledger_record and self.work:
            path = f"{self.change.project.prefix}fab/changes/{self.change.name}/{name}"
            git = WorkReader(self.change.project).git
            return files.normalize_text(objects.read_file(git, self.work.head, path) or "")
        instance = self.row.stored_state.change if self.row.stored_state else self.change
        with suppress(FileNotFoundError):
            return files.read_text(instance.dir / name, MAX_BYTES)
        return ""

    def read_diff(self) -> tuple[ChangeDiff, ParsedDiff, int]:
        """Return the diff, its lines, and the number of the requested page."""
        diff = read_change_diff(self.change)
        parsed, number = parse_patch(diff.patch), self.query.get("page", "")[:9]
        return (
            diff,
            parsed,
            min(max(1, int(number) if number.isdecimal() else 1), parsed.page_count),
        )

    def list_reviews(self) -> list[tuple[AttemptSummary, Findings]]:
        """Return each review attempt with its findings, newest first."""
        return [
            (attempt, read_findings(dispatch, attempt.attempt))
            for dispatch, attempt in reversed(self.attempts)
            if dispatch.stage == Stage.REVIEW
        ]

    def list_lessons(self) -> list[Lesson]:
        """Return the lessons that this change's reworks have left."""
        return [each for each in list_lessons(self.change.project) if each.change == self.change.id]

    def list_verifications(self) -> list[CommandRun]:
        """Return the latest runs of verification commands, newest first."""
        root = Path(self.row.worktree or self.change.project.root)
        dispatch = Dispatch(root, self.change.id, "verify")
        records = dict(attempt_archive.read_archived_records(dispatch))
        if record := dispatch.load_record():
            records[max(records, default=0) + 1] = record
        return [
            CommandRun(
                records[number].spawn_cmd,
                records[number].started_s,
                read_exit_code(get_attempt_file(dispatch, number, ".exit")),
                logs.read_last_lines(get_attempt_file(dispatch, number, ".log"), 200),
            )
            for number in sorted(records, reverse=True)[:_MAX_VERIFICATION_COUNT]
        ]

    def read_timeline(self) -> tuple[list[AttemptSpan], list[Event]]:
        """Return the change's attempts and its events, each oldest first."""
        first_start_s = min(
            (timestamps.parse_timestamp(attempt.started_at) for _, attempt in self.attempts),
            default=0 if self.change.archive_directory else time.time(),
        )
        tail = EventReader(self.change.project, max(0, first_start_s - _EVENT_LOOKBACK_S)).tail
        quoted_id = f'"{self.change.id}"'.encode()
        parsed = (parse_event(line) for line in tail.read_new_lines() if quoted_id in line)
        events = [event for event in parsed if event and event.get("change") == self.change.id]
        spans = [
            replace(span, end_s=time.time(), outcome="running")
            if span.outcome == "unfinished" and self.row.running_attempts
            else span
            for span in build_attempt_spans(events)
        ]
        return sorted(spans, key=lambda span: span.start_s), events

    def read_transcript(self) -> Transcript | None:
        """Return the log of the requested attempt, by default the latest."""
        requested = (
            (dispatch, attempt)
            for dispatch, attempt in self.attempts
            if f"{dispatch.stage}.{attempt.attempt}" == self.query.get("attempt")
        )
        if not self.attempts:
            return None
        dispatch, attempt = next(requested, self.attempts[-1])
        path = get_attempt_file(dispatch, attempt.attempt, ".log")
        is_truncated = path.exists() and path.stat().st_size > _TRANSCRIPT_BYTES
        text = format_log(logs.read_tail(path, _TRANSCRIPT_BYTES))
        return Transcript(dispatch.stage, attempt, text, is_truncated)

    def find_impact(self) -> FileRelations | None:
        """Return the files that depend on those that the change edits."""
        if self.work is None:
            return None
        reader = WorkReader(self.change.project)
        paths = [each.path for each in reader.list_files(self.change, self.work)]
        return find_relations(self.change.project, list_tree(reader.git, self.work.head), paths)


def open_change_page(view: RepositoryView, reference: str, query: Mapping[str, str]) -> ChangePage:
    """Return the page of the open or archived change with the id or name `reference`."""
    with suppress(NoSuchChangeError):
        row = view.find_row(reference)
        checkout = row.stored_state.change.project.checkout if row.stored_state else view.project
        return ChangePage(Change(checkout, row.name), row, query)
    for change in find_exact_matches(list_archived_changes(view.project), reference):
        row = ChangeRow(change.id, change.name, "", DisplayState.DONE, False, "archived")
        return ChangePage(change, row, query)
    raise NoSuchChangeError(f'no change has the id or name "{reference}"')
