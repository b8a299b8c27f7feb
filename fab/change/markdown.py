"""Sections of a Markdown file. Text in a code fence or a comment is never a heading or an item.

An unclosed fence or comment is read as ordinary text, so that it cannot hide the rest of the file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from supervisor.errors import BadFileError
from supervisor.storage import files

MAX_BYTES = 2 * 1024 * 1024
FENCE_PATTERN = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")
BULLET_PATTERN = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+(?:\[[ xX]\]\s+)?")
CODE_SPAN_PATTERN = re.compile(r"(?<!`)(``?)(?!`)(.+?)(?<!`)\1(?!`)")
# A template's `{instruction}`. JSON, shell groups and `${NAME}` do not match.
PLACEHOLDER_PATTERN = re.compile(r"(?<!\$)\{\w[^{}:=]*\}")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*(\n.*?)^---[ \t]*$", re.M | re.S)


class MarkdownLine(NamedTuple):
    """A line. `fence` is the language of its code block, possibly "", or None outside one."""

    number: int
    text: str
    fence: str | None = None


class MarkdownDocument:
    """The lines of normalized text, without comment blocks and fence delimiters.

    In `lines`, a no-break space is a plain one, since text that is copied from a web page has them.
    """

    def __init__(self, text: str, source: object) -> None:
        self.text, self.source = text, source
        self.lines = list(_scan_lines(text.replace("\xa0", " ").split("\n"), source))
        self._headings = [
            (index, parse_heading(line, 2))
            for index, line in enumerate(self.lines)
            if "##" in line.text and parse_heading(line, 2) is not None
        ]

    def get_section(self, title: str) -> list[MarkdownLine] | None:
        """Return the lines under every `##` heading that starts with `title`, or None.

        The comparison ignores letter case.
        """
        title_pattern = re.compile(rf"{re.escape(title)}:?(\s|$)", re.I)
        ends = [index for index, _ in self._headings[1:]] + [len(self.lines)]
        bodies = [
            self.lines[start + 1 : end]
            for (start, name), end in zip(self._headings, ends, strict=False)
            if title_pattern.match(name or "")
        ]
        return [line for body in bodies for line in body] if bodies else None


def read_document(path: Path) -> MarkdownDocument | None:
    """Read the Markdown file at `path`, or return None if it does not exist."""
    try:
        return MarkdownDocument(files.read_text(path, MAX_BYTES), path)
    except FileNotFoundError:
        return None


def extract_front_matter(text: str) -> str:
    """Return the YAML front matter of `text` with its line numbers preserved, or ""."""
    match = _FRONT_MATTER.match(text)
    return match[1] + match[2] if match else ""


def parse_heading(line: MarkdownLine, level: int) -> str | None:
    """Return the title of `line` if it is a heading of exactly `level`, or else None."""
    text = line.text.lstrip(" ")
    if line.fence is None and len(line.text) - len(text) < 4 and text.startswith("#" * level):
        rest = text[level:]
        return rest.strip() if rest[:1].isspace() else None
    return None


def split_table_row(text: str) -> list[str]:
    """Return the cells of a row that starts with `|`, or an empty list for any other line."""
    if not (text := text.strip()).startswith("|"):
        return []
    cells = [cell.strip().replace("\\|", "|") for cell in _CELL_SEPARATOR.split(text[1:])]
    return cells if cells[-1] else cells[:-1]


def strip_comments(text: str) -> str:
    """Remove each `<!-- comment -->` from a line."""
    parts, position = [], 0
    while (start := text.find("<!--", position)) >= 0 and (end := text.find("-->", start)) >= 0:
        parts.append(text[position:start])
        position = end + len("-->")
    return ("".join(parts) + text[position:]).strip()


def reject_conflict_marker(line: MarkdownLine, source: object) -> None:
    """Raise BadFileError for the file `source` if `line` starts a merge conflict."""
    if line.text.startswith("<<<<<<< ") or line.text == "<<<<<<<":
        cause = "holds merge-conflict markers; resolve the conflict"
        raise BadFileError(source, cause, line.number)


def _scan_lines(texts: list[str], source: object) -> Iterator[MarkdownLine]:
    texts = [text.rstrip() for text in texts]
    # The shortest opener of each kind known to have no closer, which keeps the scan linear.
    unclosed: dict[str, int] = {}
    index = 0
    while index < len(texts):
        text = texts[index]
        index += 1
        if text.lstrip()[:1] in ("`", "~", "<"):
            reject_conflict_marker(MarkdownLine(index, text), source)
            fence = FENCE_PATTERN.match(text)
            opener = fence[1] if fence else "<!--" if _opens_comment(text) else ""
            if opener and len(opener) < unclosed.get(opener[0], len(opener) + 1):
                end = next(
                    (i for i in range(index, len(texts)) if _is_closer(opener, texts[i])), None
                )
                if end is not None:
                    if fence:
                        language = "".join(fence[2].lower().split()[:1])
                        yield from (
                            MarkdownLine(i + 1, texts[i], language) for i in range(index, end)
                        )
                    index = end + 1
                    continue
                unclosed[opener[0]] = len(opener)
        yield MarkdownLine(index, text)


def _opens_comment(text: str) -> bool:
    return text.lstrip().startswith("<!--") and "-->" not in text


def _is_closer(opener: str, text: str) -> bool:
    if opener == "<!--":
        return "-->" in text
    return opener in text and not text.lstrip().strip(opener[0])
