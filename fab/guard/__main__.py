"""The hook's entry point. It runs before every command and edit, so it does not import typer.

It reads one event on stdin. Exit code 2 blocks the call, and stderr gives the agent the reason.
The arguments, if any, are the only checkouts that it guards.
"""

import json
import os
import re
import sys
from pathlib import Path

from fab.guard.approvals import get_main_checkout
from fab.guard.hook import ToolCall, handle_tool_call
from fab.project import find_project
from supervisor.errors import FabError

_PATCHED_PATH = r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): *([^\0\n]+)"


def _read_tool_calls() -> tuple[str, list[ToolCall]]:
    """Return the session's directory, and the calls in the event on stdin."""
    try:
        event = json.load(sys.stdin.buffer)
    except ValueError, RecursionError:
        event = None
    match event:
        case {"cwd": str(cwd), "tool_name": "apply_patch", "tool_input": {"command": str(patch)}}:
            paths = re.findall(_PATCHED_PATH, patch, re.M)
            return cwd, [
                ToolCall(cwd, "", path.strip(), bool(event.get("agent_id"))) for path in paths
            ]
        case {"cwd": str(cwd), "tool_input": dict(tool_input)}:
            path = tool_input.get("file_path") or tool_input.get("notebook_path") or ""
            command, path, directory = (
                str(text or "").replace("\0", "")
                for text in (tool_input.get("command"), path, tool_input.get("dir_path"))
            )
            call_directory = os.path.join(cwd, directory) if directory else cwd
            return cwd, [ToolCall(call_directory, command, path, bool(event.get("agent_id")))]
    raise FabError("stdin does not contain a PreToolUse event or a BeforeTool event")


def _run_hook() -> int:
    try:
        cwd, calls = _read_tool_calls()
        # The session's own project comes first, since the agent may have left it with `cd`.
        session_directory = Path(os.environ.get("CLAUDE_PROJECT_DIR") or cwd)
        project = find_project(session_directory) or find_project(Path(cwd))
        if (roots := sys.argv[1:]) and not (
            project and os.path.realpath(get_main_checkout(project).root) in roots
        ):
            return 0
        message = next(filter(None, (handle_tool_call(call, project) for call in calls)), None)
    except (FabError, OSError) as error:
        message = f"fab guard stopped this call because it could not check it: {error}"
    if message:
        print(message, file=sys.stderr, flush=True)
    return 2 if message else 0


os._exit(_run_hook())
