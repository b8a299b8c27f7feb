"""Globs as sets of paths: matching a path, and finding a path that two globs both match.

`*`, `?` and `[a-z]` match within one segment; a `**` segment matches any number of directories. The
file system is never read. A glob is a tuple of tokens, and consuming a character yields the tuples
that the rest of the path must match. Their number is small, so no search is exponential.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

MAX_CHARS = 500
MAX_STARS = 12
MAX_ALTERNATIVES = 256

_TOKEN = re.compile(r"\*+|\?|\[([!^]?+)(\]?+[^\]/]*)\]|.", re.S)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class _Wildcard(Enum):
    CHARS = "*"
    DIRECTORIES = "**/"


class _CharClass(NamedTuple):
    is_negated: bool
    ranges: tuple[tuple[str, str], ...]


_Tokens = tuple[str | _CharClass | _Wildcard, ...]


class Glob(NamedTuple):
    """A glob with its literal `prefix` and `suffix`, which rule out most paths quickly."""

    text: str
    prefix: str
    suffix: str

    @property
    def is_literal(self) -> bool:
        """Whether the glob has no wildcard."""
        return self.prefix == self.text

    def matches_path(self, path: str) -> bool:
        """Return whether the glob matches all of `path`."""
        return (
            path.startswith(self.prefix)
            and path.endswith(self.suffix)
            and _match_path(self.text, path)
        )

    def may_intersect(self, other: Glob) -> bool:
        """Return False if the prefixes or suffixes prove that no path matches both globs."""
        return (self.prefix.startswith(other.prefix) or other.prefix.startswith(self.prefix)) and (
            self.suffix.endswith(other.suffix) or other.suffix.endswith(self.suffix)
        )


@lru_cache(maxsize=1 << 12)
def compile_glob(text: str) -> Glob:
    """Compile `text`. Raise ValueError if it exceeds `MAX_CHARS` or `MAX_STARS`."""
    if len(text) > MAX_CHARS or len(re.findall(r"\*+", text)) > MAX_STARS:
        raise ValueError(f"is over the limit of {MAX_CHARS} characters or {MAX_STARS} stars")
    shape = "".join(token if isinstance(token, str) else "\0" for token in _tokenize_glob(text))
    return Glob(text, shape.partition("\0")[0], shape.rpartition("\0")[2])


def expand_braces(text: str) -> list[str]:
    """Expand each `{a,b}` in `text`. Raise ValueError above `MAX_ALTERNATIVES` results."""
    expanded, pending = [], [text]
    while pending:
        text = pending.pop()
        if group := _BRACES.search(text):
            before, after = text[: group.start()], text[group.end() :]
            pending += [before + choice + after for choice in reversed(group[1].split(","))]
        else:
            expanded.append(text)
        if len(expanded) + len(pending) > MAX_ALTERNATIVES:
            raise ValueError(f"has over the limit of {MAX_ALTERNATIVES} alternatives")
    return list(dict.fromkeys(expanded))


def escape_glob(path: str) -> str:
    """Return the glob that matches only `path`."""
    return re.sub(r"[*?\[]", r"[\g<0>]", path)


@lru_cache(maxsize=1 << 16)
def find_common_path(first: str, second: str, excluded: tuple[str, ...] = ()) -> str | None:
    """Return a shortest path that matches both globs and none of `excluded`, or None."""
    # `segment` is the path's last segment while that is invalid ("", "." or ".."), otherwise "x".
    start = (
        _tokenize_glob(first),
        _tokenize_glob(second),
        frozenset(map(_tokenize_glob, excluded)),
        "",
    )
    visited, queue = {start}, deque([("", start)])
    while queue:
        path, (a, b, exclusions, segment) = queue.popleft()
        if (
            segment == "x"
            and _matches_empty(a)
            and _matches_empty(b)
            and not any(map(_matches_empty, exclusions))
        ):
            return path
        for char in _list_representative_chars(a, b, exclusions):
            if char == "/" and segment != "x":
                continue
            next_segment = (
                "" if char == "/" else segment + char if segment + char in (".", "..") else "x"
            )
            pairs = [
                (rest_a, rest_b)
                for rest_a in _consume_char(a, char)
                for rest_b in _consume_char(b, char)
            ]
            next_exclusions = _advance_states(exclusions, char) if pairs else exclusions
            for pair in pairs:
                if (state := (*pair, next_exclusions, next_segment)) not in visited:
                    visited.add(state)
                    queue.append((path + char, state))
    return None


@lru_cache(maxsize=1 << 16)
def _match_path(text: str, path: str) -> bool:
    states = frozenset([_tokenize_glob(text)])
    for char in path:
        states = _advance_states(states, char)
    return any(map(_matches_empty, states))


@lru_cache(maxsize=1 << 12)
def _tokenize_glob(text: str) -> _Tokens:
    tokens: list[str | _CharClass | _Wildcard] = []
    names = (f"{text}/*" if text.rpartition("/")[2] == "**" else text).split("/")
    for name in names:
        tokens += (
            [_Wildcard.DIRECTORIES]
            if name == "**"
            else [*map(_parse_token, _TOKEN.finditer(name)), "/"]
        )
    return tuple(tokens[:-1])


def _parse_token(match: re.Match[str]) -> str | _CharClass | _Wildcard:
    if match[0] == "?":
        return _CharClass(True, ())
    if match[2]:
        ranges = re.findall(r"(.)(?:-(.))?", match[2], re.S)
        return _CharClass(bool(match[1]), tuple((low, high or low) for low, high in ranges))
    return _Wildcard.CHARS if match[0][0] == "*" else match[0]


def _matches_empty(tokens: _Tokens) -> bool:
    return all(isinstance(token, _Wildcard) for token in tokens)


def _consume_char(tokens: _Tokens, char: str) -> Iterator[_Tokens]:
    for index, token in enumerate(tokens):
        if isinstance(token, _Wildcard):
            if char != "/":
                yield (
                    tokens[index:]
                    if token is _Wildcard.CHARS
                    else (_Wildcard.CHARS, "/", *tokens[index:])
                )
            continue
        if isinstance(token, _CharClass):
            is_in_range = any(low <= char <= high for low, high in token.ranges)
            is_match = char != "/" and is_in_range != token.is_negated
        else:
            is_match = char == token
        if is_match:
            yield tokens[index + 1 :]
        return


def _advance_states(states: Iterable[_Tokens], char: str) -> frozenset[_Tokens]:
    return frozenset(rest for tokens in states for rest in _consume_char(tokens, char))


def _list_representative_chars(a: _Tokens, b: _Tokens, exclusions: Iterable[_Tokens]) -> list[str]:
    """Return one character per class that the next tokens distinguish, alphanumerics first."""
    for tokens in (a, b):
        if tokens and isinstance(tokens[0], str):
            return [tokens[0]]
    boundaries = {"/", "."}
    for tokens in (a, b, *exclusions):
        token = next((token for token in tokens if not isinstance(token, _Wildcard)), "/")
        boundaries.update(
            token if isinstance(token, str) else (c for ends in token.ranges for c in ends)
        )
    candidates = {
        chr(code)
        for edge in boundaries
        for code in range(ord(edge) - 1, ord(edge) + 2)
        if 0 < code <= 0x10FFFF
    }
    return ["x", *sorted(candidates, key=lambda char: (not char.isalnum(), char))]
