"""Restoring a change from the ledger or the archive directory, whichever has it."""

from contextlib import suppress

from fab.change import active_change, archive_index
from fab.change.archive_git import ArchiveRepository
from fab.change.archive_report import ArchiveReport
from fab.change.directories import lock_change_directories
from fab.change.resolve import (
    ARCHIVE_DIR,
    Change,
    NoSuchChangeError,
    find_exact_matches,
    find_partial_matches,
    list_archived_changes,
    list_changes,
    resolve_change,
)
from fab.formats import get_formats
from fab.project import Project
from supervisor.errors import FabError


def restore_change(project: Project, ref: str, *, switch: bool = False) -> ArchiveReport:
    """Restore the archived change `ref`. With `switch`, also make it active."""
    with lock_change_directories(project):
        source = _resolve_source(project, ref)
        change, report = Change(project, source.name), ArchiveReport("restore", source.name)
        if source.ledger_record:
            _reject_if_id_in_use(change)
            repository = ArchiveRepository(project, f"fab/changes/{change.name}")
            repository.restore_directory(source.ledger_record)
            report.steps = {"restore": "restored", "ledger": "removed"}
        elif source.archive_directory:
            report.steps["move"] = "already_in_changes" if change.dir.exists() else "restored"
            if not change.dir.exists():
                _reject_if_id_in_use(change)
                source.dir.rename(change.dir)
            report.run_step("index", lambda: archive_index.remove_index_entry(change))
        else:
            report.steps = {"restore": "already_in_changes", "ledger": "not_found"}
    report.steps["pointer"] = "skipped"
    if switch:
        report.steps["pointer"] = "failed"
        with suppress(OSError):
            active_change.set_active_change(change)
            report.steps["pointer"] = "switched"
    return report


def _resolve_source(project: Project, ref: str) -> Change:
    """Return the archived change `ref`. In the ledger format, it may be an unarchived one."""
    if not ref.strip():
        raise FabError("<change> argument is required for restore")
    archived_changes = list_archived_changes(project)
    matches = find_exact_matches(archived_changes, ref)
    if not matches and not find_exact_matches(list_changes(project), ref):
        matches = find_partial_matches(archived_changes, ref)
    if len(matches) > 1:
        raise FabError(f'Multiple archives match "{ref}": {", ".join(c.name for c in matches)}.')
    if matches:
        return matches[0]
    if get_formats(project).archive_ledger:
        with suppress(NoSuchChangeError):
            return resolve_change(project, ref)
    elif not archived_changes and not (project.changes_dir / ARCHIVE_DIR).is_dir():
        raise FabError("No archive folder found.")
    raise FabError(
        f'No archive matches "{ref}".' if archived_changes else "No archived changes found."
    )


def _reject_if_id_in_use(change: Change) -> None:
    """Reject a duplicate id: both changes would share dispatch records and run state."""
    for other in list_changes(change.project):
        if change.id and other.id == change.id and other != change:
            raise FabError(
                f"Change ID '{change.id}' already in use ({other.name}); archive that change first"
            )
