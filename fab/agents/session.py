"""Argument resolution for `fab agent` and `fab resolve-agent`."""

import os
import signal
from collections.abc import Sequence
from typing import Any, NoReturn

from fab.agents.command import append_arguments, get_skill_prefix, is_templated
from fab.agents.modes import DispatchMode, get_tmux_problem, select_mode
from fab.agents.providers import get_provider
from fab.agents.roles import FLAG_SOURCE, AgentProfile, resolve_profile
from fab.config.cascade import Config


def select_profile(
    config: Config,
    selector: str | None,
    provider: str | None,
    model: str | None,
    effort: str | None,
) -> AgentProfile:
    """Resolve `selector`, a stage or role, with the given overrides.

    A `provider` without a selector has no role, so it uses only the given `model` and `effort`.
    """
    if selector is None and provider is not None:
        sources = (
            FLAG_SOURCE,
            "" if model is None else FLAG_SOURCE,
            "" if effort is None else FLAG_SOURCE,
        )
        return AgentProfile(get_provider(config, provider), model or "", effort or "", "", sources)
    selector = "default" if selector is None else selector
    return resolve_profile(config, selector, provider=provider, model=model, effort=effort)


def describe_dispatch(config: Config, profile: AgentProfile) -> dict[str, str] | None:
    """Return the mode (under the key `rung`) and command of a worker, or None in native mode."""
    preference = config.get("dispatch.mode")
    mode = select_mode(preference, profile.provider, tmux_problem=get_tmux_problem()).mode
    if mode is DispatchMode.NATIVE:
        return None
    return {
        "rung": mode.value,
        "command": profile.build_command(headless=mode is DispatchMode.HEADLESS),
    }


def describe_resolution(
    config: Config,
    selector: str | None,
    profile: AgentProfile,
    arguments: Sequence[str],
    *,
    headless: bool,
) -> dict[str, Any]:
    """Return the fields that `fab agent -o yaml` prints.

    Skills also request this for workers, so the provider needs no interactive command.
    """
    provider = profile.provider
    selector = selector or profile.role
    template = (
        provider.get_command_template(headless=True) if headless else provider.interactive_command
    )
    dispatch = describe_dispatch(config, profile)
    return {
        "selector": selector,
        "kind": "provider" if not selector else "role" if selector == profile.role else "stage",
        "role": profile.role,
        "provider": provider.name,
        "model": profile.model,
        "effort": profile.effort,
        "command": template
        and append_arguments(profile.build_command(headless=headless), arguments),
        "model_alias": profile.model_alias,
        "template": template,
        "fill_mode": "template" if is_templated(template) else "append",
        "source": dict(zip(("provider", "model", "effort"), profile.sources, strict=True)),
        "skill_prefix": get_skill_prefix(provider.name),
    } | ({"dispatch": dispatch} if dispatch else {})


def build_workers_override(provider: str | None) -> dict[str, str]:
    """Return the environment variables that make a session dispatch to `provider`, if any."""
    return {} if provider is None else {"FAB_AGENT_WORKERS": provider}


def exec_shell_command(command: str, workers: str | None) -> NoReturn:
    """Replace this process with the shell `command`. `workers` overrides `agent.workers`."""
    # Python ignores these two, and an ignored signal stays ignored across exec.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    os.execve("/bin/sh", ["sh", "-c", command], os.environ | build_workers_override(workers))
