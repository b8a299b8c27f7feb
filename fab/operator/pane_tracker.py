"""Observation of monitored panes, from one tmux listing, status files and the process table."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fab.change.resolve import STATUS_FILE, Change, read_active_change_name
from fab.formats import Formats, get_formats
from fab.operator.agent_processes import AgentProcessFinder
from fab.operator.tick_diff import PaneObservation
from fab.panes.listing import PaneInfo, get_tmux_server, list_panes
from fab.panes.location import PaneLocation, PaneLocationCache
from fab.project import Project
from readiness.errors import NoServerError, PaneMissingError
from readiness.runner import run_blocking
from readiness.terminal import is_shell
from supervisor.errors import FabError
from supervisor.system import processes

_RELIST_DELAY_S = 0.02


class PaneTracker:
    """An incremental observer of panes.

    A repeated observation parses only the worktrees whose files have changed, and searches only the
    panes whose agent has exited.
    """

    def __init__(self) -> None:
        self.panes: list[PaneInfo] = []
        self._locations_by_cwd: dict[str, PaneLocation] = {}
        self._status_files_by_root: dict[Path, list[tuple[Path, bytes]]] = {}
        self._agent_finder = AgentProcessFinder()

    def observe_panes(self, pane_ids: Collection[str]) -> dict[str, PaneObservation]:
        """Observe the live panes among `pane_ids`, keyed by id. Raise PaneError if tmux fails."""
        self.panes = _list_live_panes(pane_ids) if pane_ids else []
        shell_pane_pids = {pane.id: pane.pid for pane in self.panes if is_shell(pane.command)}
        with self._agent_finder.scan_processes(shell_pane_pids.values()):
            self._refresh_locations()
        observations = (
            (pane, self._observe_pane(pane, pane.id in shell_pane_pids)) for pane in self.panes
        )
        # tmux reports the name of the default shell for a process that is exiting.
        return {
            pane.id: observation
            for pane, observation in observations
            if not observation.remaining_shell or processes.read_command_line(pane.pid or 0)
        }

    @property
    def problems(self) -> list[str]:
        """The errors from unreadable status files in the last observation."""
        return sorted(
            {location.problem for location in self._locations_by_cwd.values() if location.problem}
        )

    def get_watch_directories(self) -> set[Path]:
        """Return the directories in which a pane's stage or active change is recorded."""
        roots = {
            location.root for location in self._locations_by_cwd.values() if location.is_project
        }
        return roots | {directory for root in roots for directory, _ in _read_status_files(root)}

    def has_file_changes(self) -> bool:
        """Return True if a status file or active change differs from the last observation."""
        roots = {location.root for location in self._locations_by_cwd.values()}
        return any(
            _read_status_files(root) != self._status_files_by_root.get(root) for root in roots
        )

    def _refresh_locations(self) -> None:
        """Update the locations. Files are read before parsing, so no write in between is missed."""
        previous_files, cache = self._status_files_by_root, PaneLocationCache()
        self._status_files_by_root = {
            location.root: _read_status_files(location.root)
            for location in self._locations_by_cwd.values()
        }
        unchanged = {
            cwd: location
            for cwd, location in self._locations_by_cwd.items()
            if self._status_files_by_root[location.root] == previous_files.get(location.root)
        }
        self._locations_by_cwd = {
            pane.cwd: unchanged.get(pane.cwd) or cache.get_location(pane.cwd) for pane in self.panes
        }

    def _observe_pane(self, pane: PaneInfo, is_at_shell: bool) -> PaneObservation:
        location = self._locations_by_cwd[pane.cwd]
        has_agent_exited = (
            is_at_shell
            and location.change
            and not self._agent_finder.has_live_agent(pane.pid, location.repo)
        )
        formats = Formats()
        with suppress(FabError, OSError):  # One unreadable pin must not fail the whole tick.
            formats = get_formats(location.change.project) if location.change else formats
        return PaneObservation(
            location.change.id if location.change else None,
            *(str(location.repo or ""), pane.session, location.stage, location.state, pane.agent),
            pr_url=location.pr_url,
            remaining_shell=pane.command if has_agent_exited else None,
            last_automatic_stage=formats.last_automatic_stage,
        )


def _list_live_panes(pane_ids: Collection[str]) -> list[PaneInfo]:
    """List the live panes, retrying once if one has no directory because it is exiting."""
    panes = _list_panes_once(pane_ids)
    if any(not pane.cwd for pane in panes):
        time.sleep(_RELIST_DELAY_S)
        panes = _list_panes_once(pane_ids)
    return panes


def _list_panes_once(pane_ids: Collection[str]) -> list[PaneInfo]:
    try:
        panes = {pane.id: pane for pane in list_panes(all_sessions=True) if pane.id in pane_ids}
        if any(pane.pid is None for pane in panes.values()):
            list_call = get_tmux_server(None).list_panes(("pane_id", "pane_pid", "pane_dead"), "-a")
            panes = {
                pane_id: replace(panes[pane_id], pid=int(pid), is_dead=dead_flag == "1")
                for pane_id, pid, dead_flag in run_blocking(list_call)
                if pane_id in panes
            }
    except NoServerError, PaneMissingError:
        return []
    return [
        pane
        for pane in panes.values()
        if not pane.is_dead and (pane.cwd or processes.get_process_identity(pane.pid or 0))
    ]


def _read_status_files(root: Path) -> list[tuple[Path, bytes]]:
    """Return the directory and status file content of each instance of the change in `root`."""
    project = Project(root)
    name, status_files = read_active_change_name(project) or root.name, []
    for tree in filter(None, (project, project.find_worktree(name))):
        with suppress(OSError):
            directory = Change(tree, name).dir
            status_files.append((directory, (directory / STATUS_FILE).read_bytes()))
    return status_files
