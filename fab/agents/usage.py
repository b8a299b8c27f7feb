"""Extraction of an attempt's final message and usage from its log. This module does no I/O."""

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fab.agents.transcript import TranscriptEvent, is_codex_transcript, parse_transcript_events
from fab.config.nested_dict import get_nested

# Claude Code counts cached input separately; the other CLIs include it.
_CLAUDE_INPUT_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


@dataclass(frozen=True)
class AgentUsage:
    """Usage totals, each None if unreported. `input_tokens` includes cached tokens."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


def read_usage(output: str) -> AgentUsage:
    """Return the totals at the end of the log `output`. A killed attempt has none."""
    for event in parse_transcript_events(output):
        if "total_cost_usd" in event:
            return parse_claude_usage(event)
        if event.get("type") in ("turn.completed", "result"):
            counts = [event.get("usage") or event.get("stats")]
            return AgentUsage(
                _sum_counts(counts, "input_tokens"), _sum_counts(counts, "output_tokens")
            )
        if models := _list_values(get_nested(event, "stats", "models")):
            counts = [get_nested(model, "tokens") for model in models]
            return AgentUsage(
                _sum_counts(counts, "prompt"), _sum_counts(counts, "candidates", "thoughts")
            )
    return AgentUsage()


def extract_final_message(output: str) -> str:
    """Return the agent's last message in `output`. A plain-text log is returned whole."""
    if is_codex_transcript(output):
        _, *rest = re.split(r"^tokens used\n[\d,. ]+$", output, flags=re.M)
        return rest[-1].strip() if rest else ""
    stream = parse_transcript_events(output)
    is_stream = False
    for event in stream:
        is_stream = is_stream or "type" in event or "session_id" in event
        match event:
            case (
                {"type": "result", "result": str(text)}
                | {"session_id": _, "response": str(text)}
                | {"item": {"type": "agent_message", "text": str(text)}}
            ):
                return text.strip()
            case {"type": "assistant", "message": {"content": [*_, {"text": str(text)}]}}:
                if not event.get("parent_tool_use_id"):
                    return text.strip()
            case {"type": "message", "role": "assistant"}:
                earlier = takewhile(lambda other: other.get("role") == "assistant", stream)
                pieces = [str(piece.get("content", "")) for piece in (event, *earlier)]
                return "".join(reversed(pieces)).strip()
    return "" if is_stream else output.strip()


def parse_claude_usage(event: TranscriptEvent) -> AgentUsage:
    """Return the totals in Claude Code's `result` event."""
    cost = event["total_cost_usd"]
    cost_usd = float(cost) if type(cost) in (int, float) and 0 <= cost < 1e9 else None
    # Unlike `usage`, this includes the tokens of subagents, as the cost does.
    if models := _list_values(event.get("modelUsage")):
        return AgentUsage(
            _sum_counts(models, *_CLAUDE_INPUT_KEYS), _sum_counts(models, "outputTokens"), cost_usd
        )
    counts = [event.get("usage")]
    return AgentUsage(
        _sum_counts(counts, "input_tokens"), _sum_counts(counts, "output_tokens"), cost_usd
    )


def _list_values(mapping: Any) -> list[Any]:
    return list(mapping.values()) if isinstance(mapping, dict) else []


def _sum_counts(counts: list[Any], *names: str) -> int | None:
    values = [
        value for count in counts for name in names if type(value := get_nested(count, name)) is int
    ]
    return sum(values) if values else None
