"""The findings of `fab setup check` and `fab doctor` about starting the workers' agent CLIs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from fab.agents.adapters.registry import find_adapter
from fab.agents.providers import get_executable
from fab.agents.roles import resolve_profile
from fab.agents.startup_check import TEST_PROMPT, check_startup
from fab.config.builtin import ROLES, SESSION_ROLES
from fab.config.cascade import Config, read_config
from fab.project import Project
from fab.workspace.findings import CheckFinding, Severity
from supervisor.errors import FabError
from supervisor.recovery import FailureCause

_ROOT_ERROR = "cannot be used with root"
_ROOT_REMEDY = "Run fab as another user, or set IS_SANDBOX=1 if this is a disposable container."


def check_worker_startup(project: Project | None, config: Config) -> Iterator[CheckFinding]:
    """Send one short prompt through each installed worker provider that has an adapter."""
    for name, command in _list_worker_commands(config).items():
        problem = check_startup(command, TEST_PROMPT, project.root if project else None)
        if problem is None:
            yield CheckFinding(Severity.OK, f"{name} starts and answers")
        elif problem.cause is FailureCause.AUTHENTICATION:
            remedy = f"Start `{get_executable(command)}` here, and log in or trust the directory."
            remedy = _ROOT_REMEDY if _ROOT_ERROR in problem.message else remedy
            yield CheckFinding(Severity.FAILURE, f"{name} — {problem.message}", remedy)
        else:
            remedy = f"The command is: {command}"
            yield CheckFinding(Severity.WARNING, f"{name} — {problem.message}", remedy)


def check_root_user(project: Project | None) -> Iterator[CheckFinding]:
    """Report each worker provider that refuses to run as root. No request is sent."""
    if os.geteuid():
        return
    # `fab setup check` reports an invalid configuration.
    with suppress(FabError):
        for name, command in _list_worker_commands(read_config(project)).items():
            problem = check_startup(command, "", None)
            if problem and _ROOT_ERROR in problem.message:
                yield CheckFinding(Severity.FAILURE, f"{name} — {problem.message}", _ROOT_REMEDY)


def _list_worker_commands(config: Config) -> dict[str, str]:
    commands: dict[str, str] = {}
    for profile in (resolve_profile(config, role) for role in ROLES if role not in SESSION_ROLES):
        command = profile.provider.headless_command and profile.build_command(headless=True)
        if find_adapter(command) and shutil.which(get_executable(command) or ""):
            commands.setdefault(profile.provider.name, command)
    return commands
