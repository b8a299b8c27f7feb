"""Launch of interactive agents, including the operator, in tmux windows."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fab.agents.command import append_arguments, format_skill_prompt
from fab.agents.providers import get_executable, get_provider
from fab.agents.roles import resolve_profile
from fab.agents.session import build_workers_override, exec_shell_command
from fab.config.cascade import load_config, warn_once
from fab.operator.state import get_state_path, lock_state
from fab.panes.listing import get_tmux_server, require_tmux
from fab.project import Project, find_project
from readiness import runkit
from readiness.errors import PaneError
from readiness.pane_creation import open_pane
from readiness.runner import run_blocking
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.system.environment import build_worker_environment

OPERATOR_WINDOW = "operator"


@dataclass(frozen=True)
class AgentSession:
    """The interactive agent of a role. `workers` is the provider that it dispatches stages to."""

    provider: str
    command: str
    workers: str | None

    def open_window(self, window: str, cwd: Path, skill: str, args: str = "") -> None:
        """Open a window named `window` in `cwd`, in which the agent runs `skill` with `args`."""
        command = append_arguments(self.command, [format_skill_prompt(self.provider, skill, args)])
        environment = build_worker_environment(build_workers_override(self.workers))
        tmux = get_tmux_server(None)
        run_blocking(open_pane(tmux, command, cwd=str(cwd), environment=environment, name=window))


def resolve_agent_session(project: Project | None, role: str, workers: str | None) -> AgentSession:
    """Resolve the interactive agent of `role`.

    Raises FabError if its executable is not on PATH, because its window would close before the user
    could read the error.
    """
    config = load_config(project)
    profile = resolve_profile(config, role)
    if not profile.provider.interactive_command:
        warn_once(f'provider "{profile.provider.name}" has no interactive_command; using claude')
        profile = replace(profile, provider=get_provider(config, "claude"))
    name, command = profile.provider.name, profile.build_command(headless=False)
    program = get_executable(command)
    if program and "/" not in program and not shutil.which(program):
        raise FabError(f"{program} is not on PATH; install it, or choose another agent.session")
    return AgentSession(name, command, workers)


def launch_operator(workers: str | None) -> bool:
    """Open the server's operator window and return True, or switch to an existing one."""
    tmux = get_tmux_server(None)
    with suppress(PaneError):
        program = runkit.find_program()
        probe = program and run_blocking(tmux.run_program([program, "operator", "--help"]))
        if probe and probe.exit_code == 0 and "--workers" in probe.stdout + probe.stderr:
            workers_args = () if workers is None else ("--workers", workers)
            exec_shell_command(append_arguments(f"exec {program} operator", workers_args), None)
    require_tmux()
    # Imported here because `fab batch` uses this module and does not need libtmux.
    from readiness.sessions import select_window_by_name

    with lock_state(get_state_path(), "launch"):
        if select_window_by_name(OPERATOR_WINDOW):
            return False
        root = Git(Path.cwd()).try_run("rev-parse", "--show-toplevel") or Path.cwd()
        resolve_agent_session(find_project(), "operator", workers).open_window(
            OPERATOR_WINDOW, Path(root), "fab-operator"
        )
    return True
