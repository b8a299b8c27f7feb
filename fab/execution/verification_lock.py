"""The lock that lets one verification run alone, among all the runs in a repository."""

import fcntl
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from fab.project import Project
from supervisor.storage import files
from supervisor.system.watcher import lock_file_async

_POLL_INTERVAL_S = 0.05


@asynccontextmanager
async def lock_verification(project: Project, *, is_alone: bool) -> AsyncIterator[None]:
    """Hold the lock beside other verifications or, if `is_alone`, without any."""
    directory = files.create_private_directory(project.run_dir)
    descriptor = os.open(directory / "verify.lock", os.O_RDWR | os.O_CREAT, files.PRIVATE_MODE)
    try:
        # An exclusive waiter keeps this second lock, so that later shared ones cannot starve it.
        async with lock_file_async(directory / "verify-entry.lock", math.inf):
            while not _try_lock(descriptor, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH):
                await anyio.sleep(_POLL_INTERVAL_S)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
