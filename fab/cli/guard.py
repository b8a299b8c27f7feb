"""`fab guard`."""

import os
import sys
from dataclasses import asdict
from itertools import islice
from textwrap import indent
from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_table, print_warning
from fab.cli.params import JsonFlag, ReasonOption
from fab.guard import approvals, settings, user_hooks
from fab.guard.approvals import ApprovalRequest
from fab.project import Project, find_project, require_project
from supervisor.errors import FabError
from supervisor.text import truncate_line

group = CommandGroup(
    "Block agents' destructive commands until a user approves them. "
    "This prevents accidents; it is not a sandbox.\n\n"
    "Example:\n  fab guard install\n  fab guard approve"
)

_ID_HELP = "The request's id, from `fab guard status`."


@group.command("install")
def install_guard() -> None:
    """Add the hook for this repository and its worktrees.

    It covers Claude Code, and Codex and Gemini CLI if they are on PATH.

    Example:
      fab guard install
    """
    project = require_project()
    changes = {settings.get_settings_path(project): settings.install_hook(project)}
    for path, is_changed in (changes | user_hooks.install_user_hooks(project)).items():
        print(f"{'Installed' if is_changed else 'Already installed'} in {path}")
    if problem := _find_problem(project):
        raise FabError(f"the guard does not work yet: {problem}")


@group.command("uninstall")
def uninstall_guard() -> None:
    """Remove the hook, keeping its log.

    Example:
      fab guard uninstall
    """
    project = require_project()
    action = "Removed from" if settings.uninstall_hook(project) else "Not installed in"
    print(f"{action} {settings.get_settings_path(project)}")
    for path in user_hooks.uninstall_user_hooks(project):
        print(f"Removed from {path}")


@group.command("status")
def print_status(as_json: JsonFlag = False) -> None:
    """Print whether the guard is installed, and list the open requests.

    Example:
      fab guard status --json
    """
    project = require_project()
    is_installed, requests = settings.is_installed(project), approvals.list_open_requests(project)
    problem = _find_problem(project) if is_installed else None
    if as_json:
        print_json(
            {"installed": is_installed, "fault": problem, "requests": [*map(asdict, requests)]}
        )
        return
    print("The guard is installed." if is_installed else "Not installed; run `fab guard install`.")
    if problem:
        print_warning(f"the guard does not work: {problem}")
    _print_entries(requests, "No request is open.")


@group.command("approve")
def approve_requests(
    request_id: Annotated[
        str | None, typer.Argument(metavar="ID", help=f"{_ID_HELP} Default: all pending.")
    ] = None,
    reason: ReasonOption = "",
) -> None:
    """Show a blocked command and allow it to run once, within five minutes.

    On a terminal, this asks for confirmation of each request. Otherwise it needs the id, unless
    only one request is pending. A worker cannot approve.

    Example:
      fab guard approve
      fab guard approve 3f9a01c2
    """
    project = require_project()
    approvals.require_user(project, "approve")
    requests = (
        [approvals.find_request(project, request_id)]
        if request_id
        else approvals.list_pending_requests(project)
    )
    if not requests:
        raise FabError("no command is waiting for approval")
    is_interactive = sys.stdin.isatty()
    if len(requests) > 1 and not is_interactive:
        _print_entries(requests, "")
        raise FabError(f"{len(requests)} requests are waiting; name one: fab guard approve ID")
    for request in requests:
        requester = (
            f"the {request.stage} worker of {request.change}" if request.change else "an agent"
        )
        heading = f"Request {request.id}, from {requester} in {request.cwd}"
        print(truncate_line(heading, 1000))
        print(f"\n{indent(request.escaped_command, '    ')}\n")
        print(truncate_line(f"Held because {request.reason}.", 1000))
        if not is_interactive or typer.confirm("Let it run once?"):
            approvals.approve_request(project, request.id, reason)
            print(
                f"Approved: it may run once in the next {approvals.APPROVAL_TTL_S // 60} minutes."
            )


@group.command("deny")
def deny_request(request_id: Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]) -> None:
    """Deny a pending request, or revoke its approval.

    Example:
      fab guard deny 3f9a01c2
    """
    request = approvals.deny_request(require_project(), request_id)
    print(f"Denied: {truncate_line(request.escaped_command)}")


@group.command("log")
def print_log(
    tail: Annotated[int, typer.Option(min=0, help="Show this many; 0 shows all.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the latest decisions, oldest first.

    Example:
      fab guard log --tail 10
    """
    entries = list(islice(approvals.read_decision_log(require_project()), tail or None))[::-1]
    if as_json:
        print_json([*map(asdict, entries)])
    else:
        _print_entries(entries, "Nothing has been decided yet.")


@group.command("check")
def check_command(
    command: Annotated[str, typer.Argument(help="A shell command, in quotes.")],
) -> None:
    """Print the guard's decision for a command, without running or logging it.

    Exits 1 if it would be held or refused.

    Example:
      fab guard check 'git push --force'
    """
    from fab.guard.hook import ToolCall, find_violation

    violation = find_violation(ToolCall(os.getcwd(), command), find_project())
    if violation is None:
        print("allowed")
        return
    decision = "held" if violation.is_approvable else "refused"
    print(truncate_line(f"{decision}: {violation.reason}", 1000))
    raise typer.Exit(1)


def _find_problem(project: Project) -> str | None:
    return settings.find_hook_problem(project) or user_hooks.find_user_hook_problem(project)


def _print_entries(entries: list[ApprovalRequest], empty_message: str) -> None:
    rows = [
        (
            entry.id,
            entry.ts,
            entry.decision,
            entry.change or "-",
            truncate_line(entry.escaped_command, 80),
        )
        for entry in entries
    ]
    if rows:
        print_table(("ID", "WHEN", "DECISION", "CHANGE", "COMMAND"), rows)
    else:
        print(empty_message)
