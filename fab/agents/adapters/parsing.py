"""Helpers that the adapters share, for command words and event values."""

from collections.abc import Collection, Sequence
from typing import Any

from fab.config.nested_dict import get_nested

_SUBJECT_KEYS = ("command", "file_path", "path", "pattern", "query", "url", "description")


def get_option_value(words: Sequence[str], options: Collection[str]) -> str | None:
    """Return the text after the first of `options` in `words`, or None if there is none."""
    for index, word in enumerate(words):
        name, separator, value = word.partition("=")
        if name in options:
            return value if separator else "".join(words[index + 1 : index + 2])
    return None


def get_count(mapping: Any, key: str) -> int:
    """Return the integer at `key` of `mapping`, or 0."""
    value = get_nested(mapping, key)
    return value if type(value) is int else 0


def describe_tool_call(name: object, arguments: Any) -> str:
    """Return the tool's `name` and its main argument."""
    subject = next(filter(None, (get_nested(arguments, key) for key in _SUBJECT_KEYS)), None)
    return f"{name}: {subject}" if subject else str(name)
