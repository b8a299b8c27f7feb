"""Readable text for the event stream in a worker's log. This module does no I/O."""

import json

from fab.agents.adapters import protocol
from fab.agents.adapters.protocol import StreamEntry
from fab.agents.stream import MAX_LINE_BYTES, StreamReader, parse_stream_line
from fab.agents.usage import read_usage
from supervisor.text import strip_control_characters, truncate_line

_MAX_OUTPUT_LINES = 5


def format_log(text: str) -> str:
    """Return `text` with each event in readable form. Other lines are unchanged."""
    return LogFormatter().format_block(text.encode(errors="replace"), is_last=True).decode()


def format_progress(reader: StreamReader) -> str:
    """Return one line with the tokens, the context size and the tool call that `reader` has."""
    requests = reader.requests.values()
    parts = []
    if requests:
        input_tokens = sum(request.input_tokens for request in requests)
        output_tokens = sum(request.output_tokens for request in requests)
        parts.append(f"{input_tokens:,} tokens in, {output_tokens:,} out")
    if reader.context_tokens:
        parts.append(f"context {reader.context_tokens:,}")
    return " · ".join(filter(None, [*parts, truncate_line(reader.tool_call, 120)]))


def format_entry(entry: StreamEntry) -> str:
    """Return the lines that show `entry`, without a final newline. They may be empty."""
    match entry:
        case protocol.ConversationStarted(conversation_id):
            return f"conversation {conversation_id}"
        case protocol.AgentMessage(text):
            return text.strip()
        case protocol.ToolCall(description):
            return f"> {truncate_line(description, 300)}"
        case protocol.ToolResult(output):
            lines = output.rstrip().splitlines()
            shown = [truncate_line(line) for line in lines[-_MAX_OUTPUT_LINES:]]
            omitted = [f"… {len(lines) - len(shown)} lines"] if len(lines) > len(shown) else []
            return "\n".join(f"  {line}" for line in omitted + shown)
        case protocol.AgentError(message):
            return f"error: {message}"
        case protocol.TurnEnded(event):
            usage = read_usage(json.dumps(event))
            cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.2f}"
            tokens = f"{usage.input_tokens or 0:,} tokens in, {usage.output_tokens or 0:,} out"
            return f"usage: {tokens}{cost}"
    return ""


class LogFormatter:
    """Formats a log in blocks, holding back an event's line until it is complete."""

    def __init__(self) -> None:
        self._pending = b""

    def format_block(self, block: bytes, *, is_last: bool = False) -> bytes:
        """Return the readable form of `block`. `is_last` also returns an incomplete line."""
        block, self._pending = self._pending + block, b""
        if b"{" not in block:
            return block
        *lines, last_line = block.split(b"\n")
        formatted = b"".join(_format_line(line + b"\n") for line in lines)
        if not is_last and last_line.startswith(b"{") and len(last_line) < MAX_LINE_BYTES:
            self._pending = last_line
            return formatted
        return formatted + _format_line(last_line)


def _format_line(line: bytes) -> bytes:
    if (parsed := parse_stream_line(line)) is None:
        return line
    text = "".join(f"{each}\n" for each in map(format_entry, parsed[1]) if each)
    return strip_control_characters(text).encode(errors="replace")
