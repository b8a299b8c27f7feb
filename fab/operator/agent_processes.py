"""Detection of the agent among a pane's processes. All panes share one process table."""

import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from fab.panes.agent_state import AGENT_PROGRAMS
from fab.project import Project, find_project
from readiness.terminal import SHELLS
from supervisor.errors import FabError
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity, ProcessInfo, ProcessTable


def list_watched_processes(pane_pids: Collection[int | None]) -> list[ProcessIdentity]:
    """List the processes whose exit can change a tick: each pane's, and its shells' children."""
    table = ProcessTable() if pane_pids else None
    identities = {}
    for pid in pane_pids:
        shell_pids: set[int] = set()
        for process in _list_process_tree(table, pid):
            if process.pid == pid or process.parent_pid in shell_pids:
                identities[process.pid] = process.identity
                if _read_program_names(process.pid)[0] in SHELLS:
                    shell_pids.add(process.pid)
    return list(identities.values())


class AgentProcessFinder:
    """A finder of agent processes, which caches each one until it exits."""

    def __init__(self) -> None:
        self._agents_by_pane_pid: dict[int | None, ProcessIdentity] = {}
        self._table: ProcessTable | None = None

    @contextmanager
    def scan_processes(self, pane_pids: Iterable[int | None]) -> Iterator[None]:
        """Read the process table in a thread during the block, unless `pane_pids` are cached."""
        self._agents_by_pane_pid = {
            pid: identity
            for pid, identity in self._agents_by_pane_pid.items()
            if processes.is_alive(identity)
        }
        if all(pid in self._agents_by_pane_pid for pid in pane_pids):
            yield
            return
        reader = threading.Thread(target=self._read_process_table)
        reader.start()
        yield
        reader.join()

    def has_live_agent(self, pane_pid: int | None, repo: Path | None) -> bool:
        """Return True if an agent program of `repo` runs under `pane_pid`.

        Call this after the `scan_processes` block has exited.
        """
        if pane_pid not in self._agents_by_pane_pid:
            names, tree = _list_agent_programs(repo), _list_process_tree(self._table, pane_pid)
            agent = next(
                (
                    process
                    for process in tree
                    if names.intersection(_read_program_names(process.pid))
                ),
                None,
            )
            if agent := agent or next(
                (process for process in tree if _read_process_name(process.pid) in names), None
            ):
                self._agents_by_pane_pid[pane_pid] = agent.identity
        return pane_pid in self._agents_by_pane_pid

    def _read_process_table(self) -> None:
        self._table = ProcessTable()


def _list_process_tree(table: ProcessTable | None, pid: int | None) -> list[ProcessInfo]:
    return table.find_descendants([table.by_pid[pid]]) if table and pid in table.by_pid else []


def _read_program_names(pid: int) -> list[str]:
    """Return the base names of the first two arguments of `pid`: an interpreter may come first."""
    words = processes.read_command_line(pid).split(maxsplit=2)[:2] or [""]
    return [os.path.basename(word).removeprefix("-") for word in words]


def _read_process_name(pid: int) -> str:
    import psutil

    try:
        return psutil.Process(pid).name()
    except psutil.Error:
        return ""


@cache
def _list_agent_programs(repo: Path | None) -> frozenset[str]:
    """Return the provider executables configured for `repo` or for the current project."""
    from fab.agents.providers import get_executable, list_providers
    from fab.config.cascade import read_config

    names = set(AGENT_PROGRAMS)
    for project in {Project(repo) if repo else None, find_project()}:
        with suppress(FabError):
            for provider in list_providers(read_config(project)):
                names.add(os.path.basename(get_executable(provider.interactive_command) or ""))
    return frozenset(names - SHELLS - {""})
