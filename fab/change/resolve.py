"""Resolving a user's reference to a change directory. No change's files are read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fab.change.name_search import search_names
from fab.project import Project
from supervisor.errors import FabError
from supervisor.storage.files import join_path

if TYPE_CHECKING:
    from fab.change.archive_ledger import LedgerRecord

ARCHIVE_DIR = "archive"
ACTIVE_CHANGE_LINK = ".fab-status.yaml"
STATUS_FILE = ".status.yaml"
REQUEST_FILE = "request.md"
STATE_FILES = (STATUS_FILE, ".history.jsonl")


class NoSuchChangeError(FabError):
    """Nothing matches the reference, or none was given and no change is active."""


@dataclass(frozen=True)
class Change:
    """A change directory, named `YYMMDD-id-slug`.

    `archive_directory` is the parent of an archived change, relative to `fab/changes`. One that
    is archived in the ledger also has `ledger_record`, and none of its files exist.
    """

    project: Project
    name: str
    archive_directory: str = ""
    ledger_record: LedgerRecord | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        """The id in the directory name, or "" if it has none."""
        return parse_change_id(self.name)

    @property
    def slug(self) -> str:
        """The part of the directory name after the id."""
        return self.name.partition("-")[2].partition("-")[2]

    @property
    def dir(self) -> Path:
        """The path of the change directory."""
        return self._get_path("")

    @property
    def status_path(self) -> Path:
        """The path of `.status.yaml`."""
        return self._get_path(STATUS_FILE)

    @property
    def lock_path(self) -> Path:
        """The path of the status file's lock."""
        return self._get_path(f"{STATUS_FILE}.lock")

    @property
    def intake_path(self) -> Path:
        """The path of `intake.md`."""
        return self._get_path("intake.md")

    @property
    def request_path(self) -> Path:
        """The path of `request.md`, from which a worker writes the intake."""
        return self._get_path(REQUEST_FILE)

    @property
    def plan_path(self) -> Path:
        """The path of `plan.md`."""
        return self._get_path("plan.md")

    @property
    def report_path(self) -> Path:
        """The path of `report.md`, which a spike writes."""
        return self._get_path("report.md")

    @property
    def history_path(self) -> Path:
        """The path of `.history.jsonl`."""
        return self._get_path(".history.jsonl")

    def _get_path(self, file_name: str) -> Path:
        return join_path(
            self.project.root, f"fab/changes/{self.archive_directory}/{self.name}/{file_name}"
        )


def parse_change_id(name: str) -> str:
    """Return the id in the directory name `name`, or "" if it has none."""
    return name.partition("-")[2].partition("-")[0]


def list_changes(project: Project) -> list[Change]:
    """Return the changes that are not archived, sorted by name."""
    return [Change(project, name) for name in list_change_names(project)]


def list_change_names(project: Project) -> list[str]:
    """Return the sorted directory names of the changes that are not archived."""
    return [name for name in _list_subdirectories(project.changes_dir) if name != ARCHIVE_DIR]


def list_archived_changes(project: Project) -> list[Change]:
    """Return the archived changes of both formats: those in `archive/`, then the ledger's."""
    from fab.change.archive_ledger import read_ledger

    records = {record.name: record for record in read_ledger(project)}
    # Ignored files keep a directory in existence after a pull has deleted the rest.
    changes = [
        change
        for change in list_archive_directories(project)
        if change.name not in records or change.status_path.exists()
    ]
    for change in changes:
        records.pop(change.name, None)
    return changes + [Change(project, name, ARCHIVE_DIR, records[name]) for name in records]


def list_archive_directories(project: Project) -> list[Change]:
    """Return the changes directly in `archive/`, then those in `archive/yyyy/mm`."""
    changes, directories = [], [ARCHIVE_DIR]
    for directory in directories:
        for name in _list_subdirectories(project.changes_dir / directory):
            if name.isdigit() and directory.count("/") < 2:
                directories.append(f"{directory}/{name}")
            else:
                changes.append(Change(project, name, directory))
    return changes


def get_active_change(project: Project) -> Change | None:
    """Return the change that `fab change switch` selected, or None if it does not exist."""
    change = Change(project, read_active_change_name(project))
    return change if change.name and change.status_path.exists() else None


def read_active_change_name(project: Project) -> str:
    """Return the name in the active-change link, even a dangling one, or "" without a link."""
    try:
        return Path(os.readlink(project.root / ACTIVE_CHANGE_LINK)).parent.name
    except OSError:
        return ""


def resolve_change(project: Project, ref: str | None) -> Change:
    """Return the change that `ref` matches. For None, return the active or the only change."""
    if ref is None:
        return get_active_change(project) or _get_only_change(project)
    if not ref.strip():
        raise FabError("the change is empty; give its id or directory name (`fab change list`)")
    candidates = _list_partial_matches(project, ref)
    matches = find_exact_matches(candidates, ref)
    if not matches:
        matches = candidates
        if matches and (archived := find_exact_matches(list_archived_changes(project), ref)):
            raise NoSuchChangeError(
                f'No change matches "{ref}". {archived[0].name} is archived; '
                f"`fab change restore {ref}` restores it."
            )
    if not matches:
        raise NoSuchChangeError(
            f'No change matches "{ref}".'
            if require_changes(project)
            else "No active changes found."
        )
    if len(matches) > 1:
        raise FabError(f'Multiple changes match "{ref}": {", ".join(c.name for c in matches)}.')
    return matches[0]


def resolve_exactly(project: Project, ref: str) -> Change:
    """Return the change whose whole id or name is `ref`, as a destructive command requires."""
    change = resolve_change(project, ref)
    if not find_exact_matches([change], ref):
        raise FabError(
            f'"{ref}" is only a part of {change.name}; this command takes a whole id or name, '
            f"such as {change.id}"
        )
    return change


def resolve_including_archived(project: Project, ref: str) -> Change:
    """Return the change that `ref` matches, falling back to the archive."""
    try:
        return resolve_change(project, ref)
    except NoSuchChangeError:
        archived = list_archived_changes(project)
        matches = find_exact_matches(archived, ref)[-1:] or find_partial_matches(archived, ref)
        if len(matches) != 1:
            raise
        return matches[0]


def find_exact_matches(changes: Sequence[Change], ref: str) -> list[Change]:
    """Return the changes whose name, or else whose id, equals `ref`, ignoring case."""
    candidates, ref = find_partial_matches(changes, ref), ref.lower()
    name_matches = [change for change in candidates if change.name.lower() == ref]
    return name_matches or [change for change in candidates if change.id.lower() == ref]


def find_partial_matches(changes: Sequence[Change], ref: str) -> list[Change]:
    """Return the changes whose name contains `ref`, ignoring case."""
    ref = ref.lower()
    return [change for change in changes if ref in change.name.lower()]


def require_changes(project: Project) -> list[Change]:
    """Return `list_changes(project)`, or raise FabError if `fab/changes` does not exist."""
    if not project.changes_dir.is_dir():
        raise FabError("fab/changes/ not found.")
    return list_changes(project)


def _list_partial_matches(project: Project, ref: str) -> list[Change]:
    """Return the changes whose name contains `ref`, without examining the other entries."""
    try:
        names = search_names(directory := str(project.changes_dir), ref)
    except FileNotFoundError, NotADirectoryError:
        return []
    return [
        Change(project, name)
        for name in names
        if name != ARCHIVE_DIR and name[0] != "." and os.path.isdir(f"{directory}/{name}")
    ]


def _get_only_change(project: Project) -> Change:
    changes = [change for change in list_changes(project) if change.status_path.exists()]
    if not changes:
        raise NoSuchChangeError(
            "No active change. Run /fab-new <description> to start one, "
            "or /fab-switch to activate an existing one."
        )
    if len(changes) > 1:
        raise NoSuchChangeError("No active change (multiple changes exist — use /fab-switch).")
    return changes[0]


def _list_subdirectories(path: Path) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
    except FileNotFoundError:
        return []
