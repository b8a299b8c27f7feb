"""The `bypass` events of a change's history: who overrode which safeguard, and why.

A worker can reset its worktree's history, and archiving deletes it. So an event is first appended
to a log in the run directory, from which the history is completed.
"""

import getpass
import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from fab.change import history
from fab.change.resolve import Change, list_changes
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import files

BYPASS_EVENT = "bypass"
# The name of the log of the bypasses that belong to no change.
PROJECT_LOG = "project"


class BypassKind(StrEnum):
    """The `kind` of a bypass event."""

    FORCE = "force"
    SKIP = "skip"
    GUARD_APPROVAL = "guard-approval"
    NO_SANDBOX = "no-sandbox"


def get_bypass_log_path(project: Project, change_id: str) -> Path:
    """Return the log of `change_id`, or that of the project if `change_id` is empty."""
    return project.run_dir / "bypasses" / f"{change_id or PROJECT_LOG}.jsonl"


def _format_bypass(
    project: Project, kind: BypassKind, detail: str, reason: str, **extra: str
) -> str:
    """Return the history line of a bypass by the user, or by the worker that runs this process."""
    if stage := os.environ.get("FAB_WORKER_STAGE"):
        actor = f"{stage} worker"
    else:
        actor = Git(project.root).try_run("config", "user.name") or ""
        with suppress(OSError):
            actor = actor or getpass.getuser()
    fields = {"kind": kind.value, "actor": actor or "unknown", "detail": detail, "reason": reason}
    return history.format_history_line(BYPASS_EVENT, **fields, **extra)


def log_bypass(
    project: Project, change_id: str, kind: BypassKind, detail: str, reason: str
) -> None:
    """Append a bypass to the log of `change_id`, and not to its history. Blocks."""
    path = get_bypass_log_path(project, change_id)
    files.create_private_directory(project.run_dir)
    path.parent.mkdir(exist_ok=True)
    files.append_lines(path, _format_bypass(project, kind, detail, reason), files.PRIVATE_MODE)


def record_bypass(
    project: Project, change_id: str, kind: BypassKind, detail: str, reason: str
) -> None:
    """Log a bypass, and add it to the current history of `change_id` if that exists. Blocks."""
    from fab.change.instance_lookup import get_current_instance

    change = next((each for each in list_changes(project) if each.id == change_id), None)
    log_bypass(project, change_id if change else "", kind, detail, reason)
    if change_id and change:
        with suppress(FabError):
            copy_logged_bypasses(get_current_instance(change))


def record_run_bypass(change: Change, kind: BypassKind, detail: str, reason: str) -> None:
    """Record a bypass of the instance `change`, unless an earlier attempt already has. Blocks."""
    logged = history.read_events(get_bypass_log_path(change.project, change.id), BYPASS_EVENT)
    if not any(
        (entry.get("kind"), entry.get("detail")) == (kind, detail)
        and reason in ("", entry.get("reason"))
        for entry in logged
    ):
        log_bypass(change.project, change.id, kind, detail, reason)
    copy_logged_bypasses(change)


def record_skip(change: Change, stage: str, reason: str) -> None:
    """Append to the history alone, since restoring that also undoes the skip of `stage`. Blocks."""
    detail = f"{stage} was skipped, with the pending stages after it"
    line = _format_bypass(change.project, BypassKind.SKIP, detail, reason, stage=stage)
    files.append_lines(change.history_path, line)


def copy_logged_bypasses(change: Change) -> None:
    """Append the logged bypasses that the history of `change` lacks."""
    if logged := history.read_events(get_bypass_log_path(change.project, change.id), BYPASS_EVENT):
        present = history.read_history_events(change, BYPASS_EVENT)
        lines = [history.format_history_line(**each) for each in logged if each not in present]
        if lines:
            files.append_lines(change.history_path, "".join(lines))
