"""Splits a patch into numbered lines and pages, and highlights one page. No I/O."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound

PAGE_LINE_COUNT = 400
# Some lexers take quadratic time on a minified file.
_MAX_HIGHLIGHTED_LINE_CHARS = 1000
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)")
# Control characters, and those that are invisible or reorder the text around them.
_HIDDEN_CHARACTER = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)
_LINE_KINDS = {"+": "added", "-": "removed", " ": "context"}
_FORMATTER = HtmlFormatter(nowrap=True)


class DiffLine(NamedTuple):
    """A line that is `added`, `removed`, `context` or a `note`. 0 is the absence of a number."""

    path: str
    kind: str
    text: str
    old_number: int = 0
    new_number: int = 0


@dataclass
class ParsedDiff:
    """The `lines` of all files. `start_indexes` has the index of each file's first line."""

    lines: list[DiffLine] = field(default_factory=list)
    start_indexes: dict[str, int] = field(default_factory=dict)

    @property
    def page_count(self) -> int:
        """The number of pages, which is 1 for an empty diff."""
        return max(1, -(-len(self.lines) // PAGE_LINE_COUNT))

    def find_page(self, path: str) -> int:
        """Return the number of the page on which `path` starts."""
        return self.start_indexes.get(path, 0) // PAGE_LINE_COUNT + 1

    def highlight_page(self, number: int) -> list[tuple[str, list[tuple[DiffLine, str]]]]:
        """Return the path of each file on page `number`, and its lines with their markup."""
        lines = self.lines[(number - 1) * PAGE_LINE_COUNT : number * PAGE_LINE_COUNT]
        groups = groupby(lines, attrgetter("path"))
        return [(path, _highlight_file(path, list(group))) for path, group in groups]


@lru_cache(2)
def parse_patch(patch: str) -> ParsedDiff:
    """Parse the output of `git diff`, with the prefixes `a/` and `b/`. The result is shared."""
    diff = ParsedDiff()
    for section in f"\n{patch}".removesuffix("\n").split("\ndiff --git ")[1:]:
        header, separator, body = section.partition("\n@@ ")
        names, *metadata = header.split("\n")
        path, old_number, new_number = _parse_path(names, metadata), 0, 0
        diff.start_indexes.setdefault(path, len(diff.lines))
        notes = (line for line in metadata if not line.startswith(("index ", "--- ", "+++ ")))
        diff.lines += (DiffLine(path, "note", note) for note in notes)
        for line in f"@@ {body}".split("\n") if separator else ():
            # With diff.suppressBlankEmpty, an empty context line has no prefix.
            if kind := _LINE_KINDS.get(line[:1] or " "):
                is_old, is_new = kind != "added", kind != "removed"
                numbers = old_number * is_old, new_number * is_new
                diff.lines.append(DiffLine(path, kind, line[1:], *numbers))
                old_number, new_number = old_number + is_old, new_number + is_new
                continue
            if match := _HUNK_HEADER.match(line):
                old_number, new_number = int(match[1]), int(match[2])
            diff.lines.append(DiffLine(path, "note", line))
    return diff


def _parse_path(names: str, metadata: Sequence[str]) -> str:
    new_names = (line.removeprefix("rename to ") for line in metadata if line[:10] == "rename to ")
    # Unless the file is renamed, `names` has the same name twice.
    name = next(new_names, None) or names[len(names) // 2 + 1 :].replace("b/", "", 1)
    if not name.startswith('"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    return (
        codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="surrogateescape")
    )


def _highlight_file(path: str, lines: Sequence[DiffLine]) -> list[tuple[DiffLine, str]]:
    """Highlight each side of each hunk as one text, so that multi-line tokens are recognized."""
    texts = [_escape_invisible_characters(line.text.removesuffix("\r")) for line in lines]
    lexer = _find_lexer(path.rpartition("/")[2])
    for is_note, group in groupby(range(len(lines)), lambda index: lines[index].kind == "note"):
        hunk = [index for index in group if len(texts[index]) <= _MAX_HIGHLIGHTED_LINE_CHARS]
        markup: dict[int, str] = {}
        for own_kind in ("removed", "added") if lexer and not is_note else ():
            side = [index for index in hunk if lines[index].kind in (own_kind, "context")]
            if lexer and any(
                lines[index].kind == own_kind or index not in markup for index in side
            ):
                html = highlight("".join(f"{texts[index]}\n" for index in side), lexer, _FORMATTER)
                markup |= zip(side, html.split("\n"), strict=False)
        for index, html in markup.items():
            texts[index] = Markup(html)
    return list(zip(lines, texts, strict=True))


def _escape_invisible_characters(text: str) -> str:
    return _HIDDEN_CHARACTER.sub(lambda match: f"⟨U+{ord(match[0]):04X}⟩", text)


@lru_cache(256)
def _find_lexer(file_name: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_for_filename(file_name, stripnl=False)
    return None
