"""The interface of an adapter, and the CLI-independent entries that it parses from a log."""

from collections.abc import Iterable, Sequence
from enum import Flag, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from fab.agents.transcript import TranscriptEvent


class Capability(Flag):
    """What a CLI supports in headless mode."""

    RESUME = auto()
    COST = auto()
    """It reports a cost in dollars, also after SIGINT."""
    CUMULATIVE_USAGE = auto()
    """After a resume, its totals include the conversation's earlier invocations."""
    LIVE_MESSAGES = auto()
    """It can read further messages from stdin while it works."""


class ConversationStarted(NamedTuple):
    conversation_id: str


class AgentMessage(NamedTuple):
    text: str


class ToolCall(NamedTuple):
    description: str


class ToolResult(NamedTuple):
    output: str


class AgentError(NamedTuple):
    message: str


class MessageReceived(NamedTuple):
    """The CLI's acknowledgement of the user's message `number`."""

    number: int


class TurnEnded(NamedTuple):
    """The event that has the totals, which `read_usage` parses."""

    event: TranscriptEvent


class ModelRequest(NamedTuple):
    """The usage of one request. `input_tokens` includes cached tokens.

    `weighted_tokens` is the count of uncached input tokens that would cost the same.
    `is_in_next_totals` means that the CLI includes it in the totals of a resumed conversation.
    """

    request_id: str
    input_tokens: int
    output_tokens: int
    weighted_tokens: float = 0.0
    is_subagent: bool = False
    is_in_next_totals: bool = False


type StreamEntry = (
    ConversationStarted | AgentMessage | ToolCall | ToolResult | AgentError | TurnEnded
    | ModelRequest | MessageReceived
)  # fmt: skip


class AgentAdapter(Protocol):
    """The arguments and the event format of one agent CLI."""

    program: str
    capabilities: Capability

    def get_stream_arguments(self, words: Sequence[str]) -> list[str] | None:
        """Return the arguments that make the command `words` print events.

        Return None if it is not headless, or sets its own output format or conversation.
        """

    def get_resume_arguments(self, conversation_id: str, *, headless: bool) -> list[str]:
        """Return the arguments that make a headless or interactive command resume."""

    def parse_event(self, event: TranscriptEvent) -> list[StreamEntry] | None:
        """Return the entries of `event`, or None if it is not an event of this CLI."""

    def find_session_files(self, conversation_id: str) -> Iterable[Path]:
        """Return the CLI's local files that list requests which its event stream omits."""

    def parse_session_events(self, events: Iterable[TranscriptEvent]) -> list[ModelRequest]:
        """Return the requests in `events`, which are from those files."""
