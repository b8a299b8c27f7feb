"""The environment for workers and for the commands that verify their work."""

import os
import shutil
import sysconfig
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from supervisor.system.processes import WORKER_TOKEN_VARIABLE, WRAPPER_TOKEN_VARIABLE

# Variables that identify the agent, worker or pane that called fab. An agent CLI that inherits its
# own refuses to start, or connects to its parent's session.
_CALLER_VARIABLES = frozenset(
    {
        "CLAUDECODE",
        "CLAUDE_CODE_CHILD_SESSION",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_EXECPATH",
        "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_SSE_PORT",
        "CODEX_CI",
        "CODEX_SANDBOX",
        "CODEX_SANDBOX_NETWORK_DISABLED",
        "CODEX_SESSION_ID",
        "CODEX_THREAD_ID",
        "GEMINI_CLI",
        "GEMINI_SESSION_ID",
        "OPENCODE",
        "TMUX_PANE",
        "GIT_DIR",
        "GIT_INDEX_FILE",
        "GIT_WORK_TREE",
        WORKER_TOKEN_VARIABLE,
        WRAPPER_TOKEN_VARIABLE,
    }
)
_CALLER_PREFIXES = ("FAB_WORKER_", "CLAUDE_CODE_MESSAGING_")


def build_worker_environment(extra: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Return `os.environ` without `_CALLER_VARIABLES`, plus `extra`, with `fab` on PATH.

    A value of None in `extra` unsets that variable.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in _CALLER_VARIABLES and not name.startswith(_CALLER_PREFIXES)
    }
    merged = {**inherited, **(extra or {})}
    environment = {name: value for name, value in merged.items() if value is not None}
    search_path = environment.get("PATH", os.defpath)
    if not shutil.which("fab", path=search_path):
        environment["PATH"] = f"{search_path}{os.pathsep}{_create_launcher_directory()}"
    return environment


def _create_launcher_directory() -> Path:
    """Return a directory that holds only a symlink to this installation's `fab`.

    The scripts directory itself may be the checkout's `.venv/bin`, with its `python` and `pytest`.
    """
    scripts_directory = Path(sysconfig.get_path("scripts"))
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_directory / "fab" / "bin" / f"{zlib.crc32(bytes(scripts_directory)):08x}"
    directory.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (directory / "fab").symlink_to(scripts_directory / "fab")
    return directory
