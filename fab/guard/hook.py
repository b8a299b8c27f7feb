"""Handling of one tool call of an agent CLI."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from fab.guard import approvals
from fab.guard.command import ShellCommand
from fab.guard.protected_paths import ProtectedPaths
from fab.guard.rules import check_destructive_command, is_user_only_command
from fab.guard.shell import MAX_CHARS, extract_commands
from fab.guard.syntax import MAX_PIPES, TooComplexError
from fab.guard.writes import list_written_paths
from fab.project import Project

_NO_WORKAROUND = "Do not try to get the same effect in another way."


@dataclass(frozen=True)
class ToolCall:
    """A shell `command`, or a write to `path`. A subagent is a native worker."""

    cwd: str
    command: str = ""
    path: str = ""
    is_from_subagent: bool = False


@dataclass(frozen=True)
class Violation:
    """The reason that a call is blocked, and whether the user can approve it."""

    reason: str
    is_approvable: bool


def find_violation(call: ToolCall, project: Project | None) -> Violation | None:
    """Return the rule violation in `call`, or None. Nothing is logged."""
    commands: list[ShellCommand] = []
    try:
        if call.command:
            commands = extract_commands(call.command, call.cwd, os.environ)
    except TooComplexError:
        size = f"over {MAX_CHARS >> 20} MiB or {MAX_PIPES} `|`s"
        reason = f"it is {size}, or nested too deeply to check; split it up"
        return Violation(reason, is_approvable=False)
    if any(map(is_user_only_command, commands)):
        return Violation(
            "only the user may approve, deny or uninstall the guard", is_approvable=False
        )
    paths = [path for command in commands for path in list_written_paths(command)]
    paths += [os.path.join(call.cwd, call.path)] if call.path else []
    if project and (write_problem := _check_written_paths(paths, project, call.is_from_subagent)):
        return Violation(write_problem, is_approvable=False)
    protected_paths = ProtectedPaths(project)
    reasons = dict.fromkeys(
        filter(None, (check_destructive_command(command, protected_paths) for command in commands))
    )
    return Violation("; ".join(reasons), is_approvable=True) if reasons else None


def handle_tool_call(call: ToolCall, project: Project | None) -> str | None:
    """Check `call` and log the decision. Return the message for the agent if it is blocked."""
    violation = find_violation(call, project)
    if violation is None:
        return None
    if project is None or not violation.is_approvable:
        if project:
            description = call.command[:1000] or f"(edit) {call.path}"
            approvals.record_refusal(project, description, violation.reason, call.cwd)
        return f"fab guard refused this: {violation.reason}. {_NO_WORKAROUND}"
    request = approvals.submit_request(project, call.command, violation.reason, call.cwd)
    if request.decision is approvals.GuardDecision.USED:
        return None
    instruction = f"to run `fab guard approve {request.id}`"
    if approvals.is_worker():
        instruction = f"end with `status: paused` and a `question` that asks the user {instruction}"
    else:
        instruction = f"ask the user {instruction} in a terminal of their own"
    return (
        f"fab guard held this command, and none of it ran: {violation.reason}. {_NO_WORKAROUND} "
        f"If the work needs it, {instruction}. Once they have, run exactly the same command from "
        f"the same directory, within {approvals.APPROVAL_TTL_S // 60} minutes."
    )


def _check_written_paths(
    paths: Sequence[str], project: Project, is_from_subagent: bool
) -> str | None:
    real_paths = [Path(os.path.realpath(path)) for path in dict.fromkeys(paths)]
    if any(path.parts[-2:] == (project.run_dir.name, "guard.jsonl") for path in real_paths):
        return "only the guard writes its log"
    if is_from_subagent or approvals.is_worker():
        return None
    names = [name for path in real_paths if (name := _get_relative_path(project, path))]
    # A broken config stops the writes that depend on it, but never the edit that would fix it.
    if all(name.startswith("fab/project/") for name in names):
        return None
    from fab.config.cascade import read_config

    config = read_config(project)
    if not config.get("guard.protect_source"):
        return None
    for source in map(os.path.normpath, config.get("source_paths") or ()):
        for name in names:
            if _is_source_path(name, source):
                return (
                    f"{name} is source, which guard.protect_source keeps for workers to write; "
                    "dispatch the work to one"
                )
    return None


def _get_relative_path(project: Project, path: Path) -> str | None:
    """Return `path` relative to the checkout or worktree that contains it, or None."""
    checkout = Project(project.checkout.root.resolve())
    roots = (tree.root for tree in (*checkout.list_worktrees().values(), checkout))
    return next((str(path.relative_to(root)) for root in roots if path.is_relative_to(root)), None)


def _is_source_path(name: str, source: str) -> bool:
    if source == ".":
        return not name.startswith(("fab/", ".fab-"))
    return name == source or fnmatchcase(name, source) or fnmatchcase(name, f"{source}/*")
