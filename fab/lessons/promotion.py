"""Turning lessons into a change, and open review findings into backlog items."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from fab.change.backlog import get_backlog_path, read_backlog
from fab.change.directories import lock_change_directories
from fab.change.resolve import list_archived_changes, list_changes, resolve_change
from fab.intake.add import AddedChange, add_change
from fab.intake.request import create_text_request
from fab.lessons.redaction import redact_secrets
from fab.lessons.store import Lesson
from fab.project import Project
from fab.run_state.store import read_run_state
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.text import truncate_line

_MAX_FINDING_LENGTH = 2000


class BacklogFinding(NamedTuple):
    """The backlog item `id` for a finding of `change`. `created` is False if it existed."""

    id: str
    change: str
    finding: str
    created: bool


def promote_lessons(project: Project, lessons: Sequence[Lesson]) -> AddedChange:
    """Add the change that writes `lessons`, which share a fingerprint, to the project's memory.

    The error is omitted, because it is an excerpt of a log.
    """
    fixes = "\n".join(dict.fromkeys(f"- {lesson.summary}" for lesson in lessons))
    text = (
        f"Record lesson {lessons[0].id} in the project's memory\n\n"
        "Add this lesson to the page of docs/memory/ that it concerns, as a rule that prevents the "
        "failure. Change no code.\n\n"
        f"The gate that failed: {lessons[0].command}\n\nWhat made it pass:\n\n{fixes}"
    )
    return add_change(project, redact_secrets(text))


def send_findings_to_backlog(project: Project, reference: str | None) -> list[BacklogFinding]:
    """Append the open `should_fix` findings of the change `reference` to the backlog, once each.

    If `reference` is None, every change whose last review passed is included.
    """
    project, results = project.checkout, []
    findings = _list_open_findings(project, reference)
    with lock_change_directories(project):
        texts_by_id = {item.id: item.text for item in read_backlog(project)}
        changes = (*list_changes(project), *list_archived_changes(project))
        change_ids, lines = {change.id for change in changes}, []
        for change_id, finding in findings:
            text = f"{finding} (review of {change_id})"
            item_id = next((key for key, value in texts_by_id.items() if value.endswith(text)), "")
            if is_new := not item_id:
                ids = create_text_request(text).generate_ids()
                item_id = next(i for i in ids if i not in texts_by_id and i not in change_ids)
                texts_by_id[item_id] = text
                lines.append(f"- [ ] [{item_id}] {time.strftime('%Y-%m-%d')}: {text}")
            results.append(BacklogFinding(item_id, change_id, finding, is_new))
        if lines:
            _append_backlog_lines(project, lines)
    return results


def _list_open_findings(project: Project, reference: str | None) -> list[tuple[str, str]]:
    findings = []
    if reference is None:
        paths = sorted((project.run_dir / "changes").glob("*.json"))
        change_ids = [path.stem for path in paths if "." not in path.stem]
    else:
        change_ids = [_resolve_change_id(project, reference)]
    for change_id in change_ids:
        review = read_run_state(project, change_id).last_review
        if review and (review.is_passed or reference):
            for finding in review.should_fix:
                findings.append(
                    (change_id, truncate_line(redact_secrets(finding), _MAX_FINDING_LENGTH))
                )
    return findings


def _resolve_change_id(project: Project, reference: str) -> str:
    try:
        return resolve_change(project, reference).id
    except FabError:
        for change in list_archived_changes(project):
            if reference in (change.id, change.name):
                return change.id
        raise


def _append_backlog_lines(project: Project, lines: Sequence[str]) -> None:
    path = get_backlog_path(project)
    content = path.read_bytes() if path.exists() else b"# Backlog\n\n"
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    separator = newline if content and not content.endswith(b"\n") else b""
    added = b"".join(line.encode(errors="replace") + newline for line in lines)
    files.write_atomic(path, content + separator + added)
