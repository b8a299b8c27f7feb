"""A cache, outside the repository, of values that are derived from the files of one change each.

An entry holds while its files have the same inode, ctime and size. No program can set a ctime, so
only a second write within the timestamp granularity could go unnoticed. As in git's index, such
an entry is racy, and is not stored. Listings and reports use this cache; `fab run` never does.
"""

import json
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fab.project import Project
from supervisor.storage import files

# Fewer files are parsed in less time than it takes to start Python.
MIN_ENTRY_COUNT = 20
_SECOND_NS = 1_000_000_000
_GRANULARITY_NS = 50_000_000
# For file systems that store whole seconds. FAT stores even ones.
_COARSE_GRANULARITY_NS = 3 * _SECOND_NS
# Installing or checking out other code, which may derive other values, changes one of their ctimes.
_SOURCE_PATHS = ("change/status_index.py", "change", "audit", "view")

type IndexEntry = dict[str, Any]


def read_fingerprint(path: str) -> str | None:
    """Return a value that any later write to `path` changes, or None if its ctime is racy.

    Call this before reading the file. Raises OSError as `os.stat` does.
    """
    now_ns, stat = time.time_ns(), os.stat(path)
    ctime_ns = stat.st_ctime_ns
    granularity_ns = _GRANULARITY_NS if ctime_ns % _SECOND_NS else _COARSE_GRANULARITY_NS
    is_racy = ctime_ns > now_ns - granularity_ns
    return None if is_racy else f"{stat.st_ino} {ctime_ns} {stat.st_size}"


class StatusIndex:
    """The entries of one `kind` for `project`, for use by one command.

    An entry depends on a status file, and on the files `sibling_names` in its directory, which
    need not exist. A corrupt or unwritable index is ignored.
    """

    def __init__(self, project: Project, kind: str, sibling_names: Sequence[str] = ()) -> None:
        cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        # A collision is harmless, since an entry's key includes the file's whole path.
        self._path = Path(cache_home, f"fab/{kind}-{zlib.crc32(bytes(project.root)):08x}.json")
        package = Path(__file__).parents[1]
        self._version = " ".join(str(os.stat(package / n).st_ctime_ns) for n in _SOURCE_PATHS)
        self._sibling_names = sibling_names
        self._stored: dict[str, IndexEntry] = {}
        self._used: dict[str, IndexEntry] = {}
        self._entries_by_path: dict[str, IndexEntry] = {}
        self._saved_value_count = 0
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            checksum, _, data = self._path.read_bytes().partition(b"\n")
            if int(checksum) == zlib.crc32(data):
                self._stored = dict(json.loads(data)[self._version])

    def get_entry(self, status_path: str) -> IndexEntry:
        """Return the JSON values, by name, for `status_path`. The caller may add values.

        They must be derived from files that were read after the first call for `status_path`.
        """
        if (entry := self._entries_by_path.get(status_path)) is None:
            entry = {}
            if key := self._read_key(status_path):
                entry = self._used[key] = self._stored.get(key, entry)
                self._saved_value_count += len(entry)
            self._entries_by_path[status_path] = entry
        return entry

    def save_entries(self) -> None:
        """Replace the index with the entries that were used, if any of them has a new value."""
        value_count = sum(map(len, self._used.values()))
        if len(self._used) >= MIN_ENTRY_COUNT and value_count > self._saved_value_count:
            self._saved_value_count = value_count
            with suppress(OSError):
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                data = json.dumps({self._version: self._used}).encode()
                content = b"%d\n%b" % (zlib.crc32(data), data)
                files.write_atomic(self._path, content, files.PRIVATE_MODE, sync=False)

    def _read_key(self, status_path: str) -> str:
        """Return the fingerprints and path of an entry, or "" if a file is racy or unreadable."""
        directory, directory_fingerprint = status_path.rpartition("/")[0], None
        try:
            parts = [read_fingerprint(status_path)]
            for name in self._sibling_names:
                try:
                    parts.append(read_fingerprint(f"{directory}/{name}"))
                except FileNotFoundError:
                    # Creating the file changes this, even if the file is then deleted again.
                    directory_fingerprint = directory_fingerprint or read_fingerprint(directory)
                    parts.append(directory_fingerprint)
        except OSError:
            return ""
        return "" if None in parts else " ".join((*filter(None, parts), status_path))
