"""Archiving changes, in the format that the project's pin selects: the ledger, or a directory.

A batch rewrites each shared file once, so its cost is linear. The deletion or the rename of a
directory is the commit point; each later step can fail independently, and the report records it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from fab.change import active_change, archive_index, backlog
from fab.change.archive_git import BACKLOG_FILE, ArchiveRefusedError, ArchiveRepository
from fab.change.archive_ledger import LedgerRecord, read_ledger
from fab.change.archive_report import ArchiveReport
from fab.change.directories import (
    list_dispatch_trees,
    lock_change_directories,
    reject_if_worker_running,
)
from fab.change.instance_lookup import reject_if_behind_worktree
from fab.change.markdown import read_document
from fab.change.resolve import ARCHIVE_DIR, Change, read_active_change_name
from fab.change.status import read_status
from fab.formats import get_formats
from fab.project import Project
from supervisor.errors import FabError

BACKLOG_NOT_STAGED = f"done (not staged — {BACKLOG_FILE} has other changes)"


class ArchiveOutcome(Enum):
    """What archiving did with one change."""

    ARCHIVED = auto()
    ALREADY_ARCHIVED = auto()
    REFUSED = auto()
    FAILED = auto()


@dataclass
class ArchiveResult:
    """The result for one change. `error` is set if it is `REFUSED` or `FAILED`."""

    change: Change
    report: ArchiveReport
    outcome: ArchiveOutcome = ArchiveOutcome.ARCHIVED
    error: FabError | OSError | None = None

    def set_error(self, error: FabError | OSError) -> None:
        """Record that `error` kept the change from being archived."""
        is_refused = isinstance(error, ArchiveRefusedError)
        self.outcome = ArchiveOutcome.REFUSED if is_refused else ArchiveOutcome.FAILED
        self.error = error


def archive_changes(
    changes: Sequence[Change], description: str = "", *, force: bool = False
) -> list[ArchiveResult]:
    """Archive `changes` of one project and check their backlog items, continuing past failures.

    `description` replaces the intake's title. `force` terminates their workers first; otherwise a
    running worker is an error.
    """
    results = [ArchiveResult(change, ArchiveReport("archive", change.name)) for change in changes]
    if not results:
        return []
    project, repository = changes[0].project, None
    for change in changes if force else ():
        reject_if_behind_worktree(change, "archive")
        _kill_workers(change)
    with lock_change_directories(project):
        if get_formats(project).archive_ledger:
            repository = _delete_into_ledger(project, results, description.strip())
        else:
            _move_into_directory(project, results, description.strip())
        for result in results:
            if result.outcome is ArchiveOutcome.ARCHIVED:
                _remove_dispatch_state(result.change)
                result.report.run_step("pointer", partial(_clear_if_active, result.change))
        _mark_backlog(project, [result for result in results if not result.error], repository)
    return results


def create_ledger_record(change: Change, title: str = "") -> LedgerRecord:
    """Return the ledger record of `change`. `title` defaults to its intake's."""
    status, path = read_status(change), change.dir.relative_to(change.project.root)
    title = title or _read_title(change)
    return LedgerRecord(change.id, change.name, title, status.summary, status.prs, str(path))


def _delete_into_ledger(
    project: Project, results: Sequence[ArchiveResult], title: str
) -> ArchiveRepository | None:
    records: list[LedgerRecord] = []
    try:
        scope = f"fab/changes/{results[0].change.name}" if len(results) == 1 else "fab/changes"
        repository = ArchiveRepository(project, scope)
        archived_names = {record.name for record in read_ledger(project)}
        for result in results:
            change = result.change
            if change.archive_directory or (
                change.name in archived_names and not change.status_path.exists()
            ):
                result.outcome = ArchiveOutcome.ALREADY_ARCHIVED
                continue
            try:
                _reject_if_in_use(change)
                if problems := repository.describe_problems(f"fab/changes/{change.name}"):
                    raise ArchiveRefusedError(problems)
                records.append(create_ledger_record(change, title))
                result.report.steps |= {"delete": "deleted", "ledger": "appended"}
            except (FabError, OSError) as error:
                result.set_error(error)
        if records:
            repository.delete_directories(records)
    except (FabError, OSError) as error:
        for result in results:
            result.set_error(result.error or error)
        return None
    return repository


def _move_into_directory(project: Project, results: Sequence[ArchiveResult], title: str) -> None:
    titles: dict[str, str] = {}
    for result in results:
        change = result.change
        try:
            archived = change.archive_directory or _get_archive_directory(change)
            target = Change(project, change.name, archived).dir
            if change.archive_directory or target.exists():
                result.outcome = ArchiveOutcome.ALREADY_ARCHIVED
                continue
            _reject_if_in_use(change)
            change_title = title or _read_title(change)
            target.parent.mkdir(parents=True, exist_ok=True)
            change.dir.rename(target)
            titles[change.name], result.report.steps["move"] = change_title, "moved"
        except (FabError, OSError) as error:
            result.set_error(error)
    reports = [result.report for result in results if result.outcome is ArchiveOutcome.ARCHIVED]
    try:
        outcome = archive_index.add_index_entries(project, titles) if titles else ""
        for report in reports:
            report.steps["index"] = outcome
    except (FabError, OSError) as error:
        for report in reports:
            report.record_failure("index", error)


def _mark_backlog(
    project: Project, results: Sequence[ArchiveResult], repository: ArchiveRepository | None
) -> None:
    """Check the items of `results`. With `repository`, stage them if nothing else has changed."""
    try:
        outcomes = backlog.mark_done(project, [result.change.id for result in results])
        if repository and repository.is_tracked(BACKLOG_FILE) and outcomes:
            if repository.get_status_code(BACKLOG_FILE)[1] != " ":
                outcomes = dict.fromkeys(outcomes, BACKLOG_NOT_STAGED)
            elif "marked" in outcomes.values():
                repository.stage_paths(BACKLOG_FILE)
        for result in results:
            result.report.steps["backlog"] = outcomes.get(result.change.id, "not_found")
    except (FabError, OSError) as error:
        for result in results:
            result.report.record_failure("backlog", error)


def _reject_if_in_use(change: Change) -> None:
    reject_if_behind_worktree(change, "archive")
    reject_if_worker_running(change, "archive", "wait for it, or pass --force to terminate it")


def _get_archive_directory(change: Change) -> str:
    date = re.match(r"(\d\d)(\d\d)\d\d", change.name)
    if date is None:
        raise FabError(f"invalid folder name '{change.name}': expected YYMMDD prefix")
    return f"{ARCHIVE_DIR}/20{date[1]}/{date[2]}"


def _read_title(change: Change) -> str:
    intake = read_document(change.intake_path)
    for line in intake.lines if intake else ():
        if line.fence is None and (title := re.match(r"#\s+intake:\s*(\S.*)", line.text, re.I)):
            return " ".join(title[1].split())
    return change.slug.replace("-", " ")


def _clear_if_active(change: Change) -> str:
    is_active = read_active_change_name(change.project) == change.name
    return (
        "cleared" if is_active and active_change.clear_active_change(change.project) else "skipped"
    )


def _kill_workers(change: Change) -> None:
    for tree in () if change.archive_directory else list_dispatch_trees(change):
        import anyio

        from supervisor import dispatch

        anyio.run(dispatch.kill_change_workers, tree.root, change.id)


def _remove_dispatch_state(change: Change) -> None:
    for tree in list_dispatch_trees(change):
        from supervisor import attempt_archive

        with suppress(FabError, OSError):
            attempt_archive.remove_dispatch_state(tree.root, change.id)
