"""The JSON Schema of a project's config file, generated from the registry.

The schema accepts the documents that `validation` reads without a warning or an invalid value,
including its lenient forms: empty values, quoted numbers, `yes` and `no`, any letter case in a
choice, and one item in place of a list. There are two differences. JSON Schema does not distinguish
4.0 from 4, and a quoted number must be in plain decimal notation.
"""

from collections.abc import Iterable
from typing import Any

from fab.config.field import ConfigField, ValueKind
from fab.config.schema import ANY_NAME, SCHEMA_ROOT, KeyPath, SchemaNode
from fab.config.validation import BOOLEAN_WORDS, PROVIDER_PROFILE_KEYS

type JsonSchema = dict[str, Any]

_UNSET: JsonSchema = {"$ref": "#/$defs/unset"}
_SCALAR_TYPES = ["string", "number", "boolean"]


def build_json_schema() -> JsonSchema:
    """Return the schema, in JSON Schema draft 2020-12."""
    definitions: dict[str, JsonSchema] = {
        "unset": {"description": "An empty value leaves a key unset.", "enum": [None, "", [], {}]}
    }
    root = _build_object_schema(SCHEMA_ROOT, (), definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "fab configuration",
        "description": "The contents of fab/project/config.yaml.",
        **root,
        "type": ["object", "null"],
        "$defs": definitions,
    }


def _build_node_schema(
    node: SchemaNode, path: KeyPath, definitions: dict[str, JsonSchema]
) -> JsonSchema:
    field = node.field
    if node.children:
        alternatives = [_build_object_schema(node, path, definitions)]
    else:
        assert field
        alternatives = _list_value_schemas(field)
    schema: JsonSchema = {}
    if field:
        schema["description"] = f"{field.description} {field.details}".strip()
        if field.default is not None and field.kind is not ValueKind.MAP:
            schema["default"] = field.default
        if field.example is not None:
            schema["examples"] = [field.example]
    return schema | {"anyOf": [*alternatives, _UNSET]}


def _build_object_schema(
    node: SchemaNode, path: KeyPath, definitions: dict[str, JsonSchema]
) -> JsonSchema:
    """Return the schema of a mapping. A schema that several keys share goes in `definitions`."""
    children = node.children | {alias: node.children[name] for alias, name in node.aliases.items()}
    current_names = set(children)
    for child in node.children.values():
        old_name = child.field.renamed_from.rpartition(".")[2] if child.field else ""
        if node.find_renamed_key(path, old_name):
            children[old_name] = child
    if path == ("providers", ANY_NAME):
        profile = node.children["profiles"].children["default"]
        children |= {name: profile.children[name] for name in PROVIDER_PROFILE_KEYS}
    properties: dict[str, JsonSchema] = {}
    for child in dict.fromkeys(children.values()):
        names = [name for name, candidate in children.items() if candidate is child]
        schema = _build_node_schema(child, (*path, names[0]), definitions)
        if len(names) > 1:
            definition_name = ".".join(part for part in (*path, names[0]) if part != ANY_NAME)
            definitions[definition_name] = schema
            schema = {"$ref": f"#/$defs/{definition_name}"}
        for name in names:
            properties[name] = schema if name in current_names else schema | {"deprecated": True}
    additional_properties = properties.pop(ANY_NAME, False)
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": additional_properties,
    }


def _list_value_schemas(field: ConfigField) -> list[JsonSchema]:
    """Return one schema for each accepted form of `field`, the canonical form first."""
    match field.kind:
        case ValueKind.TEXT if field.choices:
            pattern = rf"^\s*{_build_word_pattern(field.choices)}\s*$"
            return [{"enum": list(field.choices)}, {"type": "string", "pattern": pattern}]
        case ValueKind.TEXT:
            return [{"type": _SCALAR_TYPES}]
        case ValueKind.BOOL:
            pattern = f"^{_build_word_pattern(BOOLEAN_WORDS)}$"
            return [{"type": "boolean"}, {"type": "string", "pattern": pattern}]
        case ValueKind.LIST:
            items = {"type": [*_SCALAR_TYPES, "null"]}
            return [{"type": "array", "items": items}, {"type": _SCALAR_TYPES}]
        case ValueKind.MAP:
            return [{"type": "object"}]
        case ValueKind.MAP_LIST:
            return [{"type": "array", "items": {"type": "object"}}]
        case ValueKind.INT | ValueKind.SECONDS:
            return _list_number_schemas(field)


def _list_number_schemas(field: ConfigField) -> list[JsonSchema]:
    is_integer = field.kind is ValueKind.INT
    number: JsonSchema = {"type": "integer" if is_integer else "number"}
    fraction = "" if is_integer else r"(\.[0-9]*)?"
    if field.valid_range is None:
        number["minimum"] = field.minimum
        digits = {0: r"\+?[0-9]+", 1: r"\+?0*[1-9][0-9]*"}[field.minimum]
    else:
        # A number outside `valid_range` is not an error: the default replaces it.
        digits = "[-+]?[0-9]+"
    return [number, {"type": "string", "pattern": f"^{digits}{fraction}$"}]


def _build_word_pattern(words: Iterable[str]) -> str:
    """Return a pattern for `words` in any letter case. JSON Schema patterns have no flags."""
    alternatives = (
        "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in word)
        for word in words
    )
    return f"({'|'.join(alternatives)})"
