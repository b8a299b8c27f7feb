"""The table rows of an index: building them from a directory, and reading them from text."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fab.memory.page import HTML_SUFFIXES, MemoryPage
from fab.memory.tree import MemoryDirectory

EMPTY_CELL = "—"
# Groups: the link cell, its target and the description cell.
ROW_PATTERN = re.compile(
    r"^[ \t]*\|[ \t]*(\[(?:\\\||[^|\n])*?\]\(((?:[^()|\n]|\([^()|\n]*\)){1,1000}+)\)[^|\n]*)"
    r"(?:\|((?:\\\||[^|\n])*))?",
    re.M,
)


class IndexRow(NamedTuple):
    """A row. `description` is "" if the target has none."""

    label: str
    target: str
    description: str


def parse_rows(text: str) -> list[tuple[str, str]]:
    """Return the link target and the description cell of each table row in `text`."""
    return [(target.strip(), cell.strip()) for _, target, cell in ROW_PATTERN.findall(text)]


def render_table(column: str, rows: Iterable[IndexRow]) -> str:
    """Return a table of `rows`, whose first column has the heading `column`."""
    header = f"| {column} | Description |\n|{'-' * (len(column) + 2)}|-------------|\n"
    return header + "".join(
        f"| [{label}]({target}) | {text or EMPTY_CELL} |\n" for label, target, text in rows
    )


def build_file_rows(directory: MemoryDirectory) -> list[IndexRow]:
    """Return the rows of the topics or, in a superseded `directory`, of its subdirectories."""
    if directory.is_superseded:
        return [
            IndexRow(f"{child.name}/", f"{child.name}/", _format_file_count(child))
            for child in directory.children
        ]
    root, rows = directory.root, []
    for name, page in directory.topics.items():
        label, description = name.removesuffix(".md"), page.description
        is_titled = not (description.text or root.has_default_layout)
        if is_titled or name.lower().endswith(HTML_SUFFIXES):
            label = page.title or label
        text = (
            description.unescaped_text if root.formats.index_unescapes_quotes else description.text
        )
        if not root.has_default_layout:
            label, text = label.replace("|", "\\|"), text.replace("|", "\\|")
        rows.append(IndexRow(label, name, text))
    return rows


def build_directory_rows(
    directory: MemoryDirectory, pages: Mapping[tuple[str, ...], MemoryPage]
) -> list[IndexRow]:
    """Return the rows of the subdirectories. `pages` maps a directory's `parts` to its index."""
    root, rows = directory.root, []
    for child in directory.indexed_children:
        description = pages[child.parts].description
        if child.is_superseded:
            text = _format_versions(child) or _format_file_count(child)
        elif root.formats.index_unescapes_quotes:
            text = description.unescaped_text
        else:
            text = description.escaped_text
        if not (root.has_default_layout or (root.is_memory and not directory.parts)):
            text = text.replace("|", "\\|")
        rows.append(IndexRow(child.name, f"{child.name}/{child.index_name}", text))
    return rows


def _count_files(directory: MemoryDirectory) -> int:
    return sum(each.superseded_count for each in directory.walk())


def _format_file_count(directory: MemoryDirectory) -> str:
    return f"Superseded — {_count_files(directory)} files"


def _format_versions(directory: MemoryDirectory) -> str:
    """Summarize the subdirectories if all are named as versions, such as v2. Else return ""."""
    names = [child.name for child in directory.children]
    if not (names and all(re.fullmatch(r"v\d{1,9}", name) for name in names)):
        return ""
    names.sort(key=lambda name: int(name[1:]))
    span = f"{names[0]}–{names[-1]}"
    return f"{len(names)} superseded versions ({span}), {_count_files(directory)} files"
