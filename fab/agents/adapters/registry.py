"""Selection of the adapter for a command. This module does no I/O."""

import re

from fab.agents.adapters.claude import ClaudeAdapter
from fab.agents.adapters.codex import CodexAdapter
from fab.agents.adapters.gemini import GeminiAdapter
from fab.agents.adapters.protocol import AgentAdapter, Capability
from fab.agents.command import append_arguments
from fab.agents.shell import CommandTemplate

ADAPTERS: tuple[AgentAdapter, ...] = (ClaudeAdapter(), CodexAdapter(), GeminiAdapter())


def find_adapter(command: str) -> AgentAdapter | None:
    """Return the adapter for the headless `command`, or None if it must run unchanged."""
    match = _match_command(command)
    return match[0] if match else None


def build_stream_command(command: str, conversation_id: str = "") -> str:
    """Return the headless `command`, extended to print events and to resume `conversation_id`."""
    if not (match := _match_command(command)):
        return command
    adapter, arguments = match
    if conversation_id:
        arguments += adapter.get_resume_arguments(conversation_id, headless=True)
    return append_arguments(command, arguments)


def has_cost_reporting(command: str) -> bool:
    """Return True if the log of `build_stream_command(command)` will contain a cost."""
    if adapter := find_adapter(command):
        return Capability.COST in adapter.capabilities
    pattern = r"""\bclaude\b.*--output-format[=\s'"]+(?:stream-)?json"""
    return re.search(pattern, command, re.S) is not None


def _match_command(command: str) -> tuple[AgentAdapter, list[str]] | None:
    """Only a single command without redirection or comment can take further arguments."""
    commands = CommandTemplate(command).commands
    if len(commands) != 1 or re.search(r"[<>]|\s#|\s--(?:\s|$)|[;&)]\s*$", command):
        return None
    words = commands[0]
    while words and re.fullmatch(r"exec|env|[A-Za-z_]\w*=.*", words[0]):
        words = words[1:]
    for adapter in ADAPTERS:
        if words and words[0].rpartition("/")[2] == adapter.program:
            arguments = adapter.get_stream_arguments(words[1:])
            return None if arguments is None else (adapter, arguments)
    return None
