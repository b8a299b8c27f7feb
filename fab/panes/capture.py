"""Read-only capture of pane contents, and the scan for questions to the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from fab.panes.agent_state import (
    AGENT_STATE_OPTIONS,
    INACTIVE_STATES,
    AgentState,
    parse_agent_state,
)
from fab.panes.listing import get_tmux_server, list_panes
from readiness.errors import PaneMissingError
from readiness.pane import Pane, get_last_lines
from readiness.questions import SCAN_LINE_COUNT, ScreenQuestion, find_question
from readiness.runner import run_blocking


@dataclass(frozen=True)
class PaneCapture:
    """A pane's content, working directory and agent state, read in one tmux call."""

    content: str
    cwd: str
    agent: AgentState


@dataclass(frozen=True)
class QuestionScan:
    """The result of `scan_for_questions`, with the keys of `fab pane questions --json`."""

    matches: list[dict[str, str]]
    skipped: list[dict[str, str]]


def capture_pane(pane: Pane, lines: int) -> PaneCapture:
    """Capture the last `lines` lines of `pane`, with its working directory and agent state."""
    read_call = pane.read_fields(
        ("pane_current_path", *AGENT_STATE_OPTIONS), pane.build_capture_command(lines)
    )
    (cwd, *options), text = run_blocking(read_call)
    return PaneCapture(get_last_lines(text, lines), cwd, parse_agent_state(*options))


def scan_for_questions(
    server: str | None, pane_ids: Sequence[str], all_sessions: bool
) -> QuestionScan:
    """Search `pane_ids` for a question. With no ids, search panes whose agent is inactive."""
    if not pane_ids:
        panes = list_panes(server, all_sessions=all_sessions)
        pane_ids = [pane.id for pane in panes if pane.agent.state in INACTIVE_STATES]
    scan = QuestionScan([], [])
    for pane_id in dict.fromkeys(pane_ids):
        state, result = _inspect_pane(server, pane_id)
        if isinstance(result, ScreenQuestion):
            question_fields = {"indicator": result.indicator, "snippet": result.line}
            scan.matches.append({"pane": pane_id, "agent_state": state} | question_fields)
        else:
            scan.skipped.append({"pane": pane_id, "reason": result})
    return scan


def _inspect_pane(server: str | None, pane_id: str) -> tuple[str, ScreenQuestion | str]:
    try:
        capture = capture_pane(
            run_blocking(Pane.find_by_id(get_tmux_server(server), pane_id)), SCAN_LINE_COUNT
        )
    except PaneMissingError:
        return "", "capture_failed"
    state = capture.agent.state or ""
    return state, find_question(capture.content) if state in INACTIVE_STATES else "state_changed"
