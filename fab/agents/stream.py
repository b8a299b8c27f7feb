"""The state of a conversation, read incrementally from the event stream in a worker's log."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fab.agents.adapters import protocol
from fab.agents.adapters.protocol import AgentAdapter, ModelRequest, StreamEntry
from fab.agents.adapters.registry import ADAPTERS
from fab.agents.transcript import TranscriptEvent

MAX_LINE_BYTES = 16 << 20
_RECENT_ENTRY_COUNT = 30


def parse_stream_line(line: str | bytes) -> tuple[AgentAdapter, list[StreamEntry]] | None:
    """Return the adapter that recognizes the log `line` and its entries, or None."""
    if line[:2] not in ('{"', b'{"'):
        return None
    try:
        event = json.loads(line)
    except ValueError, RecursionError:
        return None
    for adapter in ADAPTERS:
        if (entries := adapter.parse_event(event)) is not None:
            return adapter, entries
    return None


class StreamReader:
    """The accumulated state of the log at `path`, whose attempt started at `started_s`.

    `tool_call` is the call in progress. `errors` are those since the model's last reply.
    """

    def __init__(self, path: Path, started_s: float = 0.0) -> None:
        self.adapter: AgentAdapter | None = None
        self.conversation_id = self.tool_call = ""
        self.has_reply = False
        self.message_count = 0
        self.errors: list[str] = []
        self.final_event: TranscriptEvent | None = None
        self.requests: dict[str, ModelRequest] = {}
        self.recent_entries: deque[protocol.AgentMessage | protocol.ToolCall] = deque(
            maxlen=_RECENT_ENTRY_COUNT
        )
        self._path, self._started_s = path, started_s
        self._offsets: dict[Path, int] = {}
        self._session_paths: list[Path] = []

    @property
    def context_tokens(self) -> int | None:
        """The size of the conversation at its last request, if the CLI has reported it."""
        requests = (each for each in reversed(self.requests.values()) if not each.is_subagent)
        return next((each.input_tokens + each.output_tokens for each in requests), None)

    def read_new_events(self) -> StreamReader:
        """Process the complete lines that were appended since the last call. Blocks."""
        for line in self._read_new_lines(self._path):
            if parsed := parse_stream_line(line):
                for entry in parsed[1]:
                    self._apply_entry(parsed[0], entry)
        if self.adapter:
            if not self._session_paths:
                self._session_paths = sorted(self.adapter.find_session_files(self.conversation_id))
            for request in self.adapter.parse_session_events(self._read_session_events()):
                self.requests[request.request_id] = request
        return self

    def _read_new_lines(self, path: Path) -> Iterator[bytes]:
        with suppress(FileNotFoundError, PermissionError), open(path, "rb") as file:
            file.seek(self._offsets.get(path, 0))
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
                    return
                self._offsets[path] = file.tell()
                yield line

    def _read_session_events(self) -> Iterator[TranscriptEvent]:
        """Yield the new events of this attempt that have token counts."""
        for path in self._session_paths:
            for line in self._read_new_lines(path):
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    if b'"token' in line:
                        event = json.loads(line)
                        if (
                            datetime.fromisoformat(event["timestamp"]).timestamp()
                            >= self._started_s
                        ):
                            yield event

    def _apply_entry(self, adapter: AgentAdapter, entry: StreamEntry) -> None:
        match entry:
            # The id becomes an argument and part of a glob pattern.
            case protocol.ConversationStarted(text) if re.fullmatch(r"\w[\w-]{0,99}", text):
                if not self.adapter:
                    self.adapter, self.conversation_id = adapter, text
            case ModelRequest():
                self.requests[entry.request_id] = entry
            case protocol.AgentMessage() | protocol.ToolCall():
                self.has_reply, self.errors = True, []
                self.tool_call = entry.description if isinstance(entry, protocol.ToolCall) else ""
                self.recent_entries.append(entry)
            case protocol.MessageReceived(number):
                self.message_count = max(self.message_count, number)
            case protocol.ToolResult():
                self.tool_call = ""
            case protocol.AgentError(message):
                self.errors.append(message)
            case protocol.TurnEnded(event):
                self.final_event, self.tool_call = event, ""
