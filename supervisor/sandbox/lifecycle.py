"""The preparation and the end of a dispatch's sandbox. Functions block."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from glob import glob
from pathlib import Path

from supervisor.dispatch_paths import Dispatch
from supervisor.sandbox.bubblewrap import Mounts, build_bubblewrap_command
from supervisor.sandbox.policy import SANDBOX_VARIABLE, Access, Backend, SandboxPolicy
from supervisor.sandbox.private_git import PrivateGit, detach_head, import_commits

_HOST_SCRIPT_PATH = Path(__file__).with_name("host.sh")
_LANDLOCK_DEVICES = "null zero full tty ptmx pts shm nvidia* dri kfd kvm"
# Programs read these to find the user's session, whose sockets are hidden.
_SESSION_VARIABLES = ("TMUX", "TMUX_PANE", "DBUS_SESSION_BUS_ADDRESS")


def prepare_sandbox(dispatch: Dispatch, policy: SandboxPolicy, command: str) -> str:
    """Create the private files of `dispatch`, and return a shell command that confines `command`.

    The previous attempt must have been terminated.
    """
    finish_sandbox(dispatch)
    if policy.backend is Backend.NONE:
        return _format_memory_limit(policy) + command
    directory = dispatch.sandbox_dir.resolve()
    directory.mkdir(exist_ok=True)
    dispatch.sandbox_result_path.parent.mkdir(exist_ok=True)
    rules = dict.fromkeys(_list_tmux_sockets(), Access.HIDDEN) | {**policy.rules}
    rules = {path.resolve(): access for path, access in rules.items() if path.exists()}
    rules[dispatch.sandbox_result_path.parent.resolve()] = Access.WRITE
    environment = dict.fromkeys(_SESSION_VARIABLES) | dict(policy.environment)
    if policy.backend is Backend.BUBBLEWRAP:
        inherited = (value for name, value in os.environ.items() if name not in environment)
        references = "\0".join([command, sys.prefix, sys.base_prefix, __file__, *inherited])
        launcher, temporary = _prepare_bubblewrap(directory, policy, rules, references), "/tmp"
    else:
        launcher, temporary = _prepare_landlock(directory, policy, rules)
    environment |= dict.fromkeys(("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR"), temporary)
    environment[SANDBOX_VARIABLE] = policy.backend
    if dispatch.dir != dispatch.tree_dir:
        environment["FAB_WORKER_RESULT"] = str(dispatch.sandbox_result_path)
    prefix = _format_memory_limit(policy) + _format_environment(environment)
    return f"{prefix}exec {shlex.join([*launcher, '/bin/sh', '-c', command])}"


def build_host_command(policy: SandboxPolicy, command: str) -> str:
    """Return a shell command that confines `command` on a host."""
    if policy.backend is Backend.NONE:
        return _format_memory_limit(policy) + command
    ordered = sorted(policy.rules.items(), key=lambda rule: len(rule[0].parts))
    arguments = [
        *("sh", "-c", _HOST_SCRIPT_PATH.read_text(), "sandbox", command),
        "required" if policy.is_required else "auto",
        *(f"{access}={path}" for path, access in ordered),
    ]
    return f"{_format_memory_limit(policy)}exec {shlex.join(arguments)}"


def refresh_sandbox(dispatch: Dispatch, policy: SandboxPolicy) -> None:
    """Show the repository's current refs to a pane worker that is given another prompt."""
    directory = dispatch.sandbox_dir.resolve()
    if policy.git and directory.is_dir():
        import_commits(directory)
        if policy.backend is Backend.LANDLOCK:
            detach_head(directory, policy.git)
        elif (private_git := PrivateGit(directory, policy.git)).common_dir.is_dir():
            private_git.update_copy()


def finish_sandbox(dispatch: Dispatch, *, is_running: bool = False) -> dict[str, str]:
    """Return the result of `import_commits`, and delete temporary files outside the dispatch.

    `is_running` keeps those files, for a pane worker that may be given another prompt.
    """
    link = dispatch.sandbox_dir / "landlock-tmp"
    if not is_running and link.is_symlink():
        shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()
    return import_commits(dispatch.sandbox_dir)


def _prepare_bubblewrap(
    directory: Path, policy: SandboxPolicy, rules: Mapping[Path, Access], references: str
) -> list[str]:
    replacements: Mounts = {}
    if policy.git:
        private_git = PrivateGit(directory, policy.git)
        private_git.create_copy()
        replacements = private_git.build_mounts()
    private_directories = {Path("/tmp").resolve(): directory / "tmp"}
    if runtime_directory := _find_runtime_directory():
        private_directories[runtime_directory] = directory / "runtime"
    for path in private_directories.values():
        path.mkdir(0o700, exist_ok=True)
    return build_bubblewrap_command(rules, replacements, private_directories, references)


def _prepare_landlock(
    directory: Path, policy: SandboxPolicy, rules: Mapping[Path, Access]
) -> tuple[list[str], str]:
    """Return the launcher and the temporary directory, whose path is short enough for a socket."""
    temporary = Path(tempfile.mkdtemp(prefix="fab-")).resolve()
    (directory / "landlock-tmp").symlink_to(temporary)
    devices = (Path(path) for name in _LANDLOCK_DEVICES.split() for path in glob(f"/dev/{name}"))
    writable = [temporary, Path("/proc"), *devices]
    hidden: list[Path] = []
    if policy.git:
        detach_head(directory, policy.git)
        shared = policy.git.common_dir
        writable += (policy.git.git_dir, shared / "objects", shared / "lfs")
    if runtime_directory := _find_runtime_directory():
        hidden += (runtime_directory / name for name in ("bus", "systemd", "keyring", "gnupg"))
    rules = dict.fromkeys(writable, Access.WRITE) | dict.fromkeys(hidden, Access.HIDDEN) | {**rules}
    arguments = [f"{access}={path}" for path, access in rules.items() if path.exists()]
    launcher = [sys.executable, "-I", str(Path(__file__).with_name("landlock.py"))]
    return [*launcher, *arguments, "--"], str(temporary)


def _list_tmux_sockets() -> list[Path]:
    """Return tmux's socket directories and the caller's socket. A later server is covered too."""
    parents = {Path("/tmp"), Path(os.environ.get("TMUX_TMPDIR") or "/tmp")}
    paths = [parent.resolve() / f"tmux-{os.getuid()}" for parent in parents if parent.is_dir()]
    for path in paths:
        if os.access(path.parent, os.W_OK):
            path.mkdir(0o700, exist_ok=True)
    socket = Path(os.environ.get("TMUX", "").rsplit(",", 2)[0]).resolve()
    return [*paths, socket] if socket.is_socket() and socket.parent not in paths else paths


def _find_runtime_directory() -> Path | None:
    """Return the directory with the sockets of the user's keyring and service manager."""
    path = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    return path.resolve() if path.is_dir() else None


def _format_memory_limit(policy: SandboxPolicy) -> str:
    """RLIMIT_DATA is used because runtimes reserve more address space than RLIMIT_AS allows."""
    return f"ulimit -d {policy.memory_limit_bytes >> 10}; " if policy.memory_limit_bytes else ""


def _format_environment(environment: Mapping[str, str | None]) -> str:
    unset = " ".join(name for name, value in environment.items() if value is None)
    exports = shlex.join(f"{name}={value}" for name, value in environment.items() if value)
    return f"unset {unset}; export {exports}; "
