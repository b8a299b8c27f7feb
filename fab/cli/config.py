"""`fab config`."""

from dataclasses import replace
from typing import Annotated

import typer

from fab.agents.providers import find_unknown_providers
from fab.agents.roles import get_inherited_profiles
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import JsonFlag
from fab.config.cascade import (
    DEFAULT_LAYER,
    Config,
    ConfigLayer,
    load_config,
    read_config,
    warn_once,
)
from fab.config.locations import ConfigFile, get_project_config_file, get_system_config_file
from fab.config.registry import FIELDS
from fab.config.schema import resolve_key
from fab.formats import delegate_to_engine, find_engine, get_formats
from fab.project import find_project, require_project
from supervisor.errors import FabError, UsageError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Inspect and edit the configuration.\n\n"
    "Each key takes its value from the first of these that has one: a FAB_* variable, "
    "the system file (~/.config/fab-kit/config.yaml), fab/project/config.yaml, the default.\n\n"
    "Example:\n  fab config show --origin\n  fab config set agent.workers codex"
)


def _complete_key(incomplete: str) -> list[str]:
    return [field.key for field in FIELDS if "<" not in field.key]


_KEY = typer.Argument(help="A dotted key, such as agent.workers.", autocompletion=_complete_key)
SystemFlag = Annotated[
    bool, typer.Option("--system", help="Act on the system file, for every repository.")
]
ProjectFlag = Annotated[
    bool, typer.Option("--project", help="Act on fab/project/config.yaml, as by default.")
]


@group.command("reference", hidden=True)
@group.command("explain")
def explain_keys(key: Annotated[str | None, _KEY] = None, as_json: JsonFlag = False) -> None:
    """Describe every key, or the section that one is in.

    Example:
      fab config explain dispatch.mode
    """
    from fab.config import reference

    if as_json:
        defaults = _add_inherited_profiles(Config((DEFAULT_LAYER,)))
        print_json(
            [
                reference.serialize_field(row, defaults.get(row.key))
                for row in reference.list_section_fields(key)
            ]
        )
    else:
        print(reference.render_reference(key), end="")


@group.command("show")
def show_values(
    key: Annotated[str | None, _KEY] = None,
    origin: Annotated[
        bool, typer.Option("--origin", help="Show each value's source and what it overrides.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the values in effect.

    Example:
      fab config show agent.workers --origin
    """
    from fab.config.show import format_origins, format_value, get_sorted_value, serialize_origins

    config = load_config(find_project())
    _warn_about_unknown_providers(config, key)
    if key is None or key.partition(".")[0] == "agent":
        config = _add_inherited_profiles(config)
    if as_json:
        print_json((serialize_origins if origin else get_sorted_value)(config, key))
    else:
        print((format_origins if origin else format_value)(config, key), end="")


@group.command("set")
def set_key(
    key: Annotated[str, _KEY],
    value: Annotated[
        list[str], typer.Argument(help="Text, a number, true or false, or the items of a list.")
    ],
    system: SystemFlag = False,
) -> None:
    """Set one key, and leave the file's comments and layout as they are.

    A list is given as one argument for each item, or as `[a, b]`. Maps are edited manually.

    Example:
      fab config set agent.workers codex --system
      fab config set run.verify "make lint" "make test"
    """
    from fab.config.edit import set_from_text
    from fab.config.show import check_shadowing

    target = _get_config_file(system).select_file(key)
    is_changed = set_from_text(target, key, *value)
    print(
        f"Set {key} in {target.path}"
        if is_changed
        else f"{key} already has that value in {target.path}"
    )
    config = read_config(None if system else find_project())
    if shadow_warning := check_shadowing(config, key, target.tier):
        warn_once(shadow_warning)
    elif not system:
        _warn_about_unknown_providers(config, key)


@group.command("unset")
def unset_key(key: Annotated[str, _KEY], system: SystemFlag = False) -> None:
    """Remove one key, so that the tier below applies again.

    Example:
      fab config unset agent.workers
    """
    from fab.config.edit import unset_value
    from fab.config.show import format_layer_label

    target = _get_config_file(system)
    if unset_value(target, key):
        print(f"Unset {key} in {target.select_file(key).path}")
        return
    print(f"{key} is not set; nothing to unset")
    remedies = {
        "env": "fab cannot change your shell's environment; remove the variable there",
        "system": f"use: fab config unset {key} --system",
        "project": f"use: fab config unset {key}",
    }
    for layer in read_config(find_project()).find_defining_layers(resolve_key(key)[0]):
        if layer.tier not in (target.tier, DEFAULT_LAYER.tier):
            print(f"  live in {format_layer_label(layer)} — {remedies[layer.tier]}")
            return


@group.command("init")
def init_config(
    system: SystemFlag = False,
    project: ProjectFlag = False,
    name: Annotated[str, typer.Option(help="The project's name.")] = "",
    description: Annotated[str, typer.Option(help="One line about the project.")] = "",
    source_path: Annotated[
        list[str] | None, typer.Option(help="A source directory. Repeatable.")
    ] = None,
    test_path: Annotated[
        list[str] | None, typer.Option(help="A glob of tests. Repeatable.")
    ] = None,
    print_only: Annotated[bool, typer.Option("--print", help="Print it; write nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
) -> None:
    """Write a new config file.

    Example:
      fab config init --name shop --source-path src/ --test-path '**/test_*.py'
    """
    from fab.config.edit import create_config_file, render_initial_config

    if system and project:
        raise FabError("`fab config init` takes --system OR --project, not both")
    target = _get_config_file(system)
    if not system:
        delegate_to_engine(require_project(), "write the config file")
    text = render_initial_config(
        target,
        name=name,
        description=description,
        source_paths=source_path or (),
        test_paths=test_path or (),
    )
    if print_only:
        print(text, end="")
        return
    create_config_file(target, text, force=force)
    print(f"Wrote {'system config scaffold' if system else 'project config'} to {target.path}")


@group.command("upgrade")
def upgrade_config(
    system: SystemFlag = False,
    project: ProjectFlag = False,
    both_files: Annotated[bool, typer.Option("--all", help="Act on both files.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit 1 if a file would change.")
    ] = False,
) -> None:
    """Upgrade a config file to the format of the project's pin.

    Your keys and comments are kept. The reference between the two anchor lines is regenerated,
    unless the pinned fab-kit wrote it, and each obsolete section is moved below it as a comment.
    From pin 2.32.0 on, the agent settings are moved to agents.yaml.

    Example:
      fab config upgrade --all --check
    """
    from fab.config import edit

    if system + project + both_files > 1:
        raise UsageError("--project, --system and --all exclude each other; give one")
    targets = list(map(_get_config_file, (False, True) if both_files else (system,)))
    current_project, action = find_project(), "upgrade the configuration"
    if current_project and find_engine(current_project, action):
        for target in [] if check else targets:
            edit.copy_agent_keys(target)
        delegate_to_engine(current_project, action)
    kit_label, drift_errors = f"(kit {targets[0].formats.kit_version})", []
    for target in targets:
        outcome = edit.upgrade_config_file(target, check=check)
        command = f"`fab config upgrade{' --system' if target.is_system else ''}`"
        if not outcome.is_changed:
            line = f"{target.path} already up to date {kit_label}"
        elif check:
            line = f"{target.path} has drifted — {command} would change it {kit_label}:"
            drift_errors.append(
                f"{target.path} has drifted from the field registry — run {command}"
            )
        else:
            line = f"Upgraded {target.path} {kit_label}"
        print(
            f"{target.tier}: {line}" if both_files else line,
            *map(strip_control_characters, outcome.messages),
            sep="\n  - ",
        )
    if drift_errors:
        raise FabError("\n".join(drift_errors))


def _get_config_file(system: bool) -> ConfigFile:
    if system:
        return get_system_config_file(get_formats(find_project()))
    return get_project_config_file(require_project())


def _warn_about_unknown_providers(config: Config, key: str | None) -> None:
    for message in find_unknown_providers(config, () if key is None else resolve_key(key)[0]):
        warn_once(message)


def _add_inherited_profiles(config: Config) -> Config:
    """Return `config` with the profile that each role inherits added to its defaults."""
    inherited = ConfigLayer(
        DEFAULT_LAYER.tier, "", {"agent": {"profiles": get_inherited_profiles(config)}}
    )
    return replace(config, layers=(*config.layers, inherited))
