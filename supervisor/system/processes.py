"""Process identity, liveness and membership of a worker's process tree.

A pid can be reused, so `ProcessIdentity` adds the start time and the boot id, neither of which
depends on the system clock. A zombie counts as exited.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

if sys.platform == "linux":
    from supervisor.system import proc_linux as system
else:
    from supervisor.system import proc_psutil as system

WORKER_TOKEN_VARIABLE = "FAB_ATTEMPT"
WRAPPER_TOKEN_VARIABLE = "FAB_WRAPPER"

_MAX_KNOWN_TOKENS = 20_000
# The attempt's token that a process was seen to have, by its pid and start time.
_known_tokens: dict[tuple[int, int], str] = {}

is_open_for_writing = system.is_open_for_writing
get_boot_id = system.get_boot_id
read_command_line = system.read_command_line


@dataclass(frozen=True)
class ProcessIdentity:
    """A process identifier that stays unique across pid reuse and reboots."""

    pid: int
    start: int
    boot_id: str


@dataclass(frozen=True)
class ProcessInfo:
    """A live process. `token` is the attempt token in its environment, if any."""

    pid: int
    start: int
    parent_pid: int
    session_id: int
    cpu_s: float
    token: str = ""
    is_wrapper: bool = False

    @property
    def identity(self) -> ProcessIdentity:
        """The identity of this process."""
        return ProcessIdentity(self.pid, self.start, get_boot_id())


def get_process_identity(pid: int) -> ProcessIdentity | None:
    """Return the identity of the process that currently has `pid`, or None."""
    process_stat = system.read_process_stat(pid)
    return ProcessIdentity(pid, process_stat[0], get_boot_id()) if process_stat else None


def is_alive(identity: ProcessIdentity) -> bool:
    """Return True if the process with `identity` is still running."""
    return get_process_identity(identity.pid) == identity


def get_own_identity() -> ProcessIdentity:
    """Return the identity of the current process."""
    identity = get_process_identity(os.getpid())
    assert identity
    return identity


class ProcessTable:
    """A snapshot of all live processes. It takes milliseconds, so keep it off hot paths."""

    def __init__(self, token_scan_since: int = 0) -> None:
        """Read the table, and the tokens of processes started at or after `token_scan_since`."""
        self.by_pid: dict[int, ProcessInfo] = {}
        self.by_token: dict[str, list[ProcessInfo]] = defaultdict(list)
        self._by_parent: dict[int, list[ProcessInfo]] = defaultdict(list)
        self._by_session: dict[int, list[ProcessInfo]] = defaultdict(list)
        for pid in system.list_pids():
            if process_stat := system.read_process_stat(pid):
                worker_token = wrapper_token = ""
                if process_stat[0] >= token_scan_since:
                    worker_token, wrapper_token = system.read_environment_variables(
                        pid, (WORKER_TOKEN_VARIABLE, WRAPPER_TOKEN_VARIABLE)
                    )
                process = ProcessInfo(
                    pid,
                    *process_stat,
                    worker_token or wrapper_token,
                    bool(wrapper_token and not worker_token),
                )
                self.by_pid[pid] = process
                self._by_parent[process.parent_pid].append(process)
                self._by_session[process.session_id].append(process)
                if process.token:
                    self.by_token[process.token].append(process)

    def find_descendants(self, roots: Iterable[ProcessInfo]) -> list[ProcessInfo]:
        """Return `roots`, followed by all their descendants."""
        descendants = {process.pid: process for process in roots}
        queue = list(descendants)
        for pid in queue:
            for child in self._by_parent[pid]:
                if child.pid not in descendants:
                    descendants[child.pid] = child
                    queue.append(child.pid)
        return list(descendants.values())

    def find_worker_processes(
        self, known: Iterable[ProcessIdentity], token: str
    ) -> list[ProcessInfo]:
        """Return the `known` processes and those with `token`, plus their sessions and descendants.

        A session is included only through a process that certainly belongs to the worker, so a
        reused pid adds no unrelated process. The oldest process is first.
        """
        confirmed = {
            process.pid: process
            for identity in known
            if (process := self.by_pid.get(identity.pid)) and process.identity == identity
        }
        confirmed |= {process.pid: process for process in self.by_token.get(token, ())}
        sessions = {
            process.session_id
            for process in confirmed.values()
            if process.session_id in confirmed or self._has_leader_exited(process.session_id)
        }
        members = (member for session in sessions for member in self._by_session[session])
        return self.find_descendants(
            [
                *sorted(confirmed.values(), key=lambda process: (process.start, process.pid)),
                *members,
            ]
        )

    def _has_leader_exited(self, session_id: int) -> bool:
        return session_id > 0 and session_id not in self.by_pid


def may_have_worker_processes(root: ProcessIdentity, token: str) -> bool:
    """Return False if only wrappers and exiting processes have `token` or the session of `root`.

    This is much cheaper than a `ProcessTable`. It skips processes older than `root`, and those
    that are known to belong to another attempt.
    """
    if len(_known_tokens) > _MAX_KNOWN_TOKENS:
        _known_tokens.clear()
    for pid, start in system.list_processes_started_since(root.start):
        if _known_tokens.get((pid, start), token) != token:
            continue
        worker_token, wrapper_token = system.read_environment_variables(
            pid, (WORKER_TOKEN_VARIABLE, WRAPPER_TOKEN_VARIABLE)
        )
        with suppress(OSError):
            is_member = (token and token == worker_token) or os.getsid(pid) == root.pid
            if is_member and (worker_token or not wrapper_token) and not system.is_exiting(pid):
                return True
        if worker_token or wrapper_token:
            _known_tokens[pid, start] = worker_token or wrapper_token
    return False


def find_processes_in_directory(directory: os.PathLike[str]) -> list[int]:
    """Return the pids of other processes whose working directory is in or under `directory`."""
    prefix = os.path.realpath(directory) + "/"
    pids = (pid for pid in system.list_pids() if pid != os.getpid())
    return [pid for pid in pids if (system.read_cwd(pid) + "/").startswith(prefix)]


def read_environment_variable(pid: int, name: str) -> str:
    """Return the value of `name` in the initial environment of `pid`, or "" if it is unset."""
    return system.read_environment_variables(pid, [name])[0]
