"""Panes joined with their changes, from one tmux call and the status files."""

import re
from dataclasses import dataclass

from fab.panes.listing import PaneInfo, list_panes
from fab.panes.location import PaneLocation, PaneLocationCache

COLUMNS = ("Session", "Pane", "WinIdx", "Tab", "Worktree", "Change", "Stage", "Agent")


@dataclass(frozen=True)
class PaneRow:
    """One row of `fab pane map`."""

    pane: PaneInfo
    location: PaneLocation

    def get_cells(self) -> list[object]:
        """Return the values for `COLUMNS`."""
        pane, location = self.pane, self.location
        change = (
            location.change.name
            if location.change
            else "(no change)"
            if location.is_project
            else "—"
        )
        position_cells = (
            pane.session,
            pane.id,
            pane.window_index,
            pane.window_name,
            location.label,
        )
        return [*position_cells, change, location.stage or "—", str(pane.agent) or "—"]

    def to_json(self) -> dict[str, object]:
        """Return the row with the keys of `fab pane map --json`."""
        pane, location = self.pane, self.location
        pr_match = re.search(r"/pull/([0-9]{1,18})(?:[/?#]|$)", location.pr_url or "")
        return {
            "session": pane.session,
            "window_index": pane.window_index,
            "window_id": pane.window_id,
            "pane": pane.id,
            "tab": pane.window_name,
            "worktree": location.label,
            "repo": str(location.repo) if location.repo else None,
            "change": location.change.name if location.change else None,
            "stage": location.stage,
            "display_state": location.state,
            "agent_state": pane.agent.state,
            "agent_idle_duration": pane.agent.idle_duration,
            "pr_url": location.pr_url,
            "pr_number": int(pr_match[1]) if pr_match else None,
        }


def list_pane_rows(
    server: str | None = None, session: str | None = None, all_sessions: bool = False
) -> list[PaneRow]:
    """Return the panes that `list_panes` selects, each with its location."""
    locations = PaneLocationCache()
    return [
        PaneRow(pane, locations.get_location(pane.cwd))
        for pane in list_panes(server, session, all_sessions)
    ]
