"""Termination of a pane and all its processes."""

import signal

from readiness.pane import Pane
from supervisor.system import processes
from supervisor.system.termination import terminate_process_tree


async def kill_pane(pane: Pane) -> None:
    """Close `pane` and terminate its process tree.

    The tree is read first, because processes that survive SIGHUP are reparented and cannot be found
    afterwards.
    """
    root = processes.get_process_identity(pane.pid)
    is_dead = await pane.is_dead()
    tree = processes.ProcessTable().find_worker_processes(
        [root] if root and not is_dead else [], ""
    )
    # This process may itself run in `pane`.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    await pane.close()
    await terminate_process_tree(process.identity for process in tree)
