"""A request for a change, and the names that are derived from it. No I/O."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from fab.change.create import ID_CHARS
from supervisor.errors import FabError
from supervisor.text import strip_control_characters, truncate_line

MAX_REQUEST_CHARS = 500_000
_MAX_SLUG_WORDS, _MAX_WORD_CHARS = 6, 20
_ARTICLES = frozenset({"a", "an", "the"})


@dataclass(frozen=True)
class ChangeRequest:
    """What the user asks for. The first line of `text` is the title.

    `source` identifies the request: `text:DIGEST`, `backlog:ID` or `github:NUMBER`.
    """

    text: str
    source: str

    @property
    def title(self) -> str:
        """The first line of `text`, safe to print."""
        return truncate_line(strip_control_characters(self.text.partition("\n")[0]), 120)

    @property
    def backlog_id(self) -> str:
        """The id of its backlog entry, or "" if it has another source."""
        return self.source.removeprefix("backlog:") if self.source.startswith("backlog:") else ""

    @property
    def issue(self) -> str:
        """The reference to its GitHub issue, such as `#12`, or "" if it has another source."""
        return self.source.replace("github:", "#") if self.source.startswith("github:") else ""

    @property
    def slug(self) -> str:
        """A valid slug made of the first words of the title."""
        title = unicodedata.normalize("NFKD", self.title).encode("ascii", "ignore").decode()
        words = re.findall("[a-z0-9]+", title.lower().replace("'", ""))
        words = [word[:_MAX_WORD_CHARS] for word in words if word not in _ARTICLES]
        padded = words if len(words) > 1 else [*(words or ["new"]), "change"]
        return "-".join(padded[:_MAX_SLUG_WORDS])

    def generate_ids(self) -> Iterator[str]:
        """Yield the ids that its change may have, in order of preference.

        They depend on `source` alone, because the archive's ledger keeps the id but not the source.
        """
        if self.backlog_id:
            yield self.backlog_id
        for index in count():
            digest = hashlib.sha256(f"{self.source} {index}".encode()).digest()
            # A leading letter keeps YAML and JSON readers from taking the id for a number.
            yield ID_CHARS[digest[0] % 26] + "".join(ID_CHARS[byte % 36] for byte in digest[1:4])


def create_text_request(text: str) -> ChangeRequest:
    """Return the request for `text`. Case, spacing and a final period do not alter its source."""
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").strip()
    if not text:
        raise FabError('the request is empty; describe the change, as in `fab add "Export as CSV"`')
    if len(text) > MAX_REQUEST_CHARS:
        raise FabError(f"a request is over the limit of {MAX_REQUEST_CHARS} characters; shorten it")
    normalized = " ".join(unicodedata.normalize("NFC", text).casefold().split()).removesuffix(".")
    digest = hashlib.sha256(normalized.encode(errors="surrogateescape")).hexdigest()
    return ChangeRequest(text, f"text:{digest[:16]}")
