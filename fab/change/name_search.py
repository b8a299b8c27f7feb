"""Searching the entry names of a directory, with a cache that only a server's queries use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

_is_cache_enabled = ContextVar("is_name_cache_enabled", default=False)


@contextmanager
def enable_name_cache() -> Iterator[None]:
    """Within the block, list a directory again only if its fingerprint has changed."""
    token = _is_cache_enabled.set(True)
    try:
        yield
    finally:
        _is_cache_enabled.reset(token)


def search_names(directory: str, text: str) -> list[str]:
    """Return the sorted names in `directory` that contain `text`, ignoring case."""
    text = text.lower()
    if _is_cache_enabled.get():
        from fab.change.status_index import read_fingerprint

        fingerprint = read_fingerprint(directory)
        names = _list_names(directory, fingerprint) if fingerprint else ()
        # A miss is checked below, since FAT does not update the ctime of a directory.
        if matches := [name for name, lower_name in names if text in lower_name]:
            return matches
    return sorted([name for name in os.listdir(directory) if text in name.lower()])


@lru_cache(maxsize=8)
def _list_names(directory: str, _fingerprint: str) -> list[tuple[str, str]]:
    return [(name, name.lower()) for name in sorted(os.listdir(directory))]
