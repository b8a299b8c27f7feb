"""The adapter for Codex."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fab.agents.adapters import protocol
from fab.agents.adapters.parsing import describe_tool_call, get_count
from fab.agents.adapters.protocol import Capability, ModelRequest, StreamEntry
from fab.agents.transcript import TranscriptEvent
from fab.config.nested_dict import get_nested

_CONFLICTING_WORDS = frozenset({"resume", "review", "--ephemeral", "-"})


class CodexAdapter:
    """`codex exec --json`."""

    program = "codex"
    capabilities = Capability.RESUME | Capability.CUMULATIVE_USAGE

    def get_stream_arguments(self, words: Sequence[str]) -> list[str] | None:
        if "exec" not in words or _CONFLICTING_WORDS.intersection(words):
            return None
        return [] if "--json" in words else ["--json"]

    def get_resume_arguments(self, conversation_id: str, *, headless: bool) -> list[str]:
        return ["resume", conversation_id, *(["-"] if headless else [])]

    def parse_event(self, event: TranscriptEvent) -> list[StreamEntry] | None:
        match event:
            case {"type": "thread.started", "thread_id": str(conversation_id)}:
                return [protocol.ConversationStarted(conversation_id)]
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                return [protocol.AgentMessage(text)]
            case (
                {"type": "error", "message": str(text)}
                | {"type": "turn.failed", "error": {"message": str(text)}}
                | {"type": "item.completed", "item": {"type": "error", "message": str(text)}}
            ):
                return [protocol.AgentError(text)]
            case {"item": {"type": "reasoning" | "todo_list"}}:
                return []
            case {"type": "item.completed", "item": {"changes": list(changes)}}:
                paths = ", ".join(str(get_nested(change, "path")) for change in changes)
                return [protocol.ToolResult(f"edited {paths}")]
            case {"type": "item.started", "item": dict(item)}:
                name = "shell" if "command" in item else item.get("tool") or item.get("type")
                return [protocol.ToolCall(describe_tool_call(name, item))]
            case {"type": "item.completed", "item": dict(item)}:
                return [protocol.ToolResult(str(item.get("aggregated_output") or ""))]
            case {"type": "turn.completed"}:
                return [protocol.TurnEnded(event)]
            case {"type": "turn.started" | "item.updated"}:
                return []
        return None

    def find_session_files(self, conversation_id: str) -> Iterable[Path]:
        home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return home.glob(f"sessions/*/*/*/rollout-*-{conversation_id}.jsonl")

    def parse_session_events(self, events: Iterable[TranscriptEvent]) -> list[ModelRequest]:
        requests: list[ModelRequest] = []
        for event in events:
            match event:
                case {"type": "token_usage_record", "payload": {"usage": usage} as payload}:
                    counts = get_count(usage, "input_tokens"), get_count(usage, "output_tokens")
                    requests.append(ModelRequest(str(payload.get("response_id")), *counts))
                # Codex adds a request to its totals only when the request's tools have finished.
                case {"payload": {"type": "token_count"}} if requests:
                    requests[-1] = requests[-1]._replace(is_in_next_totals=True)
        return requests
