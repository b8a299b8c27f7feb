"""Caches of values that are derived from one git object, so an entry is never stale."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from fab.dependency_map.file_listing import FileListing
from fab.dependency_map.file_types import FileType, get_file_type
from fab.project import Project
from supervisor.storage import files

# Increment this when the output of `parse_file`, or of any other cached function, changes.
_FORMAT_VERSION = 1
_MAX_UNUSED_ENTRIES = 2000


def create_cache_directory(project: Project) -> Path:
    """Create and return the directory of the caches, which all worktrees share."""
    directory = files.create_private_directory(project.run_dir) / "map"
    directory.mkdir(exist_ok=True)
    return directory


class ObjectCache:
    """A JSON file of `entries`. If it is corrupt or cannot be written, values are recomputed."""

    def __init__(self, project: Project, name: str) -> None:
        self._project, self._file_name = project, f"{name}-{_FORMAT_VERSION}.json"
        self.entries: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError):
            self.entries |= json.loads((project.run_dir / "map" / self._file_name).read_bytes())

    def save_entries(self, used_keys: Collection[str]) -> None:
        """Write the entries of `used_keys`, and the newest others, which other branches use."""
        unused_keys = [key for key in self.entries if key not in used_keys]
        keys = (*unused_keys[-_MAX_UNUSED_ENTRIES:], *used_keys)
        text = json.dumps({key: self.entries[key] for key in keys}, separators=(",", ":"))
        with suppress(OSError):
            path = create_cache_directory(self._project) / self._file_name
            files.write_atomic(path, text, sync=False)


class ParseCache:
    """The results of `parse_file` for the files of `listing`."""

    def __init__(self, project: Project, listing: FileListing) -> None:
        self._cache, self._listing = ObjectCache(project, "imports"), listing
        self._keys = {
            path: f"{blob_id} {file_type}"
            for path, blob_id in listing.blob_ids.items()
            if blob_id and (file_type := get_file_type(path))
        }
        self.missing_keys = list(set(self._keys.values()) - self._cache.entries.keys())

    def parse_files(self) -> dict[str, Any]:
        """Return the result for each path, and parse only the blobs that are not cached."""
        entries = self._cache.entries
        if self.missing_keys:
            from fab.dependency_map.parsers import parse_file

            contents = self._listing.read_blobs([key.split()[0] for key in self.missing_keys])
            for key, content in zip(self.missing_keys, contents, strict=True):
                entries[key] = parse_file(FileType(key.split()[1]), content)
            self._cache.save_entries(set(self._keys.values()))
        return {path: entries[key] for path, key in self._keys.items()}
