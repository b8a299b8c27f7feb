"""The settings `run.sandbox` and `run.memory_limit`, resolved for this machine."""

import re

from fab.config.cascade import Config
from supervisor.errors import FabError
from supervisor.sandbox.detection import Detection, detect_backend
from supervisor.sandbox.policy import Backend

_MIN_MEMORY_BYTES = 16 << 20


def select_backend(config: Config) -> Detection:
    """Return the back end in force. Raise FabError if one is required and none works. Blocks."""
    mode = config.get("run.sandbox")
    if mode == "none":
        return Detection(Backend.NONE, "run.sandbox is none")
    detection = detect_backend()
    if mode == "required" and detection.backend is Backend.NONE:
        raise FabError(
            f"run.sandbox is required, but {detection.reason}; install bubblewrap, or set "
            "run.sandbox to auto"
        )
    return detection


def check_sandbox(config: Config) -> str | None:
    """Validate the settings, and return a warning if no back end is available. Blocks."""
    read_memory_limit(config)
    backend, reason = select_backend(config)
    if backend is Backend.NONE and config.get("run.sandbox") != "none":
        return f"workers run with no sandbox: {reason}; set run.sandbox to none to accept that"
    return None


def read_memory_limit(config: Config) -> int:
    """Return `run.memory_limit` in bytes, or 0 if there is no limit."""
    if (text := str(config.get("run.memory_limit") or "0").strip()) == "0":
        return 0
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(?:i?B)?", text, re.I)
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper())) if match else 0
    if size < _MIN_MEMORY_BYTES:
        raise FabError(
            f'run.memory_limit is "{text}"; set a size of at least 16M with its unit, such as 4G'
        )
    return size
