"""The directory that holds a worktree's control state, where its worker's git cannot reach it.

For the worktree `PARENT/NAME` it is `PARENT/.fab-state/NAME`. It is found from the path alone, so
deleting the worktree's `.git` file or its ignored files changes nothing.
"""

import os
from pathlib import Path

STATE_DIRECTORY = ".fab-state"
# A relative link to the project's directory in the worktree, which may be below the top level.
PROJECT_LINK = "project"


def get_state_directory(worktree: Path) -> Path:
    """Return the state directory of the worktree whose top level is `worktree`."""
    return worktree.parent / STATE_DIRECTORY / worktree.name


def find_state_directory(root: Path) -> Path | None:
    """Return the state directory of the project at `root`, or None if it is in no worktree."""
    parent, name = os.path.split(expected := os.fspath(root))
    while name:
        directory = f"{parent}/{STATE_DIRECTORY}/{name}"
        if read_link(directory, PROJECT_LINK) == expected:
            return Path(directory)
        parent, name = os.path.split(parent)
    return None


def read_link(directory: str | Path, name: str) -> str | None:
    """Return the absolute target of the link `name` in `directory`, or None if there is none."""
    try:
        return os.path.normpath(os.path.join(directory, os.readlink(f"{directory}/{name}")))
    except OSError:
        return None
