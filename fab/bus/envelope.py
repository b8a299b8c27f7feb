"""The data of a bus post, before and after it is stored."""

import hashlib
from dataclasses import dataclass, field

from supervisor import timestamps
from supervisor.errors import UsageError

MAX_INLINE_BYTES = 2048
MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
MAX_CHARS = {"agent": 100, "summary": 1000, "key": 200}


@dataclass(frozen=True)
class Envelope:
    """A post, local or remote. Posts with the same `key` are stored once."""

    agent: str
    summary: str
    payload: bytes = b""
    key: str = ""
    posted_at: str = field(default_factory=timestamps.format_timestamp)

    def __post_init__(self) -> None:
        for name, limit in MAX_CHARS.items():
            if name != "key" and not getattr(self, name).strip():
                raise UsageError(f"the {name} is empty; give one with --{name}")
            if len(getattr(self, name)) > limit:
                raise UsageError(
                    f"the {name} is over the limit of {limit:,} characters; shorten it"
                )
        if len(self.payload) > MAX_PAYLOAD_BYTES:
            limit = MAX_PAYLOAD_BYTES >> 20
            raise UsageError(f"the payload is over the limit of {limit} MiB; post its path instead")

    @property
    def inline_text(self) -> str | None:
        """The payload, if it is text and small enough to need no blob."""
        try:
            return self.payload.decode() if len(self.payload) < MAX_INLINE_BYTES else None
        except UnicodeDecodeError:
            return None

    @property
    def sha256(self) -> str:
        """The hexadecimal digest of the payload."""
        return hashlib.sha256(self.payload).hexdigest()


@dataclass(frozen=True)
class PostedResult:
    """An envelope as stored. `result` is None where the payload is in a blob."""

    id: str
    agent: str
    summary: str
    posted_at: str
    size_bytes: int
    sha256: str
    key: str
    result: str | None
