"""What a change did and what it cost, from sources that remain after landing and archiving."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from fab.change.instance_lookup import get_current_instance
from fab.change.markdown import (
    BULLET_PATTERN,
    PLACEHOLDER_PATTERN,
    MarkdownDocument,
    parse_heading,
    split_table_row,
    strip_comments,
)
from fab.change.resolve import STATUS_FILE, Change
from fab.change.status import parse_status
from fab.integrity.path_kinds import is_test_path
from fab.project import Project
from fab.run_state.paths import get_metrics_path
from fab.run_state.store import read_own_run_state
from fab.view.change_diff import FileStat, WorkRange, WorkReader, WorkState
from fab.view.event_reader import FileTail
from fab.worktrees import objects
from supervisor.errors import FabError
from supervisor.storage import files

_MAX_DOCUMENT_BYTES = 2 << 20


@dataclass(frozen=True)
class ChangeSummary:
    """One change in the report. docs/watching.md describes the fields."""

    change: str
    name: str
    title: str
    summary: str
    state: str
    is_archived: bool
    commit: str
    files: tuple[FileStat, ...]
    decisions: tuple[str, ...]
    assumptions: tuple[str, ...]
    should_fix: tuple[str, ...]
    test_changes: tuple[str, ...]
    cost_usd: float | None

    @property
    def diffstat(self) -> str:
        """The totals of `files`, such as `2 files changed, +10 -3`."""
        insertions = sum(each.insertions for each in self.files)
        deletions = sum(each.deletions for each in self.files)
        noun = "file" if len(self.files) == 1 else "files"
        return f"{len(self.files)} {noun} changed, +{insertions} -{deletions}"

    def to_json(self) -> dict[str, Any]:
        """Return the object that `fab report --json` prints for it."""
        return asdict(self) | {"diffstat": self.diffstat}


class SummaryReader:
    """Summarizes the changes of one checkout, and reads what they share once. Methods block."""

    def __init__(self, project: Project) -> None:
        self._project, self._work_reader = project, WorkReader(project)

    def read_summary(self, change: Change) -> ChangeSummary:
        """Return the summary of `change`, whose `state` is empty if git has no work of it."""
        run_state, record = read_own_run_state(change), change.ledger_record
        work = self._work_reader.find_range(change, run_state)
        file_stats = self._work_reader.list_files(change, work) if work else ()
        intake, plan = (self._read_document(change, work, n) for n in ("intake.md", "plan.md"))
        summary = record.summary if record else self._read_status_summary(change, work)
        has_commit = work and work.state in (WorkState.FINISHED, WorkState.LANDED)
        if work and has_commit and not (summary or run_state.summary):
            paragraphs = objects.read_message(self._work_reader.git, work.head).split("\n\n")
            summary = " ".join(" ".join(paragraphs[1:-1]).split())
        answers = (f"{question} Answer: {answer}" for question, answer in run_state.answers)
        return ChangeSummary(
            change.id,
            change.name,
            (record and record.title) or _parse_title(intake) or change.slug.replace("-", " "),
            summary or run_state.summary,
            work.state.value if work else "",
            bool(change.archive_directory),
            work.head if work and has_commit else "",
            file_stats,
            (*_parse_decisions(plan), *answers),
            _parse_assumptions(intake),
            run_state.last_review.should_fix if run_state.last_review else (),
            (
                *(f"{each.path}: {each.status}" for each in file_stats if is_test_path(each.path)),
                *(run_state.integrity.list_findings() if run_state.integrity else ()),
            ),
            self.costs_usd.get(change.id),
        )

    @cached_property
    def costs_usd(self) -> dict[str, float]:
        """The reported cost of each change, by id."""
        costs: dict[str, float] = {}
        for line in FileTail(get_metrics_path(self._project)).read_new_lines():
            with suppress(ValueError, TypeError, KeyError):
                attempt = json.loads(line)
                change_id = attempt["change"]
                costs[change_id] = round(costs.get(change_id, 0) + attempt["cost_usd"], 6)
        return costs

    def _read_text(self, change: Change, work: WorkRange | None, name: str) -> str:
        """Return the file `name` of `change` from disk or, once the ledger has it, from `work`."""
        if not change.ledger_record:
            instance = change if change.archive_directory else get_current_instance(change)
            with suppress(FileNotFoundError):
                return files.read_text(instance.dir / name, _MAX_DOCUMENT_BYTES)
        path = f"{change.project.prefix}fab/changes/{change.name}/{name}"
        text = work and objects.read_file(self._work_reader.git, work.head, path)
        return files.normalize_text(text or "")

    def _read_document(self, change: Change, work: WorkRange | None, name: str) -> MarkdownDocument:
        with suppress(FabError, OSError):
            return MarkdownDocument(self._read_text(change, work, name), name)
        return MarkdownDocument("", name)

    def _read_status_summary(self, change: Change, work: WorkRange | None) -> str:
        with suppress(FabError, OSError):
            text = self._read_text(change, work, STATUS_FILE)
            return parse_status(text, change.status_path).summary
        return ""


def read_change_summary(change: Change) -> ChangeSummary:
    """Return the summary of `change`, which may be archived. Blocks."""
    return SummaryReader(change.project).read_summary(change)


def _parse_title(intake: MarkdownDocument) -> str:
    title = next(filter(None, (parse_heading(line, 1) for line in intake.lines)), "")
    title = re.sub(r"^intake\b[\s:—–]*", "", title, flags=re.I)
    return "" if PLACEHOLDER_PATTERN.fullmatch(title) else title


def _parse_decisions(plan: MarkdownDocument) -> list[str]:
    """Return each list item or paragraph of the plan's decisions, as one line."""
    items: list[str] = []
    is_continuation = False
    for line in plan.get_section("Decisions") or ():
        text, bullet = strip_comments(line.text), BULLET_PATTERN.match(line.text)
        if not text or text.startswith(("#", "|")):
            is_continuation = False
        elif is_continuation and (not bullet or line.text[0].isspace()):
            items[-1] += f" {text}"
        else:
            items.append(strip_comments(line.text[bullet.end() :]) if bullet else text)
            is_continuation = True
    decisions = [item for item in items if not PLACEHOLDER_PATTERN.fullmatch(item)]
    return [*decisions, *_parse_assumptions(plan)]


def _parse_assumptions(document: MarkdownDocument) -> tuple[str, ...]:
    """Return the rows of the Assumptions table that are not graded Certain."""
    rows = (split_table_row(line.text) for line in document.get_section("Assumptions") or ())
    return tuple(
        f"{cells[2]} ({cells[1].lower()})"
        for cells in rows
        if len(cells) > 2 and cells[0].isdigit() and cells[1].lower() != "certain"
    )
