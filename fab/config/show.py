"""The effective configuration as text, with the source of each value. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

from fab.config.cascade import Config, ConfigLayer
from fab.config.nested_dict import iterate_leaves
from fab.config.schema import SCHEMA_ROOT, KeyPath, resolve_key
from fab.config.validation import InvalidValue
from supervisor.errors import FabError
from supervisor.storage import yaml
from supervisor.storage.yaml.write import format_inline


def format_value(config: Config, key: str | None) -> str:
    """Format the effective value of `key`, or the whole configuration if it is None."""
    value = get_sorted_value(config, key)
    return yaml.dump_document(value) if isinstance(value, dict) else _format_leaf(value) + "\n"


def format_origins(config: Config, key: str | None) -> str:
    """List every tier that sets `key` or, if it is None, each effective value's source."""
    path = _resolve_path(config, key)
    rows = list(_list_layered_values(config, path) if path else _list_effective_values(config))
    rows = rows or [(f"{key} = null", "(no tier defines this key)")]
    width = max(len(setting) for setting, _ in rows)
    return "".join(f"{setting.ljust(width)}  # {origin}\n" for setting, origin in rows)


def get_sorted_value(config: Config, key: str | None) -> Any:
    """Return the effective value of `key`, or of all keys if it is None, with sorted mappings."""
    return _sort_keys(config.get_by_path(*_resolve_path(config, key)))


def serialize_origins(config: Config, key: str | None) -> list[dict[str, Any]]:
    """Return the rows of `format_origins` as JSON objects."""
    prefix = _resolve_path(config, key)
    return [
        {
            "key": ".".join(path),
            "value": None if isinstance(value, InvalidValue) else value,
            "origin": layer.tier,
            "origin_detail": layer.source,
            "status": "shadowed" if rank else "effective",
        }
        for section in ([prefix] if prefix else [(name,) for name in SCHEMA_ROOT.children])
        for path, _ in iterate_leaves(_sort_keys(config.get_by_path(*section)), section)
        for rank, layer in enumerate(config.find_defining_layers(path)[: None if prefix else 1])
        for value in [layer.get_by_path(path)]
    ]


def format_layer_label(layer: ConfigLayer) -> str:
    """Return the tier and source of `layer`, such as `env $FAB_RUN_JOBS`."""
    return f"{layer.tier} {layer.source}".strip()


def check_shadowing(config: Config, key: str, tier: str) -> str | None:
    """Return a warning if a tier above `tier` overrides `key`, or else None."""
    effective_layer = config.find_defining_layers(resolve_key(key)[0])[0]
    if effective_layer.tier == tier:
        return None
    label = format_layer_label(effective_layer)
    return f"{key} is shadowed by {label} — the written value is not in effect"


def _list_effective_values(config: Config) -> Iterator[tuple[str, str]]:
    for section in SCHEMA_ROOT.children:
        for path, value in iterate_leaves(_sort_keys(config.get_by_path(section)), (section,)):
            layer = config.find_defining_layers(path)[0]
            yield f"{'.'.join(path)} = {_format_leaf(value)}", layer.source or layer.tier


def _list_layered_values(config: Config, prefix: KeyPath) -> Iterator[tuple[str, str]]:
    for path, _ in iterate_leaves(_sort_keys(config.get_by_path(*prefix)), prefix):
        for rank, layer in enumerate(config.find_defining_layers(path)):
            precedence = "shadowed" if rank else "effective"
            yield (
                f"{'.'.join(path)} = {_format_leaf(layer.get_by_path(path))}",
                f"{format_layer_label(layer)}  ({precedence})",
            )


def _resolve_path(config: Config, key: str | None) -> KeyPath:
    path = () if key is None else resolve_key(key)[0]
    if _is_user_defined_entry(path) and not config.find_defining_layers(path[:2]):
        raise FabError(f'unknown config key "{key}": {".".join(path[:2])} is not configured')
    return path


def _is_user_defined_entry(path: Sequence[str]) -> bool:
    return len(path) > 1 and path[1] not in SCHEMA_ROOT.children[path[0]].children


def _sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sort_keys(value[name]) for name in sorted(value)}
    return list(map(_sort_keys, value)) if isinstance(value, list) else value


def _format_leaf(value: Any) -> str:
    if isinstance(value, InvalidValue):
        return "(invalid)"
    return value if isinstance(value, str) and value.isprintable() else format_inline(value)
