"""Filling the cache during a run. Parsing holds the GIL, so a large job gets its own process."""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from fab.dependency_map.cache import ParseCache, create_cache_directory
from fab.dependency_map.co_change import read_history
from fab.dependency_map.file_listing import FileListing, list_tree
from fab.detached_process import spawn_module
from fab.project import Project
from supervisor.git import Git
from supervisor.storage import files

_MAX_IN_PROCESS_FILES = 200
_TIMEOUT_S = 60.0


@cache
def start_warmup(checkout: Project) -> None:
    """Fill the cache for the HEAD of `checkout` in the background, once in each process."""

    def warm_cache() -> None:
        # The review fills whatever is missing, so a failure here needs no report.
        with suppress(Exception):
            listing = list_tree(Git(checkout.top_level), "HEAD")
            fill_cache(checkout, listing)
            read_history(checkout, listing.git, "HEAD")

    threading.Thread(target=warm_cache, name="map-warmup", daemon=True).start()


def fill_cache(project: Project, listing: FileListing) -> None:
    """Parse the uncached files of the tree `listing`. Raises FabError after `_TIMEOUT_S`."""
    parse_cache = ParseCache(project, listing)
    if len(parse_cache.missing_keys) <= _MAX_IN_PROCESS_FILES:
        parse_cache.parse_files()
        return
    lock_path = create_cache_directory(project) / "lock"
    if (lock_fd := files.try_lock(lock_path)) is not None:
        try:
            root = project.checkout.root
            spawn_module(__name__, [str(root), listing.tree], root, pass_fds=[lock_fd])
        finally:
            os.close(lock_fd)
    with files.lock_file(lock_path, _TIMEOUT_S):
        pass


if __name__ == "__main__":
    _checkout = Project(Path(sys.argv[1]))
    ParseCache(_checkout, list_tree(Git(_checkout.top_level), sys.argv[2])).parse_files()
