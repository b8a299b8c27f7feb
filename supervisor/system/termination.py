"""Termination of a worker's process tree: SIGTERM, a grace period, SIGKILL, then verification."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import anyio

from supervisor.errors import FabError
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity, ProcessInfo

GRACE_S = 4.0
SIGINT_GRACE_S = 3.0
_KILL_TIMEOUT_S = 15.0


async def terminate_process_tree(
    known: Iterable[ProcessIdentity],
    token: str = "",
    *,
    exclude: Callable[[ProcessInfo], bool] = lambda _: False,
    grace_s: float = GRACE_S,
    sigint_first: bool = False,
) -> bool:
    """Terminate the processes that `find_worker_processes` returns for `known` and `token`.

    Processes that match `exclude` are skipped. Returns True if any process was signalled. The
    oldest is signalled first, so a wrapper cannot record its worker's termination as a normal exit.
    With `sigint_first`, the others get SIGINT, and SIGTERM only after `SIGINT_GRACE_S`.
    """
    tracked = set(known)
    earliest_start = min((identity.start for identity in tracked), default=0)
    signalled: set[ProcessIdentity] = set()
    interrupted: set[ProcessIdentity] = set()
    started_at = time.monotonic() + (SIGINT_GRACE_S if sigint_first else 0)
    delay_s = 0.002
    while True:
        members = processes.ProcessTable(earliest_start).find_worker_processes(tracked, token)
        remaining = [p.identity for p in members if p.pid != os.getpid() and not exclude(p)]
        if not remaining:
            return bool(signalled or interrupted)
        elapsed_s = time.monotonic() - started_at
        if elapsed_s > grace_s + _KILL_TIMEOUT_S:
            pids = ", ".join(str(identity.pid) for identity in remaining)
            raise FabError(
                f"process {pids} did not exit after SIGKILL; "
                "check whether it is blocked on I/O or belongs to another user"
            )
        wrappers = {process.identity for process in members if process.is_wrapper}
        for identity in remaining:
            if elapsed_s < 0 and identity not in wrappers:
                if identity not in interrupted:
                    interrupted.add(identity)
                    _send_signals(identity, signal.SIGINT, signal.SIGCONT)
            elif elapsed_s >= grace_s:
                signalled.add(identity)
                _send_signals(identity, signal.SIGKILL)
            elif identity not in signalled:
                signalled.add(identity)
                _send_signals(identity, signal.SIGTERM, signal.SIGCONT)
        # Tracked, because they cannot be found again once their parent or session leader exits.
        tracked.update(remaining)
        await anyio.sleep(delay_s)
        delay_s = min(delay_s * 2, 0.1)


def _send_signals(identity: ProcessIdentity, *signals: signal.Signals) -> None:
    for signal_number in signals:
        if processes.is_alive(identity):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(identity.pid, signal_number)
