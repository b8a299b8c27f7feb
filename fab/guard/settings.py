"""The hook's entry in Claude Code's settings. The rest of that file is preserved."""

import shlex
import sys
from pathlib import Path

from fab.guard.approvals import get_main_checkout, require_user
from fab.guard.hook_file import PYTHON_ARGUMENTS, HookFile
from fab.project import Project
from supervisor.errors import BadFileError
from supervisor.git import Git
from supervisor.storage import files

_LOCAL_SETTINGS = ".claude/settings.local.json"
_TOOL_MATCHER = "Bash|Monitor|Write|Edit|MultiEdit|NotebookEdit"
# Claude Code blocks a call only on exit code 2, so a hook that cannot start must also exit 2.
_COMMAND_SUFFIX = f"{PYTHON_ARGUMENTS}|| exit 2"


def get_settings_path(project: Project) -> Path:
    """Return the settings file that Claude Code reads in every worktree of the repository."""
    return get_main_checkout(project).root / _LOCAL_SETTINGS


def install_hook(project: Project) -> bool:
    """Add the hook, or update it to use this Python. Return True if the settings changed."""
    path = get_settings_path(project)
    if not _open_hook_file(path).set_command(shlex.quote(sys.executable) + _COMMAND_SUFFIX):
        return False
    _exclude_from_git(Git(path.parent.parent))
    return True


def uninstall_hook(project: Project) -> bool:
    """Remove the hook and the containers that become empty. Return True if it was installed."""
    require_user(project, "uninstall")
    return _open_hook_file(get_settings_path(project)).set_command(None)


def is_installed(project: Project) -> bool:
    """Return True if the settings contain the hook."""
    return bool(_open_hook_file(get_settings_path(project)).list_commands())


def find_hook_problem(project: Project) -> str | None:
    """Return the reason that the installed hook cannot work, or None."""
    local_path = get_settings_path(project)
    for command in _open_hook_file(local_path).list_commands():
        try:
            python = shlex.split(command)[0]
        except ValueError:
            return (
                f"its command in {local_path} has an unclosed quote; run `fab guard install` again"
            )
        if not Path(python).exists():
            return f"{python} is gone, so every call is stopped; run `fab guard install` again"
    for path in (
        local_path,
        local_path.with_name("settings.json"),
        Path.home() / ".claude/settings.json",
    ):
        try:
            is_disabled = _open_hook_file(path).load_settings().get("disableAllHooks")
        except BadFileError:
            continue
        if is_disabled is not None:
            return (
                f"{path} sets disableAllHooks, so it never runs; remove that"
                if is_disabled
                else None
            )
    return None


def _open_hook_file(path: Path) -> HookFile:
    return HookFile(path, "PreToolUse", _TOOL_MATCHER)


def _exclude_from_git(git: Git) -> None:
    """Exclude the settings: they name a local path, and would block every call elsewhere."""
    exclude = git.try_run("rev-parse", "--git-path", "info/exclude")
    if exclude and git.try_run("check-ignore", "--no-index", _LOCAL_SETTINGS) is None:
        (git.cwd / exclude).parent.mkdir(exist_ok=True)
        files.append_lines(git.cwd / exclude, f"**/{_LOCAL_SETTINGS}\n")
