"""Lookup of the pane that works on a change."""

import sys

from fab.panes.snapshot import list_pane_rows
from readiness.errors import PaneError
from supervisor.errors import FabError


def find_change_pane(change_name: str, server: str | None) -> str:
    """Return the id of the first pane in a worktree of `change_name`.

    Searches the current session, or every session of `server` if it is given.
    """
    try:
        rows = list_pane_rows(server, all_sessions=bool(server))
    except PaneError as error:
        raise FabError(str(error)) from None
    pane_ids = [
        row.pane.id
        for row in rows
        if row.location.change and row.location.change.name == change_name
    ]
    if not pane_ids:
        raise FabError(f'no tmux pane found for change "{change_name}"')
    if len(pane_ids) > 1:
        print(
            f"Warning: multiple panes found for {change_name}, using {pane_ids[0]}", file=sys.stderr
        )
    return pane_ids[0]
