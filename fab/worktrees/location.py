"""The directory in which new worktrees are made. Existing ones are found through git."""

import hashlib
import os
from pathlib import Path

from fab.config.cascade import read_config
from fab.project import Project
from supervisor.errors import FabError


def get_worktree_root(checkout: Project) -> Path:
    """Return `run.worktree_root`, else `../REPOSITORY.worktrees`, else a user state directory.

    Tools that search a directory tree must find one copy of each file, and Node must not resolve
    packages through the checkout's `node_modules`, so the directory is outside the checkout.
    """
    common = checkout.common_git_dir
    # A submodule's git directory is inside its superproject, and so is the submodule's parent.
    repository = common.parent if common.name == ".git" else checkout.top_level
    if configured := read_config(checkout).get("run.worktree_root"):
        root = (checkout.root / os.path.expanduser(str(configured))).resolve()
        if root.is_relative_to(checkout.top_level):
            raise FabError(
                f"run.worktree_root: {root} is inside the checkout, where verification could use "
                "the checkout's files; name a directory outside it"
            )
        return root
    sibling = repository.with_name(f"{repository.name}.worktrees").resolve()
    is_submodule = common.parent.name == "modules" or "/.git/modules/" in str(common)
    if not is_submodule and os.access(sibling if sibling.exists() else sibling.parent, os.W_OK):
        return sibling
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return (state / "fab/worktrees" / f"{repository.name}-{hash_path(repository)}").resolve()


def hash_path(path: Path) -> str:
    """Return a short identifier of `path`."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
