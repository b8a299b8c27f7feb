"""Resolution of a stage or role to a provider, model and effort."""

from dataclasses import dataclass, replace

from fab.agents.command import fill_template
from fab.agents.providers import Provider, get_provider
from fab.config.builtin import ROLES, SESSION_ROLES
from fab.config.cascade import Config, warn_once
from fab.config.nested_dict import NestedDict
from fab.config.schema import format_suggestion
from fab.project import Project
from supervisor.errors import FabError

STAGE_ROLES = {
    "intake": "default",
    "apply": "doing",
    "review": "review",
    "hydrate": "hydrate",
    "ship": "fast",
    "review-pr": "doing",
}
FLAG_SOURCE = "flag"
# A model that overrides lower tiers, and then selects the agent's own default.
_TOOL_DEFAULT = "tool-default"
_GIG_ROLES = {"default": "session", "operator": "session", "doing": "worker", "hydrate": "worker"}
_MODEL_ALIASES = ("opus", "sonnet", "haiku", "fable")


@dataclass(frozen=True)
class AgentProfile:
    """A provider, model and effort. An empty model or effort selects the agent's default.

    `sources` names the origin of the provider, the model and the effort, in that order.
    """

    provider: Provider
    model: str
    effort: str
    role: str
    sources: tuple[str, str, str] = ("", "", "")

    def __post_init__(self) -> None:
        if self.model == _TOOL_DEFAULT:
            object.__setattr__(self, "model", "")

    @property
    def model_alias(self) -> str:
        """The model's name in Claude Code's subagent tool; empty for other models."""
        aliases = (
            name
            for name in _MODEL_ALIASES
            if self.model == name or self.model.startswith(f"claude-{name}-")
        )
        return next(aliases, "")

    def build_command(self, *, headless: bool) -> str:
        """Return the provider's headless or interactive command for this model and effort."""
        command = self.provider.get_command_template(headless=headless)
        if self.provider.gig_result:
            return command
        return fill_template(command, self.model, self.effort)


def get_role(stage_or_role: str) -> str:
    """Return the role of a stage, or the role itself. Raise FabError for an unknown name."""
    role = STAGE_ROLES.get(stage_or_role, stage_or_role)
    if role in ROLES:
        return role
    raise FabError(
        f'unknown stage or role "{stage_or_role}" (valid stages: {", ".join(sorted(STAGE_ROLES))}; '
        f"valid roles: {', '.join(sorted(ROLES))})"
        + format_suggestion(stage_or_role, (*STAGE_ROLES, *ROLES))
    )


def get_gig_role(config: Config, role: str) -> str:
    """Return gig's name for `role`."""
    return config.formats.gig_ship_role if role == "fast" else _GIG_ROLES.get(role, role)


def resolve_profile(
    config: Config,
    stage_or_role: str,
    *,
    provider: str | None = None,
    model: str | None = None,
    effort: str | None = None,
) -> AgentProfile:
    """Resolve the profile of `stage_or_role`.

    An argument that is not None, even an empty one, takes precedence over the role's settings. If
    the pin selects gig, a role that fab has no setting for is resolved by gig.
    """
    role = get_role(stage_or_role)
    uses_gig = config.formats.gig and not _has_settings(config, role, provider)
    resolve = _resolve_with_gig if uses_gig else _resolve_from_config
    profile = resolve(config, role, provider, model, effort)
    if config.formats.native_needs_alias and profile.model and not profile.model_alias:
        return replace(profile, provider=replace(profile.provider, native=False))
    return profile


def get_inherited_profiles(config: Config) -> NestedDict:
    """Return the value that each key under `agent.profiles` inherits when it is unset."""
    profiles: NestedDict = {}
    for role in ROLES:
        name, _ = _resolve_setting(
            config, None, ("agent", "profiles", role, "provider"), _get_provider_key(role)
        )
        profiles[role] = {"provider": config.get_by_path(*_get_provider_key(role))}
        for key in ("model", "effort"):
            if value := _resolve_setting(config, None, *_list_default_keys(name, role, key))[0]:
                profiles[role][key] = value
    return profiles


def _has_settings(config: Config, role: str, provider: str | None) -> bool:
    """Return True if the user has configured `role`, or the provider that it would use."""
    provider_key = _get_provider_key(role)
    name = config.get_by_path(*provider_key) if provider is None else provider
    paths = (provider_key, ("agent", "profiles", role), ("providers", name))
    return any(config.is_configured(*path) for path in paths)


def _resolve_with_gig(
    config: Config, role: str, provider: str | None, model: str | None, effort: str | None
) -> AgentProfile:
    """Query gig. If it is not installed, use the built-in provider and report that."""
    from fab.agents import gig

    if gig.is_installed():
        directory = Project(config.root).checkout.root if config.root else None
        result = gig.query_role(directory, get_gig_role(config, role), provider, model, effort)
        return AgentProfile(
            gig.build_provider(result), result["model"], result["effort"], role, ("gig",) * 3
        )
    if provider is not None or config.root is None:
        return _resolve_from_config(config, role, provider, model, effort)
    warn_once(
        "gig is not installed, so each role without an agent setting uses Claude Code with its "
        "default model; to choose, run `fab setup`, or `fab config set agent.workers NAME`"
    )
    profile = _resolve_from_config(config, role, None, model or "", effort or "")
    sources = ("" if value is None else FLAG_SOURCE for value in (model, effort))
    return replace(profile, sources=(profile.sources[0], next(sources), next(sources)))


def _resolve_from_config(
    config: Config, role: str, provider: str | None, model: str | None, effort: str | None
) -> AgentProfile:
    role_key = ("agent", "profiles", role)
    name, source = _resolve_setting(
        config, provider, (*role_key, "provider"), _get_provider_key(role)
    )
    selected_provider = get_provider(
        config, name, () if source == FLAG_SOURCE else tuple(source.split("."))
    )
    (model, model_source), (effort, effort_source) = (
        _resolve_setting(config, override, (*role_key, key), *_list_default_keys(name, role, key))
        for key, override in (("model", model), ("effort", effort))
    )
    return AgentProfile(
        selected_provider, model, effort, role, (source, model_source, effort_source)
    )


def _get_provider_key(role: str) -> tuple[str, ...]:
    return ("agent", "session" if role in SESSION_ROLES else "workers")


def _list_default_keys(provider: str, role: str, key: str) -> list[tuple[str, ...]]:
    return [("providers", provider, "profiles", name, key) for name in (role, "default")]


def _resolve_setting(
    config: Config, override: str | None, *paths: tuple[str, ...]
) -> tuple[str, str]:
    if override is not None:
        return override, FLAG_SOURCE
    return next(
        ((value, ".".join(path)) for path in paths if (value := config.get_by_path(*path))),
        ("", ""),
    )
