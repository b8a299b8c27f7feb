"""Listing of a server's panes, through run-kit if it is installed and otherwise through tmux."""

import os
from dataclasses import dataclass

from fab.panes.agent_state import AGENT_STATE_OPTIONS, AGENT_STATES, AgentState, parse_agent_state
from readiness import runkit
from readiness.errors import PaneError, PaneMissingError
from readiness.runner import BlockingRunner, run_blocking
from readiness.tmux import Tmux, unescape_name
from supervisor.errors import FabError

_FIELDS = (
    *("pane_id", "session_name", "window_index", "window_id", "window_name"),
    *("pane_current_path", "pane_current_command", "pane_dead", "pane_pid", *AGENT_STATE_OPTIONS),
)


@dataclass(frozen=True)
class PaneInfo:
    """One listed pane. `pid` is None if run-kit listed it.

    `id` and `window_id` are stable; `session` and `window_index` can change.
    """

    id: str
    session: str
    window_index: int
    window_id: str | None
    window_name: str
    cwd: str
    command: str
    agent: AgentState
    is_dead: bool = False
    pid: int | None = None


def get_tmux_server(name: str | None) -> Tmux:
    """Return a client of the server `name`, or of the current one, for use with `run_blocking`."""
    return Tmux(BlockingRunner(), name or None)


def require_tmux() -> None:
    """Raise FabError unless this process runs inside tmux."""
    if not os.environ.get("TMUX"):
        raise FabError("not inside a tmux session")


def list_panes(
    server: str | None = None, session: str | None = None, all_sessions: bool = False
) -> list[PaneInfo]:
    """List the panes of the current session, of `session`, or of all sessions.

    `server` is a tmux socket name. Raises PaneError if tmux fails.
    """
    if not (session or all_sessions):
        require_tmux()
    tmux = get_tmux_server(server)
    if (program := runkit.find_program()) and (
        panes := _list_run_kit_panes(program, tmux, session, all_sessions)
    ) is not None:
        return panes
    scope = ("-a",) if all_sessions else ("-s", "-t", f"={session}:") if session else ("-s",)
    try:
        rows = run_blocking(tmux.list_panes(_FIELDS, *scope))
    except PaneMissingError:
        if session:
            raise FabError(f'no tmux session is named "{session}"; see `tmux ls`') from None
        rows = []
    return [_parse_pane_row(*row) for row in rows]


def _parse_pane_row(*row: str) -> PaneInfo:
    pane, session, index, window, name, cwd, command, dead_flag, pid, *options = row
    window_fields = (unescape_name(session), int(index), window, unescape_name(name))
    return PaneInfo(
        pane, *window_fields, cwd, command, parse_agent_state(*options), dead_flag == "1", int(pid)
    )


def _list_run_kit_panes(
    program: str, tmux: Tmux, session: str | None, all_sessions: bool
) -> list[PaneInfo] | None:
    """List panes with HexoKit. Return None on any failure, as from a version without support."""
    import json

    try:
        server = ("-L", tmux.name) if tmux.name else ()
        result = run_blocking(tmux.run_program([program, "mux", "panes", "--json", *server]))
        rows = json.loads(result.stdout)
        if result.exit_code or not isinstance(rows, list):
            return None
        if not (session or all_sessions):
            session = run_blocking(tmux.run(["display-message", "-p", "#{session_name}"]))[:-1]
        return [
            PaneInfo(
                *(row["pane"], row["session"], row["window_index"], row.get("window_id") or None),
                *(row["window_name"], row["cwd"], row.get("command") or ""),
                _parse_run_kit_state(row.get("agent_state"), row.get("agent_state_duration")),
            )
            for row in rows
            if all_sessions or row["session"] == session
        ]
    except PaneError, ValueError, KeyError, TypeError:
        return None


def _parse_run_kit_state(state: str | None, duration: str | None) -> AgentState:
    if state not in AGENT_STATES:
        return AgentState()
    return AgentState(state, duration or None if state == "idle" else None)
