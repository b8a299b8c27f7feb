"""The list that the arguments of `fab config set` stand for."""

import re
from collections.abc import Sequence
from typing import Any

from fab.config.field import ConfigField, ValueKind
from supervisor.errors import BadFileError, FabError
from supervisor.storage import yaml
from supervisor.storage.yaml.read import compose_nodes

# A flow or block sequence, but not a shell test such as `[ -f x ]`.
_YAML_LIST = re.compile(r"\s*(\[(?!\[? +[-!] ?\w? )|- )")


def parse_list_arguments(key: str, field: ConfigField, arguments: Sequence[str]) -> list[Any]:
    """Return `arguments` verbatim, or the items of a single argument that is a YAML list."""
    is_yaml = len(arguments) == 1 and _YAML_LIST.match(arguments[0])
    items = _parse_yaml_list(key, field, arguments[0]) if is_yaml else list(arguments)
    if not items or not all(str(item).strip() for item in items):
        raise FabError(
            f'refusing to set "{key}" to an empty list or item, which never takes effect; '
            f"run `fab config unset {key}` instead"
        )
    return items


def _parse_yaml_list(key: str, field: ConfigField, text: str) -> list[Any]:
    remedy = "give one argument for each item, or quote the items, as in '[\"a: b\", c]'"
    try:
        value = yaml.load_document(text, "")
    except BadFileError:
        value = None
    if not isinstance(value, list) or text[(node := compose_nodes(text)).end_mark.index :].strip():
        raise FabError(f'value for "{key}" is not a YAML list; {remedy}')
    if field.kind is ValueKind.MAP_LIST:
        return value
    if any(isinstance(item, list | dict) for item in value):
        raise FabError(f'an item for "{key}" is not text; {remedy}')
    return [item.value for item in node.value]
