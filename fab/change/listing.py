"""The lines of `fab change list`. The YAML reader is imported only if a status file has changed."""

from collections.abc import Callable, Iterator, Sequence

from fab.change.resolve import STATUS_FILE, Change
from fab.change.status_index import StatusIndex
from fab.project import Project
from supervisor.errors import FabError


def format_list_lines(
    project: Project, changes: Sequence[Change], warn: Callable[[str], None], *, show_stats: bool
) -> Iterator[str]:
    """Yield a line for each of `changes`, and call `warn` for each unreadable status file."""
    is_archive = any(change.archive_directory for change in changes)
    index = StatusIndex(project, "archive" if is_archive else "list")
    worktrees, changes_directory = project.list_worktrees(), str(project.changes_dir)
    for change in changes:
        if change.ledger_record:
            yield f"{change.name}\n"
            continue
        path = f"{changes_directory}/{change.archive_directory}/{change.name}/{STATUS_FILE}"
        # The row of a change that has a worktree depends on two status files.
        entry = {} if change.name in worktrees else index.get_entry(path)
        if not (cells := entry.get("cells")):
            try:
                cells = entry["cells"] = _read_cells(change, has_worktree=change.name in worktrees)
            except (FabError, OSError) as error:
                warn(f"Warning: failed to load {STATUS_FILE} for {change.name}: {error}")
                cells = "unknown:unknown", "—"
        row, impact = cells
        yield f"{change.name}:{row}:{impact}\n" if show_stats else f"{change.name}:{row}\n"
    index.save_entries()


def _read_cells(change: Change, *, has_worktree: bool) -> tuple[str, str]:
    from fab.change.instance_lookup import get_current_instance
    from fab.change.status import read_status
    from fab.change.summaries import format_impact_cell, format_list_row

    status = read_status(get_current_instance(change) if has_worktree else change)
    return format_list_row(status), format_impact_cell(status)
