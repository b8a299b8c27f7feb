"""Detached worktrees that belong to no change, for work on any commit. All runs share them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from fab.project import Project
from fab.worktrees.location import hash_path
from fab.worktrees.managed import Worktree
from supervisor.storage import files


@contextmanager
def lock_scratch_worktree(checkout: Project) -> Iterator[Worktree]:
    """Yield a scratch worktree that nothing else uses. `Worktree.reset` creates or cleans it."""
    files.create_private_directory(checkout.run_dir)
    for index in count():
        if (descriptor := _try_lock(checkout, index)) is not None:
            try:
                yield _get_worktree(checkout, index)
            finally:
                os.close(descriptor)
            return


def remove_scratch_worktrees(checkout: Project) -> None:
    """Remove the scratch worktrees that no run is using. Blocks."""
    for path in checkout.run_dir.glob("scratch-*.lock"):
        index = int(path.stem.removeprefix("scratch-"))
        if (descriptor := _try_lock(checkout, index)) is not None:
            try:
                _get_worktree(checkout, index).remove()
                path.unlink()
            finally:
                os.close(descriptor)


def _try_lock(checkout: Project, index: int) -> int | None:
    return files.try_lock(checkout.run_dir / f"scratch-{index}.lock")


def _get_worktree(checkout: Project, index: int) -> Worktree:
    return Worktree(checkout, f"landing-{hash_path(checkout.root)}" + (f"-{index}" * bool(index)))
