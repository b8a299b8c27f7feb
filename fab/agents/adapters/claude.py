"""The adapter for Claude Code."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fab.agents.adapters import protocol
from fab.agents.adapters.claude_input import MESSAGE_ID_PREFIX
from fab.agents.adapters.parsing import describe_tool_call, get_count, get_option_value
from fab.agents.adapters.protocol import Capability, ModelRequest, StreamEntry
from fab.agents.transcript import TranscriptEvent
from fab.agents.usage import AgentUsage, parse_claude_usage
from fab.config.nested_dict import get_nested

_CONFLICTING_OPTIONS = (
    "-r", "--resume", "-c", "--continue", "--session-id", "--no-session-persistence",
    "--input-format",
)  # fmt: skip
# Prices relative to uncached input, in this order: input, cache read, cache write, output.
_TOKEN_WEIGHTS = (1.0, 0.1, 1.25, 5.0)
_REQUEST_KEYS = (
    "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens",
)  # fmt: skip
_TOTAL_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


class ClaudeAdapter:
    """`claude -p --output-format stream-json`."""

    program = "claude"
    capabilities = (
        Capability.RESUME | Capability.COST | Capability.CUMULATIVE_USAGE | Capability.LIVE_MESSAGES
    )

    def get_stream_arguments(self, words: Sequence[str]) -> list[str] | None:
        has_conflict = get_option_value(words, _CONFLICTING_OPTIONS) is not None
        if has_conflict or not {"-p", "--print"} & set(words):
            return None
        output_format = get_option_value(words, ["--output-format"])
        if output_format is None:
            return ["--output-format", "stream-json", "--verbose"]
        return [] if output_format == "stream-json" else None

    def get_resume_arguments(self, conversation_id: str, *, headless: bool) -> list[str]:
        return ["--resume", conversation_id]

    def parse_event(self, event: TranscriptEvent) -> list[StreamEntry] | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation_id)}:
                return [protocol.ConversationStarted(conversation_id)]
            case {"type": "system", "subtype": "api_retry"}:
                cause = event.get("error_status") or "a connection error"
                return [protocol.AgentError(f"retrying after {cause}")]
            case {"type": "user", "isReplay": True}:
                match = re.fullmatch(rf"{MESSAGE_ID_PREFIX}(\d{{12}})", str(event.get("uuid")))
                return [protocol.MessageReceived(int(match[1]))] if match else []
            case {"type": "assistant" | "user", "message": dict(message)}:
                # The `result` event repeats the error that a synthetic message has.
                is_synthetic = message.get("model") == "<synthetic>"
                return [] if is_synthetic else list(_parse_message(event, message))
            case {"type": "result", "is_error": True}:
                errors = event.get("errors")
                text = event.get("result") or (
                    errors[0] if isinstance(errors, list) and errors else ""
                )
                is_interrupted = str(event.get("terminal_reason")).startswith("aborted")
                error = protocol.AgentError("interrupted" if is_interrupted else str(text))
                return [protocol.TurnEnded(event), error]
            case {"type": "result", "total_cost_usd": _, "num_turns": _}:
                return [protocol.TurnEnded(event)]
            case {"type": "system" | "rate_limit_event" | "tool_progress" | "stream_event"}:
                return [] if "session_id" in event else None
        return None

    def find_session_files(self, conversation_id: str) -> Iterable[Path]:
        return ()

    def parse_session_events(self, events: Iterable[TranscriptEvent]) -> list[ModelRequest]:
        return []


def read_invocation_usage(result_event: TranscriptEvent) -> AgentUsage:
    """Return the tokens of only the invocation that printed `result_event`."""
    models = result_event.get("model_usage_since_last_result")
    return parse_claude_usage({"total_cost_usd": None, "modelUsage": models})


def compute_token_price(result_event: TranscriptEvent) -> float | None:
    """Return the dollars per weighted token of the costliest model in `result_event`, if any."""
    models = result_event.get("modelUsage")
    prices = [
        (cost_usd, cost_usd / weighted_tokens)
        for usage in (models.values() if isinstance(models, dict) else ())
        if isinstance(cost_usd := get_nested(usage, "costUSD"), float)
        and (
            weighted_tokens := _sum_weighted_tokens([get_count(usage, key) for key in _TOTAL_KEYS])
        )
    ]
    return max(prices)[1] if prices else None


def _sum_weighted_tokens(counts: Sequence[int]) -> float:
    return sum(count * weight for count, weight in zip(counts, _TOKEN_WEIGHTS, strict=True))


def _parse_message(event: TranscriptEvent, message: dict[str, Any]) -> Iterator[StreamEntry]:
    counts = [get_count(message.get("usage"), key) for key in _REQUEST_KEYS]
    if any(counts):
        request_id, is_subagent = str(message.get("id")), bool(event.get("parent_tool_use_id"))
        yield ModelRequest(
            request_id, sum(counts[:-1]), counts[-1], _sum_weighted_tokens(counts), is_subagent
        )
    content = message.get("content")
    for block in content if isinstance(content, list) else ():
        match block:
            case {"type": "text", "text": str(text)} if event["type"] == "assistant":
                yield protocol.AgentMessage(text)
            case {"type": "tool_use", "name": name}:
                yield protocol.ToolCall(describe_tool_call(name, block.get("input")))
            case {"type": "tool_result", "content": [{"text": str(text)}, *_] | str(text)}:
                yield protocol.ToolResult(text)
            case {"type": "tool_result"}:
                yield protocol.ToolResult("")
