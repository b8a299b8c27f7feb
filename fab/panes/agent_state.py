"""The agent state in a pane's options. run-kit installs the hooks that write it; fab only reads."""

import re
import time
from typing import NamedTuple

# Older hooks write only the second option.
AGENT_STATE_OPTIONS = ("@rk_pane_agent_state", "@rk_agent_state")
INACTIVE_STATES = ("waiting", "idle")
AGENT_STATES = ("active", *INACTIVE_STATES)
# Programs that count as agents regardless of the configured providers.
AGENT_PROGRAMS = ("claude", "claude-code")


class AgentState(NamedTuple):
    """An agent's state, or None if unknown. `idle_duration`, such as `7m`, is set only if idle."""

    state: str | None = None
    idle_duration: str | None = None
    since_epoch_s: int | None = None

    def __str__(self) -> str:
        return f"idle ({self.idle_duration})" if self.idle_duration else self.state or ""


def parse_agent_state(current: str, legacy: str) -> AgentState:
    """Parse the values of `AGENT_STATE_OPTIONS`, each `state:epoch` or `state:epoch:pid`."""
    pattern = rf"({'|'.join(AGENT_STATES)}):([0-9]{{1,18}})(:0*[1-9][0-9]*)?"
    match = re.fullmatch(pattern, (current or legacy).strip())
    if not match:
        return AgentState()
    state, since_epoch_s = match[1], int(match[2])
    return AgentState(
        state,
        _format_idle_duration(int(time.time()) - since_epoch_s) if state == "idle" else None,
        since_epoch_s,
    )


def _format_idle_duration(seconds: int) -> str:
    if seconds < 60:
        return f"{max(seconds, 0)}s"
    return f"{seconds // 60}m" if seconds < 3600 else f"{seconds // 3600}h"
