"""Creation of an agent pane that has no dispatch record."""

import os
from collections.abc import Sequence
from pathlib import Path

from fab.agents.roles import resolve_profile
from fab.config.cascade import load_config
from fab.project import find_project
from readiness.errors import PaneMissingError
from readiness.pane import Pane
from readiness.pane_creation import open_pane
from readiness.runner import run_blocking
from readiness.tmux import Tmux
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.system.environment import build_worker_environment

MIN_ROWS_TO_SPLIT = 20


def open_agent_pane(tmux: Tmux, provider: str, role: str, cwd: Path) -> Pane:
    """Open the interactive agent of `provider` and `role` in `cwd`.

    Splits the caller's pane if it is on this server and has `MIN_ROWS_TO_SPLIT` rows, and otherwise
    opens a window.
    """
    profile = resolve_profile(load_config(find_project()), role, provider=provider)
    command = profile.build_command(headless=False)
    if not cwd.is_dir():
        raise FabError(f"{cwd} is not a directory; give --cwd one that exists")

    def open_with_placement(placement: Sequence[str]) -> Pane:
        return run_blocking(
            open_pane(
                tmux,
                command,
                cwd=str(cwd.absolute()),
                environment=build_worker_environment(),
                placement=placement,
                keep_screen="failed",
            )
        )

    if caller := _find_caller_pane(tmux):
        with files.lock_file(Path(f"{caller.socket}.placement")):
            (row_count,), _ = run_blocking(caller.read_fields(["pane_height"]))
            if int(row_count) >= MIN_ROWS_TO_SPLIT:
                return open_with_placement(("split-window", "-d", "-t", caller.id))
    return open_with_placement(("new-window", "-d"))


def _find_caller_pane(tmux: Tmux) -> Pane | None:
    try:
        return (
            None
            if tmux.name
            else run_blocking(Pane.find_by_id(tmux, os.environ.get("TMUX_PANE", "")))
        )
    except PaneMissingError:
        return None
