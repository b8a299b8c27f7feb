"""Construction of the policy for a worker, or for a set-up, verification or hook command."""

import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fab.config.cascade import Config, read_config
from fab.guard.approvals import get_log_path, get_request_directory
from fab.guard.settings import get_settings_path
from fab.project import Project, get_common_git_dir, get_git_dir
from fab.sandbox import known_paths
from fab.sandbox.known_paths import ToolDirectory
from fab.sandbox.settings import read_memory_limit, select_backend
from supervisor.dispatch_paths import Dispatch
from supervisor.sandbox.policy import Access, Backend, GitLayout, SandboxPolicy
from supervisor.storage import files

type Rules = dict[Path, Access]


def build_local_policy(
    dispatch: Dispatch, config: Config, agent_command: str = ""
) -> SandboxPolicy:
    """Return the policy of `dispatch`. Only an `agent_command` may write agents' state. Blocks.

    Directories that must exist to be mounted are created.
    """
    backend, memory_limit = select_backend(config).backend, read_memory_limit(config)
    if backend is Backend.NONE:
        return SandboxPolicy(backend, memory_limit_bytes=memory_limit)
    project, home = Project(dispatch.root), Path.home()
    allowed = [
        project.checkout.root / os.path.expandvars(os.path.expanduser(path))
        for path in config.get("run.sandbox_paths") or ()
    ]
    # A server that starts after the worker writes its token there.
    for path in (*allowed, home / known_paths.SECRETS_DIRECTORY):
        _create_directory(path)
    rules = _build_cache_rules(home)
    if agent_command:
        rules |= _build_agent_rules(home, agent_command, backend)
    credential_rules, variables = _build_credential_rules(home, os.environ, allowed, agent_command)
    tree_rules, git = _build_tree_rules(project, backend)
    rules |= credential_rules | tree_rules | dict.fromkeys(allowed, Access.WRITE)
    if backend is Backend.BUBBLEWRAP or project != project.checkout:
        rules |= _build_run_state_rules(project, dispatch.change)
    return SandboxPolicy(backend, rules, dict.fromkeys(variables), git, memory_limit)


def build_command_policy(dispatch: Dispatch) -> SandboxPolicy | None:
    """Return the policy of a set-up, verification or hook command. Blocks.

    In the checkout, a command is confined only once a confined worker of its change has run.
    """
    project = Project(dispatch.root)
    if project == project.checkout and not any(dispatch.dir.glob("*.sandbox")):
        return None
    return build_local_policy(dispatch, read_config(project.checkout))


def build_host_policy(config: Config, agent_command: str) -> SandboxPolicy:
    """Return the policy of a worker on a host, with paths relative to its home directory."""
    mode, home = config.get("run.sandbox"), Path()
    paths = (path for path in config.get("run.sandbox_paths") or () if path[:1] in ("~", "/"))
    allowed = [Path(path.removeprefix("~/")) for path in paths]
    rules = dict.fromkeys(map(Path, known_paths.AGENT_STATE_FILES), Access.WRITE)
    for tool in (*known_paths.CACHE_DIRECTORIES, *known_paths.AGENT_DIRECTORIES):
        rules |= _build_tool_rules(Path(tool.path), tool)
    enabled = {name: value for name, value in os.environ.items() if "_USE_" in name}
    rules |= _build_credential_rules(home, enabled, allowed, agent_command)[0]
    return SandboxPolicy(
        Backend.NONE if mode == "none" else Backend.BUBBLEWRAP,
        rules | dict.fromkeys(allowed, Access.WRITE),
        memory_limit_bytes=read_memory_limit(config),
        is_required=mode == "required",
    )


def _build_tree_rules(project: Project, backend: Backend) -> tuple[Rules, GitLayout | None]:
    """Landlock cannot protect an entry of a directory in which files are created."""
    checkout = project.checkout
    has_mounts = backend is Backend.BUBBLEWRAP
    if project == checkout:
        git_dir, shared = get_git_dir(project.top_level), get_common_git_dir(project.top_level)
        # An enclosing repository may be the home directory's.
        top_level = project.root if project.top_level == Path.home() else project.top_level
        rules = dict.fromkeys((top_level, git_dir, shared), Access.WRITE)
        protected = (shared / "hooks", shared / "config", get_settings_path(project))
        return rules | dict.fromkeys(protected if has_mounts else (), Access.READ), None
    top_level = Path(*project.root.parts[: len(project.root.parts) - checkout.prefix.count("/")])
    shared = checkout.common_git_dir.resolve()
    rules = dict.fromkeys((checkout.top_level, shared, top_level.parent), Access.READ)
    rules[top_level] = Access.WRITE
    if has_mounts:
        rules[top_level / ".git"] = Access.READ
    git_dir = shared / "worktrees" / top_level.name
    return rules, GitLayout(git_dir, shared) if git_dir.is_dir() else None


def _build_run_state_rules(project: Project, change_id: str) -> Rules:
    run_directory = files.create_private_directory(project.run_dir)
    log_path, requests = get_log_path(project), get_request_directory(project, change_id)
    files.create_private_directory(log_path.parent)
    # Under Landlock, a log that is created later would not be readable.
    if not log_path.exists():
        log_path.touch(files.PRIVATE_MODE)
    rules = dict.fromkeys((run_directory / "bus", requests), Access.WRITE)
    for path in rules:
        path.mkdir(0o700, parents=True, exist_ok=True)
    return rules | {run_directory: Access.READ}


def _build_cache_rules(home: Path) -> Rules:
    rules: Rules = {}
    minute = int(time.monotonic() / 60)
    for tool in known_paths.CACHE_DIRECTORIES:
        directory = files.join_path(home, os.environ.get(tool.variable) or tool.path)
        if directory.exists() or (
            _is_installed(tool.program, minute) and _create_directory(directory)
        ):
            rules |= _build_tool_rules(directory, tool)
    for value in map(os.environ.get, known_paths.CACHE_VARIABLES):
        if value and os.path.isabs(value) and _create_directory(Path(value)):
            rules[Path(value)] = Access.WRITE
    return rules


@lru_cache(maxsize=64)
def _is_installed(program: str, _minute: int) -> bool:
    """`_minute` expires the cached result, since a watching run outlives installations."""
    return shutil.which(program) is not None


def _build_agent_rules(home: Path, command: str, backend: Backend) -> Rules:
    rules = {home / name: Access.WRITE for name in known_paths.AGENT_STATE_FILES}
    for tool in known_paths.AGENT_DIRECTORIES:
        directory = files.join_path(home, os.environ.get(tool.variable) or tool.path)
        is_used = re.search(rf"(?<![\w.-]){tool.program}(?![\w/.-])", command) is not None
        if not (directory.exists() or (is_used and _create_directory(directory))):
            continue
        if is_used and backend is Backend.LANDLOCK:
            rules[directory] = Access.WRITE
            continue
        rules |= _build_tool_rules(directory, tool)
        for name, content in tool.defaults.items() if backend is Backend.BUBBLEWRAP else ():
            with suppress(OSError), open(directory / name, "x") as file:
                file.write(content)
    return rules


def _build_tool_rules(directory: Path, tool: ToolDirectory) -> Rules:
    protected = (
        files.join_path(directory, name) for name in (*tool.protected.split(), *tool.defaults)
    )
    return {directory: Access.WRITE} | dict.fromkeys(protected, Access.READ)


def _build_credential_rules(
    home: Path, environ: Mapping[str, str], allowed: list[Path], agent_command: str
) -> tuple[Rules, list[str]]:
    """Return the rules that hide credentials, and the variables to unset."""
    rules: Rules = {}
    variables: list[str] = []
    for credentials in known_paths.CREDENTIALS:
        paths = []
        for name in credentials.paths.split():
            variable, _, suffix = name[1:].partition("/")
            if not name.startswith("$"):
                paths.append(files.join_path(home, name))
            elif value := environ.get(variable):
                paths.append(home / value / suffix)
        is_needed = agent_command and any(map(environ.get, credentials.enabled_by.split()))
        if not (is_needed or set(paths).intersection(allowed)):
            rules |= dict.fromkeys(paths, Access.HIDDEN)
            variables += credentials.variables.split()
    return rules, variables


def _create_directory(path: Path) -> bool:
    """Create `path` unless it exists. Return False if that fails."""
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path.exists()
