"""Selection of a dispatch mode. The fallback order is pane, native, headless."""

import os
from enum import StrEnum
from typing import NamedTuple

from fab.agents.providers import Provider
from supervisor.errors import FabError


class DispatchMode(StrEnum):
    """A way to run a worker. The members are in fallback order."""

    PANE = "pane"
    NATIVE = "native"
    HEADLESS = "headless"


class ModeSelection(NamedTuple):
    """A selected mode, and the explanation that is printed for it."""

    mode: DispatchMode
    reason: str


_PROVIDER_KEYS = {
    DispatchMode.PANE: "interactive_command",
    DispatchMode.NATIVE: "native",
    DispatchMode.HEADLESS: "headless_command",
}


def get_tmux_problem() -> str | None:
    """Return "no tmux" outside tmux, otherwise None. The server is not queried."""
    return None if os.environ.get("TMUX") else "no tmux"


def select_mode(
    preference: str, provider: Provider, *, tmux_problem: str | None, native: bool = True
) -> ModeSelection:
    """Return the first mode, starting at `preference`, that `provider` supports.

    `tmux_problem` is None, "no tmux" or "tmux unreachable". `native` is False if there is no
    orchestrating agent to run a subagent.
    """
    pane_problem = tmux_problem or (
        "" if provider.interactive_command else "no interactive_command"
    )
    problems = {
        DispatchMode.PANE: pane_problem and f"pane unavailable: {pane_problem}",
        DispatchMode.NATIVE: "" if native and provider.native else "native unavailable",
        DispatchMode.HEADLESS: "" if provider.headless_command else "headless unavailable",
    }
    fallback_order = list(DispatchMode)[list(DispatchMode).index(DispatchMode(preference)) :]
    for index, mode in enumerate(fallback_order):
        if not problems[mode]:
            skipped = "; ".join(problems[earlier] for earlier in fallback_order[:index])
            explanation = f"descended: {skipped}" if skipped else "preferred"
            return ModeSelection(mode, f"mode: {mode} ({explanation})")
    remedies = [
        "run inside tmux for pane"
        if mode is DispatchMode.PANE and provider.interactive_command
        else f"providers.{provider.name}.{_PROVIDER_KEYS[mode]} for {mode}"
        for mode in fallback_order
        if native or mode is not DispatchMode.NATIVE
    ]
    remedies.sort(key=lambda remedy: remedy.startswith("run"))
    remedy_list = ", or ".join((", ".join(remedies[:2]), *remedies[2:]))
    raise FabError(
        f'provider "{provider.name}" has no dispatch capability at or below dispatch.mode '
        f'"{preference}"; configure {remedy_list if remedies[2:] else " or ".join(remedies)}: '
        "no dispatch mode is available"
    )
