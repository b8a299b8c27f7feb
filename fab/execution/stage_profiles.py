"""The profile of a run's worker, where it differs from that of its stage's role."""

from fab.agents.roles import AgentProfile, resolve_profile
from fab.config.cascade import Config
from fab.stage import Stage


def resolve_stage_profile(config: Config, stage: str, *, is_patch: bool = False) -> AgentProfile:
    """Return the profile of `stage`. With `is_patch`, apply has the role `fast`."""
    if stage == Stage.INTAKE and _has_only_worker_provider(config):
        return resolve_profile(config, stage, provider=config.get("agent.workers"))
    profile = resolve_profile(config, stage)
    if is_patch and stage == Stage.APPLY:
        fast_profile = resolve_profile(config, "fast")
        # A provider that the user has not chosen for either role may not be installed.
        is_chosen = config.is_configured("agent", "profiles", "fast")
        if is_chosen or fast_profile.provider.name == profile.provider.name:
            return fast_profile
    return profile


def _has_only_worker_provider(config: Config) -> bool:
    """Return True if the user has chosen a provider for workers, but none for `default`."""
    return config.is_configured("agent", "workers") and not (
        config.is_configured("agent", "session")
        or config.is_configured("agent", "profiles", "default")
    )
