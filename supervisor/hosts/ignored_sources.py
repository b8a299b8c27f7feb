"""The record of the source files that a change's remote workers created, and that git ignores.

These are uploaded for its later workers. No other ignored file leaves this machine.
"""

import json
from collections.abc import Collection
from contextlib import suppress

from supervisor.dispatch_paths import Dispatch
from supervisor.storage import files

_FILE_NAME = "ignored-sources.json"


def read_ignored_sources(dispatch: Dispatch) -> list[str]:
    """Return the recorded paths of the change of `dispatch`, relative to the top level."""
    with suppress(FileNotFoundError, ValueError):
        return list(json.loads((dispatch.dir / _FILE_NAME).read_bytes()))
    return []


def record_ignored_sources(dispatch: Dispatch, paths: Collection[str]) -> None:
    """Add `paths` to the record of the change of `dispatch`."""
    if paths:
        text = json.dumps(sorted({*read_ignored_sources(dispatch), *paths})) + "\n"
        files.write_atomic(dispatch.dir / _FILE_NAME, text, files.PRIVATE_MODE, sync=False)
