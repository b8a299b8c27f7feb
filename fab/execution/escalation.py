"""The profiles that `run.escalate` and `run.advisor` name, and the applies that use them."""

from fab.agents.providers import get_provider
from fab.agents.roles import AgentProfile, resolve_profile
from fab.config.builtin import ESCALATION_ROLE, ROLES
from fab.config.cascade import Config
from fab.run_state.model import RunState
from fab.stage import Stage
from supervisor.errors import FabError

_FAILED_REWORKS_BEFORE_ESCALATION = 2
_IDENTICAL_FAILURES_BEFORE_ESCALATION = 3


def needs_escalation(state: RunState, stage: str) -> bool:
    """Return True if the next worker of `stage` follows two failed reworks or a repeated failure.

    Failures are counted over the whole change, so a renewed rework budget does not reset them.
    """
    if stage != Stage.APPLY:
        return False
    gates, repeat_count = state.failed_gates, 0
    if gates and not gates[-1].is_resolved:
        repeat_count = sum(gate.fingerprint == gates[-1].fingerprint for gate in gates)
    return (
        state.rework_count > _FAILED_REWORKS_BEFORE_ESCALATION
        or repeat_count >= _IDENTICAL_FAILURES_BEFORE_ESCALATION
    )


def resolve_escalation_profile(config: Config) -> AgentProfile | None:
    """Return the profile of the role or provider in `run.escalate`, or None if it is unset."""
    name = config.get("run.escalate")
    return resolve_named_profile(config, "run.escalate", name, Stage.APPLY) if name else None


def resolve_advisor_profile(config: Config) -> AgentProfile | None:
    """Return the profile in `run.advisor`, or else that of `run.escalate`. `none` gives None."""
    if not (name := config.get("run.advisor")):
        return resolve_escalation_profile(config)
    if name == "none":
        return None
    return resolve_named_profile(config, "run.advisor", name, Stage.REVIEW)


def resolve_named_profile(config: Config, key: str, name: str, stage: Stage) -> AgentProfile:
    """Return the profile of the role or provider `name`, which the setting `key` contains.

    What a provider or `strong` does not set comes from the profile of `stage`.
    """
    if name in ROLES:
        return resolve_profile(config, name)
    if name == ESCALATION_ROLE:
        settings = dict(config.get_by_path("agent", "profiles", name) or {})
    else:
        settings = {"provider": name} if config.get_by_path("providers", name) else {}
    if not settings:
        raise FabError(
            f'{key} is "{name}"; set it to a provider, to a role ({", ".join(ROLES)}), or '
            f"to {ESCALATION_ROLE} with a model or provider in agent.profiles.{ESCALATION_ROLE}"
        )
    profile = resolve_profile(config, stage)
    if settings.get("provider", profile.provider.name) != profile.provider.name:
        # A model that is pinned for the stage's role belongs to the other provider.
        profiles = get_provider(config, settings["provider"]).profiles
        defaults = {**profiles.get("default", {}), **profiles.get(profile.role, {})}
        settings = {"model": "", "effort": "", **defaults, **settings}
    overrides = {field: settings.get(field) for field in ("provider", "model", "effort")}
    return resolve_profile(config, stage, **overrides)
