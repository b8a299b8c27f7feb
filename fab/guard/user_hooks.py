"""The hook in the user-level settings of Codex and Gemini CLI.

Neither reads the checkout's project-level hooks in a linked worktree. The hook's command therefore
lists the checkouts that it guards, and allows every call that is made elsewhere.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

from fab.guard.approvals import get_main_checkout
from fab.guard.codex_trust import is_hook_trusted
from fab.guard.hook_file import PYTHON_ARGUMENTS, HookFile
from fab.project import Project
from supervisor.errors import BadFileError

# A hook that cannot start blocks workers only, since it also runs in unrelated repositories.
_COMMAND_SUFFIX = ' || { [ $? != 2 ] && [ -z "$FAB_WORKER_CHANGE" ]; } || exit 2'


def get_hook_files() -> dict[str, HookFile]:
    """Return the hook file of each CLI, by the name of its program."""
    codex_home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    gemini_home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini"
    return {
        "codex": HookFile(codex_home / "hooks.json", "PreToolUse", "Bash|apply_patch"),
        "gemini": HookFile(
            gemini_home / "settings.json", "BeforeTool", "^(run_shell_command|write_file|replace)$"
        ),
    }


def install_user_hooks(project: Project) -> dict[Path, bool]:
    """Guard `project` in each CLI on PATH. Return whether each file changed, by its path."""
    root = _get_root(project)
    return {
        hook_file.path: _set_roots(program, hook_file, {*_read_roots(hook_file), root}, project)
        for program, hook_file in get_hook_files().items()
        if shutil.which(program)
    }


def uninstall_user_hooks(project: Project) -> list[Path]:
    """Stop guarding `project`, and return the files that changed."""
    root, paths = _get_root(project), []
    for program, hook_file in get_hook_files().items():
        if _mentions_guard(hook_file) and root in (roots := _read_roots(hook_file)):
            _set_roots(program, hook_file, roots - {root}, project)
            paths.append(hook_file.path)
    return paths


def find_user_hook_problem(project: Project) -> str | None:
    """Return the reason that a CLI on PATH would not run the hook for `project`, or None."""
    for program, hook_file in get_hook_files().items():
        if not shutil.which(program):
            continue
        if not _mentions_guard(hook_file) or _get_root(project) not in _read_roots(hook_file):
            return f"{hook_file.path} lacks the hook for {program}; run `fab guard install` again"
        command = hook_file.list_commands()[0]
        if not Path(python := shlex.split(command)[0]).exists():
            return f"{python} is gone; run `fab guard install` again"
        if program == "codex" and not is_hook_trusted(project.root, command):
            return "Codex skips the hook; start `codex`, and trust and enable it under /hooks"
        match hook_file.load_settings():
            case {"hooksConfig": {"enabled": False}}:
                return f"{hook_file.path} sets hooksConfig.enabled to false; remove that"
    return None


def _get_root(project: Project) -> str:
    return os.path.realpath(get_main_checkout(project).root)


def _mentions_guard(hook_file: HookFile) -> bool:
    return hook_file.path.is_file() and PYTHON_ARGUMENTS.encode() in hook_file.path.read_bytes()


def _read_roots(hook_file: HookFile) -> set[str]:
    try:
        return {
            root
            for command in hook_file.list_commands()
            for root in shlex.split(command.removesuffix(_COMMAND_SUFFIX))[4:]
            if os.path.isabs(root)
        }
    except ValueError:
        cause = "has an unclosed quote in the guard's command; delete that entry"
        raise BadFileError(hook_file.path, cause) from None


def _set_roots(program: str, hook_file: HookFile, roots: set[str], project: Project) -> bool:
    if not roots:
        return hook_file.set_command(None)
    python, arguments = shlex.quote(sys.executable), shlex.join(sorted(roots))
    command = f"{python}{PYTHON_ARGUMENTS}{arguments}{_COMMAND_SUFFIX}"
    is_changed = hook_file.set_command(command)
    if program == "codex":
        is_hook_trusted(project.root, command, should_grant=True)
    return is_changed
