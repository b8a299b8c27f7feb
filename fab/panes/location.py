"""Resolution of a directory to its worktree and change, by reading files only.

Running git would cost one process per pane, which would dominate the time of a listing.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change, get_active_change
from fab.change.stages import StageState, get_display_stage
from fab.change.status import Status, read_status
from fab.project import Project, find_main_worktree
from fab.stage import Stage
from supervisor.errors import FabError


@dataclass(frozen=True)
class PaneLocation:
    """The worktree and change that contain a pane's working directory.

    `root` is the worktree, or the directory itself outside git; `repo` is the main worktree. If the
    status file is unreadable, `status` is None and `problem` is the error message.
    """

    root: Path
    repo: Path | None = None
    is_project: bool = False
    change: Change | None = None
    status: Status | None = None
    problem: str = ""

    @property
    def label(self) -> str:
        """The text of the Worktree column."""
        if self.repo is None:
            # tmux reports no working directory for a dead pane.
            return f"{self.root.name}/" if self.root.is_absolute() else "—"
        if self.repo == self.root:
            return "(main)"
        return f"{os.path.relpath(self.root, self.repo.parent)}/"

    @property
    def stage(self) -> Stage | None:
        """The change's displayed stage, if it has a status."""
        return get_display_stage(self.status.progress)[0] if self.status else None

    @property
    def state(self) -> StageState | None:
        """The state of the displayed stage."""
        return get_display_stage(self.status.progress)[1] if self.status else None

    @property
    def pr_url(self) -> str | None:
        """The URL of the change's latest pull request, if any."""
        return self.status.prs[-1] if self.status and self.status.prs else None

    def to_summary(self) -> dict[str, str | None]:
        """Return the worktree, change and stage, keyed as in JSON output."""
        change = self.change.name if self.change else None
        return {"worktree": f"{self.root.name}/", "change": change, "stage": self.stage}


class PaneLocationCache:
    """A cache that reads each worktree once. It never expires: create a new one to read again."""

    def __init__(self) -> None:
        self._locations_by_root: dict[Path, PaneLocation] = {}

    def get_location(self, cwd: str) -> PaneLocation:
        """Return the location of the working directory `cwd`."""
        directory = Path(cwd)
        for root in (directory, *directory.parents) if directory.is_absolute() else ():
            if root not in self._locations_by_root and os.path.exists(f"{root}/.git"):
                self._locations_by_root[root] = _read_location(root)
            if root in self._locations_by_root:
                return self._locations_by_root[root]
        return PaneLocation(directory)


def _read_location(root: Path) -> PaneLocation:
    project = Project(root)
    location = PaneLocation(root, find_main_worktree(root), os.path.isdir(project.fab_dir))
    try:
        if change := _find_worktree_change(project):
            location = replace(location, change=change)
            return replace(location, status=read_status(get_current_instance(change)))
    except (FabError, OSError) as error:
        return replace(location, problem=str(error))
    return location


def _find_worktree_change(project: Project) -> Change | None:
    """Return the active change, or the change that a `fab run` worktree is named after."""
    if change := get_active_change(project):
        return change
    change = Change(project, project.top_level.name)
    return change if project.checkout != project and change.status_path.exists() else None
