"""Start fab subprocesses that outlive this process, its terminal and its login session."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from fab.project import Project
from supervisor.storage import files
from supervisor.system.environment import build_worker_environment
from supervisor.system.systemd_scope import get_scope_prefix

# Retained so that long-lived callers (`fab top`, API programs) reap them and leave no zombies.
_children: list[subprocess.Popen[bytes]] = []


def start_detached(
    project: Project, args: Sequence[str], cwd: Path | None = None
) -> tuple[int, Path]:
    """Run `fab` with `args` in the background. Return its pid and the path of its log."""
    log_path = files.create_private_directory(project.run_dir) / time.strftime(
        f"run-%Y%m%d-%H%M%S-{os.getpid()}.log"
    )
    log_path.touch(files.PRIVATE_MODE)
    with open(log_path, "ab") as output:
        return spawn_module("fab", args, cwd, output), log_path


def spawn_module(
    module: str,
    args: Sequence[str],
    cwd: Path | None,
    output: IO[bytes] | int = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
) -> int:
    """Run `python -m module` with `args` in a new session, and return its pid.

    `output` receives stdout and stderr. The child inherits the descriptors in `pass_fds`.
    """
    # The child needs TMUX_PANE to split worker panes from the caller's pane.
    pane_environment = {name: os.environ[name] for name in ("TMUX_PANE",) if name in os.environ}
    child = subprocess.Popen(
        [*get_scope_prefix(), sys.executable, "-I", "-m", module, *args],
        cwd=cwd,
        env=build_worker_environment(pane_environment),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=pass_fds,
        start_new_session=True,
    )
    _children[:] = [*(process for process in _children if process.poll() is None), child]
    return child.pid
