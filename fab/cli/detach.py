"""The `--detach` option."""

import json
from collections.abc import Sequence

from fab.detached_process import start_detached
from fab.project import Project


def run_detached(project: Project, args: Sequence[str], as_json: bool = False) -> None:
    """Run `fab` with `args` in a new session, and print its pid and log path."""
    pid, log_path = start_detached(project, args)
    if as_json:
        print(json.dumps({"event": "detached", "pid": pid, "log": str(log_path)}))
    else:
        print(f"running in the background (pid {pid}); its output goes to {log_path}")
        print(f"watch it with `fab top`, or stop it with `kill {pid}`")
