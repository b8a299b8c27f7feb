"""Nested dictionaries, addressed by key paths. No function mutates its arguments."""

from collections.abc import Iterator, Sequence
from typing import Any

type NestedDict = dict[str, Any]


def get_nested(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None if there is none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def build_nested(path: Sequence[str], value: Any) -> Any:
    """Return nested dictionaries that contain only `value`, at `path`."""
    for name in reversed(path):
        value = {name: value}
    return value


def merge_nested(base: Any, override: Any) -> Any:
    """Merge dictionaries recursively. Any other `override` except None replaces `base`."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {
            name: merge_nested(base.get(name), value) for name, value in override.items()
        }
    return base if override is None else override


def remove_nested(tree: NestedDict, path: Sequence[str]) -> NestedDict:
    """Return `tree` without the key at `path` and the dictionaries that become empty."""
    name, *rest = path
    if rest and not isinstance(tree.get(name), dict):
        return tree
    if rest and ((subtree := remove_nested(tree[name], rest)) or not tree[name]):
        return tree | {name: subtree}
    return {key: value for key, value in tree.items() if key != name}


def iterate_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and value of each leaf that is not None. `path` prefixes every path."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from iterate_leaves(item, (*path, name))
    elif value is not None:
        yield path, value
