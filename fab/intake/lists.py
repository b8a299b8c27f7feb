"""Parsing a list of requests as people type it. No I/O."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from fab.change.markdown import MarkdownDocument, MarkdownLine, extract_front_matter
from supervisor.text import strip_control_characters

_CHECKBOX = r"\[\s*+(?P<mark>[xX✓✔-]?)\s*\](?!\()|(?P<symbol>[☐☑☒✅])"
_MARKER = re.compile(
    r"\s*(?P<bullet>(?:[-*+–—]|\d{1,4}[.):]|\(\d{1,4}\)|[a-z]\))(?:\s+|$|(?=\[))"
    rf"|[•◦▪‣·]\s*|-(?=[^\W\d_])|\d{{1,4}}[.)](?=[^\W\d_]))?(?P<checkbox>{_CHECKBOX})?\s*"
)
_HEADING = re.compile(r"\s*(#{1,6}(\s.*)?|#{1,6}[^\W\d].*|\*\*[^*]+\*\*|to.?dos?( list)?)", re.I)
_RULE = re.compile(r"\s*([-=*_]\s*){3,}")
_COMMENT = re.compile(r"\s*<!--.*-->")


class ParsedList(NamedTuple):
    """The text of each open item, and the lines of prose that precede the first list marker."""

    items: list[str]
    ignored_lines: list[MarkdownLine]


@dataclass
class _Item:
    title: str
    indent: int
    is_done: bool
    details: list[str] = field(default_factory=list)

    def format_text(self) -> str:
        return f"{self.title}\n{textwrap.dedent('\n'.join(self.details))}".strip()


def parse_list(text: str, source: object) -> ParsedList:
    """Return the items of the normalized `text`, which was read from `source`.

    Indented lines, nested items and code blocks belong to the item above them. Checked items,
    headings and comments are omitted.
    """
    lines = _list_content_lines(strip_control_characters(text.expandtabs(4)), source)
    first_marked = next((line.number for line in lines if _match_marker(line)), 0)
    items: list[_Item] = []
    ignored_lines, item, previous_number = [], None, 0
    for line in lines:
        marker, content = _match_marker(line), line.text.strip()
        indent = len(line.text) - len(line.text.lstrip())
        is_nested = item is not None and indent > item.indent + bool(marker)
        if line.fence is not None:
            if item:
                item.details.append(f"{' ' * (item.indent + 6)}{line.text}")
        elif item and is_nested and not (item.is_done and marker and marker["checkbox"]):
            item.details.append(line.text)
        elif marker:
            title = line.text[marker.end() :]
            is_done = marker["mark"] or marker["symbol"] not in (None, "☐")
            is_strikethrough = title.startswith("~~") and title.endswith("~~")
            items.append(item := _Item(title, indent, bool(is_done or is_strikethrough)))
        elif _HEADING.fullmatch(line.text) or (content.endswith(":") and first_marked):
            item = None
        elif line.number < first_marked:
            ignored_lines.append(line)
        elif item and first_marked and line.number == previous_number + 1 and content[0].islower():
            item.title += f" {content}"
        else:
            items.append(item := _Item(content, indent, is_done=False))
        previous_number = line.number
    texts = (each.format_text() for each in items if not each.is_done)
    # A line that ends in a colon and has nothing under it is a title.
    return ParsedList([t for t in texts if t and ("\n" in t or t[-1] != ":")], ignored_lines)


def _match_marker(line: MarkdownLine) -> re.Match[str] | None:
    marker = _MARKER.match(line.text) if line.fence is None else None
    return marker if marker and (marker["bullet"] or marker["checkbox"]) else None


def _list_content_lines(text: str, source: object) -> list[MarkdownLine]:
    """Return the lines without front matter, blank lines, comments, rules and underlined titles."""
    front_matter = extract_front_matter(text)
    has_fields = re.match(r"\s*[\w-]+:", front_matter)
    start_number = front_matter.count("\n") + 1 if has_fields else 0
    lines: list[MarkdownLine] = []
    for line in MarkdownDocument(text, source).lines:
        if line.number <= start_number or not line.text:
            continue
        if line.fence is None and _RULE.fullmatch(line.text):
            is_title = lines and (len(lines) == 1 or "=" in line.text)
            if is_title and not _match_marker(lines[-1]):
                lines.pop()
        elif line.fence is not None or not _COMMENT.fullmatch(line.text):
            lines.append(line)
    return lines
