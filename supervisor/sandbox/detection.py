"""Detection of the best back end that works on this machine."""

import shutil
import subprocess
import sys
from functools import cache
from typing import NamedTuple

from supervisor.sandbox.bubblewrap import BASE_ARGUMENTS
from supervisor.sandbox.policy import Backend

# Version 1 forbids every rename between directories, and version 2 allows every truncation.
_MIN_LANDLOCK_ABI = 3


class Detection(NamedTuple):
    """A back end. `reason` says why no better one is available."""

    backend: Backend
    reason: str = ""


@cache
def detect_backend() -> Detection:
    """Return bubblewrap if it can start a command, otherwise Landlock or none. Blocks."""
    if sys.platform != "linux":
        return Detection(Backend.NONE, "only Linux has a supported sandbox")
    if not (problem := _probe_bubblewrap()):
        return Detection(Backend.BUBBLEWRAP)
    import landlockpy

    if landlockpy.supported() and landlockpy.abi_version() >= _MIN_LANDLOCK_ABI:
        return Detection(Backend.LANDLOCK, problem)
    return Detection(Backend.NONE, f"{problem}, and the kernel lacks the Landlock of Linux 6.2")


def _probe_bubblewrap() -> str:
    """Return why bubblewrap cannot be used, or an empty string."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    command = ["bwrap", *BASE_ARGUMENTS, "/bin/sh", "-c", ":"]
    try:
        probe = subprocess.run(command, input="", capture_output=True, errors="replace", timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        return f"bubblewrap does not run ({error})"
    return f"bubblewrap does not work ({probe.stderr.strip()})" if probe.returncode else ""
