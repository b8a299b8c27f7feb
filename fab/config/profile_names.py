"""Matching the names of providers and roles in configuration values, in any letter case."""

from collections.abc import Collection
from typing import Any

from fab.config.nested_dict import NestedDict, build_nested, iterate_leaves, merge_nested

_SECTIONS = ("agent", "agent_presets", "providers", "run")
_NAME_KEYS = ("session", "workers", "provider", "fallback", "escalate", "advisor", "reviewers")


def normalize_profile_names(values: NestedDict, names: Collection[str]) -> NestedDict:
    """Return `values` with each reference to one of `names` spelled as it is in `names`."""
    spellings = {name.lower(): name for name in names} | {name: name for name in names}

    def normalize_name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(normalize_name, value))
        if isinstance(value, str):
            return spellings.get(value) or spellings.get(value.lower(), value)
        return value

    for section in _SECTIONS:
        for path, value in iterate_leaves(values.get(section), (section,)):
            if path[-1] in _NAME_KEYS and (normalized := normalize_name(value)) != value:
                values = merge_nested(values, build_nested(path, normalized))
    return values
