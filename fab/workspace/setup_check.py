"""`fab setup check`: checks that the configured agents can run on this machine."""

import shutil
from collections.abc import Iterator
from itertools import chain

from fab import __version__
from fab.agents.modes import get_tmux_problem, select_mode
from fab.agents.providers import Provider, get_executable, list_providers
from fab.agents.roles import resolve_profile
from fab.config.builtin import BUILTIN_PROVIDERS, ROLES, SESSION_ROLES
from fab.config.cascade import Config, read_config
from fab.config.show import format_layer_label
from fab.formats import select_formats
from fab.kit_files import get_kit_dir
from fab.project import Project
from fab.workspace import sync, versions
from fab.workspace.agent_checks import check_worker_startup
from fab.workspace.findings import CheckFinding, Severity
from readiness import runkit
from supervisor.errors import FabError

_CAPABILITIES = ("interactive_command", "headless_command", "native")


def find_missing_programs(provider: Provider) -> list[str]:
    """Return the provider's programs that are not on PATH, skipping any that needs a shell."""
    programs = map(get_executable, (provider.interactive_command, provider.headless_command))
    return sorted({program for program in programs if program and not shutil.which(program)})


def format_capabilities(provider: Provider) -> str:
    """Return the provider's supported modes as a comma-separated list."""
    capabilities = (key.removesuffix("_command") for key in _CAPABILITIES if getattr(provider, key))
    return ", ".join(capabilities) or "no commands"


def check_setup(project: Project | None) -> dict[str, list[CheckFinding]]:
    """Return the findings by section. An error ends its section with a failure."""
    config = read_config(project)
    sections = {
        "Providers": chain(_check_providers(config), check_worker_startup(project, config)),
        "Environment": _check_environment(),
        "Versions": _check_versions(project, config),
        "Configuration": _check_configuration(config),
    }
    report: dict[str, list[CheckFinding]] = {title: [] for title in sections}
    for title, findings in sections.items():
        try:
            for finding in findings:
                report[title].append(finding)
        except FabError as error:
            report[title].append(CheckFinding(Severity.FAILURE, str(error)))
    return report


def _check_providers(config: Config) -> Iterator[CheckFinding]:
    provider_by_role = {role: resolve_profile(config, role).provider for role in ROLES}
    # gig's providers differ by role, and native mode by model.
    providers = {
        provider.name: provider
        for provider in (*list_providers(config), *provider_by_role.values())
    }
    for name, provider in providers.items():
        roles = ", ".join(role for role in ROLES if provider_by_role[role].name == name)
        description = f"{provider.name} ({format_capabilities(provider)})" + (
            f" for {roles}" if roles else ""
        )
        missing = " and ".join(find_missing_programs(provider))
        if not missing:
            yield CheckFinding(Severity.OK, description)
        elif roles:
            remedy = "Install it, or choose another provider with `fab setup`."
            yield CheckFinding(
                Severity.FAILURE, f"{description} — {missing} not found on PATH", remedy
            )
        else:
            yield CheckFinding(Severity.INFO, f"{description} — not installed, and not in use")


def _check_environment() -> Iterator[CheckFinding]:
    if get_tmux_problem():
        yield CheckFinding(Severity.INFO, "not inside tmux")
    else:
        yield CheckFinding(Severity.OK, "inside tmux")
    for tool, level, purpose in (
        ("gh", Severity.WARNING, "needed to ship"),
        (runkit.find_program() or "hexokit", Severity.INFO, "optional"),
    ):
        executable = shutil.which(tool)
        yield (
            CheckFinding(Severity.OK, tool)
            if executable
            else CheckFinding(level, f"{tool} — not found ({purpose})")
        )


def _check_versions(project: Project | None, config: Config) -> Iterator[CheckFinding]:
    kit = versions.read_kit_version(get_kit_dir())
    yield CheckFinding(Severity.OK, f"fab {__version__}, kit {kit}")
    if project and (pin := versions.read_pinned_version(project)):
        formats, text = select_formats(pin), f"project pinned to {pin}"
        remedy = "Run `fab update`." if formats.is_unknown else "Run `fab upgrade-repo`."
        yield (
            CheckFinding(Severity.OK, text)
            if pin == formats.kit_version
            else CheckFinding(Severity.WARNING, text, remedy)
        )
    if project and (project.root / versions.FORMAT_VERSION_FILE).exists():
        for migration in sync.find_pending_migrations(project).applicable:
            yield CheckFinding(
                Severity.WARNING, f"{migration.file} is due", "Run `fab upgrade-repo`."
            )
    for name, built_in in BUILTIN_PROVIDERS.items():
        for key in _CAPABILITIES:
            if key not in built_in and (
                layers := config.find_defining_layers(("providers", name, key))
            ):
                text = f"providers.{name}.{key} in {format_layer_label(layers[0])} is load-bearing"
                yield CheckFinding(
                    Severity.WARNING, text, "This fab has no default to fall back on."
                )


def _check_configuration(config: Config) -> Iterator[CheckFinding]:
    yield from (CheckFinding(Severity.WARNING, warning) for warning in config.warnings)
    config.get_by_path()
    preference = config.get("dispatch.mode")
    workers = (resolve_profile(config, role) for role in ROLES if role not in SESSION_ROLES)
    for provider in dict.fromkeys(profile.provider for profile in workers):
        mode, reason = select_mode(preference, provider, tmux_problem=get_tmux_problem())
        level = Severity.OK if mode == preference else Severity.WARNING
        yield CheckFinding(level, f"dispatch.mode {preference} with {provider.name} — {reason}")
