"""The adapter for Gemini CLI."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fab.agents.adapters import protocol
from fab.agents.adapters.parsing import (
    describe_tool_call,
    get_count,
    get_option_value,
)
from fab.agents.adapters.protocol import Capability, ModelRequest, StreamEntry
from fab.agents.transcript import TranscriptEvent

_CONFLICTING_OPTIONS = ("-r", "--resume", "--session-id", "-i", "--prompt-interactive", "--acp")


class GeminiAdapter:
    """`gemini -o stream-json`."""

    program = "gemini"
    capabilities = Capability.RESUME

    def get_stream_arguments(self, words: Sequence[str]) -> list[str] | None:
        output_format = get_option_value(words, ["-o", "--output-format"])
        has_conflict = get_option_value(words, _CONFLICTING_OPTIONS) is not None
        if has_conflict or output_format not in (None, "stream-json"):
            return None
        # Gemini CLI does not extend a repository's trust to its worktrees, and exits 55 there.
        trust_arguments = [] if "--skip-trust" in words else ["--skip-trust"]
        return trust_arguments if output_format else [*trust_arguments, "-o", "stream-json"]

    def get_resume_arguments(self, conversation_id: str, *, headless: bool) -> list[str]:
        return ["--resume", conversation_id]

    def parse_event(self, event: TranscriptEvent) -> list[StreamEntry] | None:
        match event:
            case {"type": "init", "session_id": str(conversation_id)}:
                return [protocol.ConversationStarted(conversation_id)]
            case {"type": "message", "role": role, "content": str(text)}:
                return [protocol.AgentMessage(text)] if role == "assistant" else []
            case {"type": "tool_use", "tool_name": name}:
                return [protocol.ToolCall(describe_tool_call(name, event.get("parameters")))]
            case {"type": "tool_result", "tool_id": _}:
                return [protocol.ToolResult(str(event.get("output") or ""))]
            case {"type": "result", "error": {"message": str(text)}}:
                return [protocol.TurnEnded(event), protocol.AgentError(text)]
            case {"type": "result", "stats": _}:
                return [protocol.TurnEnded(event)]
        return None

    def find_session_files(self, conversation_id: str) -> Iterable[Path]:
        home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
        return home.glob(f".gemini/tmp/*/chats/session-*-{conversation_id[:8]}.jsonl")

    def parse_session_events(self, events: Iterable[TranscriptEvent]) -> list[ModelRequest]:
        return [
            ModelRequest(
                str(event.get("id")), get_count(tokens, "input"), get_count(tokens, "output")
            )
            for event in events
            if (tokens := event.get("tokens"))
        ]
