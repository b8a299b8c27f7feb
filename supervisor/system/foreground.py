"""A shell command that shares the caller's terminal and standard streams."""

import subprocess
from pathlib import Path


def run_shell_command(command: str, cwd: Path, timeout_s: float) -> int | None:
    """Return the exit code of `command`, or None if it was terminated after `timeout_s`.

    A `timeout_s` of 0 disables the timeout. Blocks.
    """
    child = subprocess.Popen(["sh", "-c", command], cwd=cwd)
    try:
        return child.wait(timeout_s or None)
    except subprocess.TimeoutExpired:
        import anyio

        from supervisor.system.processes import get_process_identity
        from supervisor.system.termination import terminate_process_tree

        identity = get_process_identity(child.pid)
        anyio.run(terminate_process_tree, [identity] if identity else [])
        child.wait()
        return None
