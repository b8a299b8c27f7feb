"""Converting the directory `fab/changes/archive/` to the ledger."""

from collections import Counter
from typing import NamedTuple

from fab.change import archive_index
from fab.change.archive import create_ledger_record
from fab.change.archive_git import ArchiveRepository, remove_empty_directories
from fab.change.archive_ledger import read_ledger
from fab.change.directories import lock_change_directories
from fab.change.resolve import ARCHIVE_DIR, list_archive_directories
from fab.project import Project
from supervisor.errors import FabError

_ARCHIVE_PATH = f"fab/changes/{ARCHIVE_DIR}"


class MigrationResult(NamedTuple):
    """The counts of a migration. `skipped` maps each path that remains to the reason."""

    appended_count: int
    deleted_count: int
    skipped: dict[str, str]


def migrate_legacy_archive(project: Project) -> MigrationResult | None:
    """Record each committed directory of the archive in the ledger, and stage its deletion.

    Return None if the project has no archive directory.
    """
    if not (project.root / _ARCHIVE_PATH).is_dir():
        return None
    with lock_change_directories(project):
        repository = ArchiveRepository(project, _ARCHIVE_PATH)
        recorded = {record.name: record for record in read_ledger(project)}
        changes = [c for c in list_archive_directories(project) if c.status_path.exists()]
        name_counts = Counter(change.name for change in changes)
        titles, records, skipped = archive_index.read_index_titles(project), [], {}
        for change in sorted(changes, key=lambda change: change.name):
            path, record = str(change.dir.relative_to(project.root)), recorded.get(change.name)
            try:
                if name_counts[change.name] > 1 or (record and record.path != path):
                    raise FabError(f"another archived change is also named {change.name}")
                if problems := repository.describe_problems(path):
                    raise FabError(problems)
                records.append(record or create_ledger_record(change, titles.get(change.name, "")))
            except FabError as error:
                skipped[path] = str(error)
        if records:
            repository.delete_directories(records)
        if not skipped:
            skipped = _remove_marker_files(project, repository)
        remove_empty_directories(project.root / _ARCHIVE_PATH)
    appended_count = sum(record.name not in recorded for record in records)
    return MigrationResult(appended_count, len(records), skipped)


def format_migration_report(result: MigrationResult | None) -> str:
    """Format the output of `--migrate-legacy --report`."""
    if result is None:
        return "Skipping legacy archive migration: no legacy archive directory."
    return "".join(f"Skipped {path}: {reason}\n" for path, reason in result.skipped.items()) + (
        f"Legacy archive migration: {result.appended_count} record(s) appended, "
        f"{result.deleted_count} folder(s) deleted, {len(result.skipped)} skipped. "
        "Changes are staged."
    )


def _remove_marker_files(project: Project, repository: ArchiveRepository) -> dict[str, str]:
    """Delete the index and `.gitkeep`. Return the reason for each that has uncommitted text."""
    skipped = {}
    for path in (f"{_ARCHIVE_PATH}/index.md", f"{_ARCHIVE_PATH}/.gitkeep"):
        file = project.root / path
        if file.exists() and file.stat().st_size and (cause := repository.describe_problems(path)):
            skipped[path] = cause
            continue
        file.unlink(missing_ok=True)
        if repository.is_tracked(path):
            repository.stage_paths(path)
    return skipped
