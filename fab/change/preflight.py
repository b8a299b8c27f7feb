"""The checks and the report that a skill needs before it works on a change."""

from collections.abc import Callable
from typing import Any

from fab.change.derived_fields import update_derived_fields
from fab.change.resolve import Change
from fab.change.stages import find_progress_violations, get_current_stage, get_display_stage
from fab.change.status import Status, read_status_text
from fab.change.status_transaction import StatusTransaction
from fab.project import Project
from supervisor.errors import FabError


def require_initialized(project: Project) -> None:
    """Raise FabError unless `project` has its config file and constitution."""
    for name in ("config.yaml", "constitution.md"):
        if not (project.settings_dir / name).exists():
            raise FabError(
                f"Project not initialized — fab/project/{name} not found. Run /fab-setup."
            )


def read_refreshed_status(change: Change, warn: Callable[[str], None]) -> Status:
    """Return the status with its derived fields recomputed and, if possible, saved.

    A failure to read the status is raised. Any other failure is passed to `warn`.
    """
    transaction = StatusTransaction(read_status_text(change), change.status_path)
    try:
        update_derived_fields(change, transaction)
        if transaction.is_modified:
            from fab.change.stage_events import refresh_derived_fields

            return refresh_derived_fields(change)
    except (FabError, OSError) as error:
        warn(f"could not refresh {change.status_path.name}: {error}")
    return transaction.status


def build_preflight_report(project: Project, change: Change, status: Status) -> dict[str, Any]:
    """Return the `fab preflight` report. `change` may be in a worktree of `project`."""
    if violations := find_progress_violations(status.progress):
        raise FabError(f"Invalid .status.yaml: {'; '.join(violations)}")
    display_stage, state = get_display_stage(status.progress)
    return {
        "id": change.id,
        "name": change.name,
        "change_dir": str(change.dir.relative_to(project.root, walk_up=True)),
        "stage": get_current_stage(status.progress),
        "display_stage": display_stage,
        "display_state": state,
        "progress": status.progress,
        "plan": status.plan._asdict(),
        "confidence": status.confidence._replace(score=round(status.confidence.score, 1))._asdict(),
    }
