"""`fab/backlog.md`: planned changes, each a checkbox with the id that its change will have."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fab.change.markdown import read_document
from fab.project import Project
from supervisor.storage import files
from supervisor.text import strip_control_characters

_ITEM = re.compile(r"[-*+]\s+\[([\sx])\]\s+\[([a-z0-9]{4})\](.*)", re.I)
_TAGS = re.compile(r"\s*(\[[A-Z][A-Z\d]*-\d+\]\s*)?(\(BUG\)\s*)?(\d{4}-\d\d-\d\d:\s*)?", re.I)


class BacklogItem(NamedTuple):
    """One item. `text` includes continuation lines and omits the issue tag, `(BUG)` and date."""

    id: str
    text: str
    is_done: bool
    line_number: int


def read_backlog(project: Project) -> list[BacklogItem]:
    """Return the items in file order, or an empty list if there is no backlog."""
    document = read_document(get_backlog_path(project))
    items: list[tuple[re.Match[str], int, list[str]]] = []
    in_item = False
    for line in document.lines if document else ():
        text = strip_control_characters(line.text)
        if line.fence is None and (item := _ITEM.match(text)):
            items.append((item, line.number, [_TAGS.sub("", item[3], count=1)]))
            in_item = True
        elif in_item and text[:1].isspace() and not text.lstrip().startswith("- ["):
            items[-1][2].append(text.strip())
        else:
            in_item = False
    return [
        BacklogItem(item[2].lower(), " ".join(parts).strip(), item[1] in "xX", number)
        for item, number, parts in items
    ]


def mark_done(project: Project, change_ids: Sequence[str]) -> dict[str, str]:
    """Check the first item of each of `change_ids`, and leave every other byte unchanged.

    Return "marked" or "already" for each id that has an item. The caller must hold
    `lock_change_directories`.
    """
    items_by_id = {item.id: item for item in reversed(read_backlog(project))}
    items = {each: items_by_id[each.lower()] for each in change_ids if each.lower() in items_by_id}
    if indexes := [item.line_number - 1 for item in items.values() if not item.is_done]:
        path = get_backlog_path(project)
        lines = path.read_bytes().splitlines(keepends=True)
        for index in indexes:
            # A colour code has an opening bracket too.
            lines[index] = re.sub(rb"(?<!\x1b)\[.+?\]", b"[x]", lines[index], count=1)
        files.write_atomic(path, b"".join(lines))
    return {each: "already" if item.is_done else "marked" for each, item in items.items()}


def get_backlog_path(project: Project) -> Path:
    """Return the path of the project's backlog file."""
    return project.fab_dir / "backlog.md"
