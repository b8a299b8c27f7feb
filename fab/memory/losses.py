"""The content that regenerating an index would lose."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fab.memory.rows import EMPTY_CELL, parse_rows

# A row with this comment records a removed file on purpose.
HISTORICAL_MARKER = "<!-- fab docs-index:historical -->"
_GROUP = re.compile(r"^[ \t]*###? +(\S.*)", re.M)


@dataclass(frozen=True)
class ContentLoss:
    """Content of the index at `path` that regeneration would remove."""

    category: str
    path: str
    detail: str


def find_content_losses(
    path: str, old: str, new: str, is_missing: Callable[[str], bool], *, is_root: bool
) -> Iterator[ContentLoss]:
    """Yield the content of `old` that is in neither `new` nor any other file.

    `is_missing` receives the link target of a table row.
    """
    rows, listed = parse_rows(old), dict(parse_rows(new))
    for target, cell in rows:
        if listed.get(target) == EMPTY_CELL and cell not in ("", EMPTY_CELL):
            yield ContentLoss("description", path, cell)
    for target, _ in rows:
        if target not in listed and is_missing(target):
            yield ContentLoss("tombstone", path, target)
    kept_headings = {"Sub-Domains", *map(str.strip, _GROUP.findall(new))}
    for heading in map(str.strip, _GROUP.findall(old) if is_root else ()):
        if heading not in kept_headings:
            yield ContentLoss("grouping", path, heading)
