"""The active change: a symlink in the project root to that change's status file."""

import os

from fab.change.resolve import ACTIVE_CHANGE_LINK, STATUS_FILE, Change
from fab.project import Project


def set_active_change(change: Change) -> None:
    """Make `change` the active change by replacing the symlink atomically."""
    link_path = change.project.root / ACTIVE_CHANGE_LINK
    temporary_path = link_path.with_name(f".fab-tmp-{os.urandom(6).hex()}")
    try:
        temporary_path.symlink_to(f"fab/changes/{change.name}/{STATUS_FILE}")
        os.replace(temporary_path, link_path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(link_path)) from None


def clear_active_change(project: Project) -> bool:
    """Remove the active-change symlink, and return whether it existed."""
    try:
        (project.root / ACTIVE_CHANGE_LINK).unlink()
    except FileNotFoundError:
        return False
    return True
