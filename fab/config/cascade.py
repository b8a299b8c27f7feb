"""The effective configuration: environment over system file over project file over defaults."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any

from fab.config.builtin import BUILTIN_PROVIDERS, ESCALATION_ROLE, ROLES
from fab.config.generated_section import find_known_parked_keys
from fab.config.locations import (
    AGENT_KEYS,
    ConfigFile,
    get_project_config_file,
    get_system_config_file,
)
from fab.config.nested_dict import (
    NestedDict,
    build_nested,
    iterate_leaves,
    merge_nested,
    remove_nested,
)
from fab.config.profile_names import normalize_profile_names
from fab.config.registry import TOP_LEVEL_FIELDS
from fab.config.schema import format_suggestion, resolve_key
from fab.config.validation import MAX_REPORTED, InvalidValue, ValidatedTier
from fab.formats import Formats, get_formats
from fab.project import Project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files, yaml
from supervisor.text import strip_control_characters

# YAML would read it as part of a key or a value. Text that is copied from a web page has these.
_NO_BREAK_SEPARATOR = re.compile(r"""^ *(?:- +)?(?:-|[\w"'-]+:)?\xa0""", re.M)


@dataclass(frozen=True)
class ConfigLayer:
    """The values of one file, of one environment variable, or the defaults."""

    tier: str
    source: str
    values: NestedDict
    text: str = ""

    def get_by_path(self, path: Sequence[str]) -> Any:
        """Return the value at `path`, None if it is unset, or an invalid ancestor's marker."""
        value: Any = self.values
        for name in path:
            if isinstance(value, dict):
                value = value.get(name)
        return value

    def get_source_location(self, path: Sequence[str]) -> str:
        """Return `file:line`, or the variable name, for a message about the key at `path`."""
        line = yaml.find_key_line(self.text, path) if self.text else None
        return f"{self.source}:{line}" if line else self.source


DEFAULT_LAYER = ConfigLayer(
    "default",
    "",
    reduce(
        merge_nested,
        (
            build_nested(field.path, field.default)
            for field in TOP_LEVEL_FIELDS
            if field.default is not None
        ),
    ),
)


@dataclass(frozen=True)
class Config:
    """The layers from highest to lowest precedence, with `warnings` about ignored input.

    `formats` and `root` are those of the project; `root` is None outside one.
    """

    layers: tuple[ConfigLayer, ...]
    warnings: tuple[str, ...] = ()
    formats: Formats = Formats()  # noqa: RUF009 (a named tuple is immutable)
    root: Path | None = None

    def get(self, key: str) -> Any:
        """Return the effective value of a dotted `key`, or None. Raise FabError if invalid."""
        return self.get_by_path(*resolve_key(key)[0])

    def get_by_path(self, *path: str) -> Any:
        """Do the same as `get` for a key given as segments, which may contain dots."""
        if path in self._scalars:
            return self._scalars[path]
        value = reduce(merge_nested, (layer.get_by_path(path) for layer in reversed(self.layers)))
        for leaf_path, leaf in iterate_leaves(value, path):
            if isinstance(leaf, InvalidValue):
                defining_layer = next(
                    layer for layer in self.layers if layer.get_by_path(leaf_path) is leaf
                )
                raise FabError(f"{defining_layer.get_source_location(leaf.path)}: {leaf.cause}")
        if not isinstance(value, (dict, list)):
            self._scalars[path] = value
        return value

    @cached_property
    def _scalars(self) -> dict[tuple[str, ...], Any]:
        """The immutable values that have been read, since a run reads the same keys repeatedly."""
        return {}

    def is_configured(self, *path: str) -> bool:
        """Return True if a tier above the defaults sets the key at `path`."""
        return any(layer.tier != DEFAULT_LAYER.tier for layer in self.find_defining_layers(path))

    def find_defining_layers(self, path: Sequence[str]) -> list[ConfigLayer]:
        """Return the layers that set the key at `path`, the effective one first."""
        return [layer for layer in self.layers if layer.get_by_path(path) is not None]


def load_config(project: Project | None) -> Config:
    """Read every tier and print its warnings. Only an error in the project file is raised."""
    config = read_config(project)
    for message in config.warnings:
        warn_once(message)
    return config


def read_config(project: Project | None) -> Config:
    """Read every tier as `load_config` does, without printing the warnings."""
    warnings: list[str] = []
    formats = get_formats(project)
    layers = list(_read_environment_layers(warnings))
    system_file = get_system_config_file(formats)
    if system_file.former_path:
        warnings.append(
            f"reading {system_file.former_path}; run `fab config upgrade --system` to move it to "
            f"{system_file.path}"
        )
    for file in (system_file.agents_file, system_file):
        try:
            layers += _read_file_layers(file, warnings)
        except BadFileError as error:
            warnings.append(f"{error} (the file is ignored)")
        except OSError as error:
            warnings.append(f"{file.read_path}: {error.strerror} (the file is ignored)")
    if project:
        project_file = get_project_config_file(project, formats)
        for file in (project_file.agents_file, project_file):
            layers += _read_file_layers(file, warnings)
    layers = _normalize_names(layers)
    pin_defaults = {"dispatch": {"min_rows": formats.dispatch_min_rows}}
    layers.append(replace(DEFAULT_LAYER, values=merge_nested(DEFAULT_LAYER.values, pin_defaults)))
    config = Config(tuple(layers), tuple(warnings), formats, project.root if project else None)
    return _apply_preset(config)


@cache
def warn_once(message: str) -> None:
    """Print `message` to stderr once per process, however often the configuration is read."""
    print(f"fab: warning: {strip_control_characters(message)}", file=sys.stderr)


def _normalize_names(layers: Sequence[ConfigLayer]) -> list[ConfigLayer]:
    """Return `layers` with each provider and role named in the letter case of its definition."""
    names = [*ROLES, ESCALATION_ROLE, "none", *BUILTIN_PROVIDERS]
    for layer in layers:
        if isinstance(providers := layer.values.get("providers"), dict):
            names += providers
    return [replace(layer, values=normalize_profile_names(layer.values, names)) for layer in layers]


def _apply_preset(config: Config) -> Config:
    """Insert the preset that `agent.preset` names as a layer below the tier that names it."""
    key = ("agent", "preset")
    selecting_layer = next(iter(config.find_defining_layers(key)), None)
    name = selecting_layer.get_by_path(key) if selecting_layer else None
    if selecting_layer is None or name == "none":
        return config
    source = selecting_layer.get_source_location(key)
    try:
        name, presets = config.get_by_path(*key), config.get_by_path("agent_presets") or {}
        if name not in presets:
            hint = format_suggestion(name, presets) or "; define it, or set agent.preset to none"
            raise FabError(f'{source}: agent_presets has no preset "{name}"{hint}')
        values = presets[name]
    except FabError as error:
        # Only the commands that select an agent fail.
        values = {setting: InvalidValue(key, str(error)) for setting in ("session", "workers")}
    tier = selecting_layer.tier
    index = 1 + max(index for index, layer in enumerate(config.layers) if layer.tier == tier)
    preset_layer = ConfigLayer(tier, f"preset {name}", {"agent": values})
    return replace(config, layers=(*config.layers[:index], preset_layer, *config.layers[index:]))


def _read_file_layers(file: ConfigFile, warnings: list[str]) -> Iterator[ConfigLayer]:
    tier, path = file.tier, file.read_path
    try:
        text = files.read_text(path, yaml.MAX_BYTES)
    except FileNotFoundError, NotADirectoryError:
        return
    layer = _parse_file_layer(tier, path, text, warnings)
    yield layer
    remedy = "fab config upgrade" + (" --system" if file.is_system else "")
    is_exposed = file.formats.agent_keys_retired and not file.is_agents_file
    if is_exposed and layer.values.keys() & AGENT_KEYS:
        warnings.append(
            f"{path}: fab-kit's `config upgrade` deletes the agent settings here; run `{remedy}` "
            f"to move them to {file.agents_file.path}"
        )
    for parked_key in reversed(find_known_parked_keys(text)):
        warnings.append(
            f'{path}:{parked_key.line_number}: "{parked_key.key}" was parked by a fab-kit '
            f"that does not know it, and still applies; run `{remedy}` to restore it, or delete it"
        )
        yield _parse_file_layer(
            tier, path, "\n" * (parked_key.line_number - 1) + parked_key.text, warnings
        )


def _parse_file_layer(tier: str, path: Path, text: str, warnings: list[str]) -> ConfigLayer:
    if "\xa0" in text and (match := _NO_BREAK_SEPARATOR.search(text)):
        cause = "has a no-break space (U+00A0) where YAML needs a plain one; retype the spaces"
        raise BadFileError(path, cause, text.count("\n", 0, match.start()) + 1)
    document = yaml.load_mapping(text, path)
    load_as_text = cache(lambda: yaml.load_document(text, path, document))
    validated = ValidatedTier(document, load_as_text, is_user_tier=tier == "system")
    return _drop_invalid_values(
        ConfigLayer(tier, str(path), validated.values, text), validated, warnings
    )


def _read_environment_layers(warnings: list[str]) -> Iterator[ConfigLayer]:
    for field in TOP_LEVEL_FIELDS:
        names = [f"FAB_{field.alias.upper()}"] if field.alias else []
        for name in (*names, field.environment_variable):
            if not (text := os.environ.get(name)):
                continue
            try:
                if not field.allows_system_scope:
                    cause = f"{field.key} belongs in fab/project/config.yaml"
                    raise BadFileError(f"${name}", cause)
                yield _parse_variable_layer(f"${name}", text, field.path, warnings)
            except BadFileError as error:
                warnings.append(f"{error} (the variable is ignored)")


def _parse_variable_layer(
    source: str, text: str, path: Sequence[str], warnings: list[str]
) -> ConfigLayer:
    value = yaml.load_document(text, source)
    if value is None and text.strip().lower() not in ("null", "~"):
        raise BadFileError(source, "holds no value")
    if re.fullmatch(r"\d{4}-\d\d?-\d\d?", text.strip()):
        raise BadFileError(source, "is a date to YAML; put it in quotes")

    def load_as_text() -> Any:
        indented = "".join(f"\n  {line}" for line in text.splitlines())
        return build_nested(
            path, yaml.load_document(f"value:{indented}", source, ["value"])["value"]
        )

    validated = ValidatedTier(build_nested(path, value), load_as_text, is_user_tier=True)
    return _drop_invalid_values(ConfigLayer("env", source, validated.values), validated, warnings)


def _drop_invalid_values(
    layer: ConfigLayer, validated: ValidatedTier, warnings: list[str]
) -> ConfigLayer:
    """Record warnings, and drop values of the wrong type unless `layer` is the project file."""
    values = layer.values
    ignored = validated.ignored
    if layer.tier != "project":
        for path, leaf in iterate_leaves(layer.values):
            if isinstance(leaf, InvalidValue) and not leaf.is_well_formed:
                ignored.append((leaf.path, f"{leaf.cause} (the value is ignored)"))
                values = remove_nested(values, path)
    warnings += [
        f"{layer.get_source_location(path)}: {cause}" for path, cause in ignored[:MAX_REPORTED]
    ]
    return ConfigLayer(layer.tier, layer.source, values, layer.text)
