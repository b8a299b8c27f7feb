"""The document that `fab dispatch resolve` prints for skills, in gig's terms."""

import re
import shlex
from pathlib import Path

from fab.agents import gig
from fab.agents.command import get_skill_prefix
from fab.agents.modes import DispatchMode, get_tmux_problem, select_mode
from fab.agents.roles import STAGE_ROLES, AgentProfile, get_gig_role, resolve_profile
from fab.config.cascade import Config
from fab.config.nested_dict import NestedDict
from supervisor.errors import UsageError

_ROLE_OF_GIG_ROLE = {"fast": "fast", "review": "review", "session": "default", "worker": "doing"}


def describe_selector(
    config: Config, selector: str, cli: str | None, model: str | None, effort: str | None
) -> NestedDict:
    """Resolve `selector`, a stage or a gig role, with the given overrides.

    The key `dispatch` is absent in native mode.
    """
    roles = _ROLE_OF_GIG_ROLE | {config.formats.gig_ship_role: "fast"}
    if not (role := STAGE_ROLES.get(selector) or roles.get(selector)):
        raise UsageError(
            f'unknown selector "{selector}" (valid stages: {", ".join(sorted(STAGE_ROLES))}; '
            f"valid roles: {', '.join(roles)})"
        )
    profile = resolve_profile(config, role, provider=cli, model=model, effort=effort)
    gig_role, preference = get_gig_role(config, role), config.get("dispatch.mode")
    mode, reason = select_mode(preference, profile.provider, tmux_problem=get_tmux_problem())
    document: NestedDict = {
        "selector": selector,
        "kind": "role" if selector in roles else "stage",
        "role": gig_role,
        "result": profile.provider.gig_result or _build_result(config, profile, gig_role),
        "model_alias": profile.model_alias,
    }
    if mode is not DispatchMode.NATIVE:
        command = profile.build_command(headless=mode is DispatchMode.HEADLESS)
        document["dispatch"] = {"rung": mode.value, "command": command}
        if mode != preference:
            document["dispatch"]["reason"] = reason
    return document


def summarize_document(document: NestedDict) -> NestedDict:
    """Return the flat fields of a document from `describe_selector`."""
    return (
        {key: document[key] for key in ("selector", "role")}
        | {key: document["result"][key] for key in ("cli", "model", "effort")}
        | {"model_alias": document["model_alias"]}
        | dict(document.get("dispatch", {"rung": DispatchMode.NATIVE.value}))
    )


def _build_result(config: Config, profile: AgentProfile, gig_role: str) -> NestedDict:
    """Describe one of fab's own providers as gig would."""
    provider, preset = profile.provider, config.get("agent.preset")
    start, run = (
        _split_command(profile.build_command(headless=headless), config.root) if template else []
        for headless, template in (
            (False, provider.interactive_command),
            (True, provider.headless_command),
        )
    )
    return gig.normalize_result(
        {
            "role": gig_role,
            "preset": None if preset == "none" else preset,
            "cli": provider.name,
            "model": profile.model,
            "effort": profile.effort,
            "command": {"start": start, "run": run, "prompt": "stdin"},
            "can": {"run": bool(run), "native": provider.native},
            "skill_prefix": get_skill_prefix(provider.name),
        }
    )


def _split_command(command: str, directory: Path | None) -> list[str]:
    """Return the argv that runs the shell `command` in `directory`."""
    name = shlex.quote((directory or Path.cwd()).name)
    literal_command = command.replace('"$(basename "$(pwd)")"', name)
    is_simple = re.fullmatch(r"[\w./-]+(?: +(?:[\w./:=@,+-]+|'[^']*'))*", literal_command)
    return shlex.split(literal_command) if is_simple else ["sh", "-c", command]
