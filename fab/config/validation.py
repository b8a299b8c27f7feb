"""Validation of configuration values, and conversion to the registry's types. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fab.config.field import ConfigField, ValueKind
from fab.config.nested_dict import NestedDict, build_nested, get_nested, merge_nested
from fab.config.schema import SCHEMA_ROOT, KeyPath, SchemaNode, format_suggestion
from supervisor.storage.yaml.read import parse_scalar
from supervisor.storage.yaml.write import format_inline
from supervisor.text import truncate_line

MAX_REPORTED = 20
# Deprecated keys of a provider, which are read as keys of its `default` profile.
PROVIDER_PROFILE_KEYS = ("model", "effort")
BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)


@dataclass(frozen=True)
class InvalidValue:
    """A marker that replaces an invalid value, so that only reading that key fails.

    `is_well_formed` is True if the type is right but the value is not one of the choices.
    """

    path: KeyPath
    cause: str
    is_well_formed: bool = False


class ValidatedTier:
    """The values of one tier, with empty values dropped and deprecated keys renamed.

    `load_as_text` returns the same document with every scalar as a string, so `model: 4.10` stays
    4.10. With `is_user_tier`, keys of project scope are ignored. `ignored` lists the path and
    warning of each ignored key.
    """

    def __init__(
        self, document: NestedDict, load_as_text: Callable[[], NestedDict], *, is_user_tier: bool
    ) -> None:
        self._load_as_text = load_as_text
        self._is_user_tier = is_user_tier
        self.ignored: list[tuple[KeyPath, str]] = []
        self.values: NestedDict = self._validate_node(document, SCHEMA_ROOT, ()) or {}

    def _validate_node(self, value: Any, node: SchemaNode, path: KeyPath) -> Any:
        if not node.children:
            assert node.field
            if node.field.kind is ValueKind.MAP and value in (None, {}):
                return {}
            return None if _is_empty(value) else self._validate_leaf(value, node.field, path)
        if _is_empty(value):
            return None
        if not isinstance(value, dict):
            return _make_invalid_value(path, value, "should hold `key: value` lines")
        values: NestedDict = {}
        renamed_values: NestedDict = {}
        alias_values: NestedDict = {}
        for name, item in value.items():
            current_path = _get_current_path(path, name, node)
            child: SchemaNode | None = node
            for part in current_path:
                child = child and child.get_child(part)
            child_path = (*path, name)
            if child is None and len(self.ignored) >= MAX_REPORTED:
                continue
            if child is None:
                hint = format_suggestion(name, node.children, path) or "; remove it"
                self.ignored.append(
                    (child_path, f'unknown key "{".".join(child_path)}" is ignored{hint}')
                )
            elif self._is_user_tier and not child.allows_system_scope:
                cause = "is ignored here; it belongs in fab/project/config.yaml"
                self.ignored.append((child_path, f"{'.'.join(child_path)} {cause}"))
            elif (child_value := self._validate_node(item, child, child_path)) is not None:
                if name in node.aliases:
                    alias_values[node.aliases[name]] = child_value
                elif current_path == (name,):
                    values[name] = child_value
                else:
                    renamed_values = merge_nested(
                        renamed_values, build_nested(current_path, child_value)
                    )
        if path == ("agent",) and isinstance(renamed_values.get("profiles"), dict):
            # A role in agent.profiles replaces its whole agent.tiers entry.
            profiles = values.get("profiles", {})
            if isinstance(profiles, dict):
                return values | {"profiles": renamed_values["profiles"] | profiles}
        return merge_nested(merge_nested(renamed_values, values), alias_values) or None

    def _validate_leaf(self, value: Any, field: ConfigField, path: KeyPath) -> Any:
        items = value if isinstance(value, list) else [value]
        if field.kind in (ValueKind.TEXT, ValueKind.LIST) and any(
            isinstance(item, int | float) for item in items
        ):
            value = get_nested(self._load_as_text(), *path)
        return convert_value(value, field, path)


def convert_value(value: Any, field: ConfigField, path: KeyPath) -> Any:
    """Return `value` converted to the type of `field`, or an `InvalidValue` for `path`."""
    match field.kind, value:
        case ValueKind.TEXT, str() if field.choices:
            if (choice := value.strip().lower()) in field.choices:
                return choice
            valid = f"(valid: {', '.join(field.choices)}){format_suggestion(value, field.choices)}"
            cause = f'invalid {".".join(path)} "{truncate_line(value)}" in config {valid}'
            return InvalidValue(path, cause, is_well_formed=True)
        case (ValueKind.TEXT, str()) | (ValueKind.BOOL, bool()) | (ValueKind.MAP, dict()):
            return value
        case ValueKind.BOOL, str():
            if value.lower() in BOOLEAN_WORDS:
                return BOOLEAN_WORDS[value.lower()]
            hint = format_suggestion(value, ("true", "false"))
            return _make_invalid_value(path, value, f"should be {field.kind}{hint}")
        case ValueKind.LIST, str():
            return [value]
        case ValueKind.LIST, list():
            if all(isinstance(item, str | None) for item in value):
                return [item for item in value if item] or None
            return _make_invalid_value(
                path, value, f"should be {field.kind}; quote an item that holds `: `"
            )
        case ValueKind.MAP_LIST, list() if all(isinstance(item, dict) for item in value):
            return value
        case ValueKind.INT | ValueKind.SECONDS, _:
            return _convert_number(
                parse_scalar(value) if isinstance(value, str) else value, field, path
            )
    return _make_invalid_value(path, value, f"should be {field.kind}")


def _convert_number(value: Any, field: ConfigField, path: KeyPath) -> Any:
    is_fractional = (
        field.kind is ValueKind.SECONDS and type(value) is float and math.isfinite(value)
    )
    if type(value) is not int and not is_fractional:
        return _make_invalid_value(path, value, f"should be {field.kind}")
    if field.valid_range is not None:
        return value if value in field.valid_range else field.default
    if value < field.minimum:
        return _make_invalid_value(path, value, f"should be {field.minimum} or more")
    return value


def _get_current_path(path: KeyPath, name: str, node: SchemaNode) -> KeyPath:
    """Return the path, relative to `path`, of the key `name` after fab-kit's renames."""
    if len(path) == 2 and path[0] in ("providers", "clis") and name in PROVIDER_PROFILE_KEYS:
        return ("profiles", "default", name)
    return (node.find_renamed_key(path, name) or name,)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def _make_invalid_value(path: KeyPath, value: Any, remedy: str) -> InvalidValue:
    return InvalidValue(
        path, f"invalid {'.'.join(path)} {truncate_line(format_inline(value), 60)}: it {remedy}"
    )
