"""`fab/changes/archive/index.md`: a line for each archived change, newest first."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from fab.change.resolve import ARCHIVE_DIR, Change, list_archive_directories
from fab.project import Project
from supervisor.storage import files

_HEADER = "# Archive Index\n\n"
_NO_DESCRIPTION = "(no description — pre-index archive)"
_ENTRY = re.compile(r"^[-*+][ \t]+\*\*(.+?)\*\*.*\n", re.M)


def add_index_entries(project: Project, titles: Mapping[str, str]) -> str:
    """Insert a line for each name in `titles`, the last at the top. Return "created" or "updated".

    The archived changes that the index lacks are appended.
    """
    path = _get_index_path(project)
    old_text = _read_index(path)
    text = _remove_entries(old_text, titles) if old_text.strip() else _HEADER
    if not _ENTRY.search(text) and not text.endswith("\n\n"):
        text += "\n"
    offset = first.start() if (first := _ENTRY.search(text)) else len(text)
    entries = (_format_entry(name, " ".join(titles[name].split())) for name in [*titles][::-1])
    text = text[:offset] + "".join(entries) + text[offset:]
    listed = set(_ENTRY.findall(text))
    text += "".join(
        _format_entry(archived.name, _NO_DESCRIPTION)
        for archived in list_archive_directories(project)
        if archived.name not in listed
    )
    files.write_text(path, text)
    return "updated" if old_text else "created"


def read_index_titles(project: Project) -> dict[str, str]:
    """Return the description of each change in the index, by name."""
    entries = _ENTRY.finditer(_read_index(_get_index_path(project)))
    return {entry[1]: entry[0].partition("** — ")[2].strip() for entry in entries}


def remove_index_entry(change: Change) -> str:
    """Remove `change` from the index, and return "removed" or "not_found"."""
    path = _get_index_path(change.project)
    old_text = _read_index(path)
    text = _remove_entries(old_text, [change.name])
    if text == old_text:
        return "not_found"
    files.write_text(path, text)
    return "removed"


def _get_index_path(project: Project) -> Path:
    return project.changes_dir / ARCHIVE_DIR / "index.md"


def _read_index(path: Path) -> str:
    return files.read_text(path).removesuffix("\n") + "\n" if path.exists() else ""


def _remove_entries(text: str, names: Collection[str]) -> str:
    return _ENTRY.sub(lambda entry: "" if entry[1] in names else entry[0], text)


def _format_entry(name: str, description: str) -> str:
    return f"- **{name}** — {description}\n"
