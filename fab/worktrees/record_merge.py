"""Merging the files in which each line is a record: the backlog, and the archive's ledger."""

import re

from fab.memory.line_merge import merge_lines

_PATHS = ("fab/backlog.md", "fab/changes/archive.jsonl", "fab/changes/archive/index.md")
_RECORD_ID = re.compile(
    r'\ufeff?(?:[-*+]\s+\[[\sx]\]\s+\[(\w{4})\]|\{.*?"name":\s*"([^"]+)"|[-*+]\s+\*\*(.+?)\*\*)',
    re.I,
)
_CHECKBOX = re.compile(r"^(\ufeff?[-*+]\s+)\[[\sx]\]", re.I)


def is_record_file(relative_path: str) -> bool:
    """Return True if `merge_records` resolves the conflicts of the project's `relative_path`."""
    return relative_path in _PATHS


def merge_records(base: str, ours: str, theirs: str) -> str:
    """Apply the edits of both sides to `base`, even adjacent ones. Those of `theirs` come first."""
    newline = "\r\n" if "\r\n" in theirs else "\n"
    base, ours, theirs = (
        text.replace("\r\n", "\n").removesuffix("\n") + "\n" * bool(text)
        for text in (base, ours, theirs)
    )
    merged = merge_lines(base, theirs, ours, "keep-all").split("\n")
    return newline.join(_merge_duplicates(merged, base.split("\n")))


def _merge_duplicates(lines: list[str], base_lines: list[str]) -> list[str]:
    """Join two versions of a record, unless both sides have changed its text differently."""
    original = set(map(_clear_checkbox, base_lines))
    merged: list[str] = []
    indexes: dict[tuple[str, ...], int] = {}
    for line in lines:
        match = _RECORD_ID.match(line)
        index = indexes.setdefault(match.groups(), len(merged)) if match else len(merged)
        versions = [*merged[index : index + 1], line]
        edited = {_clear_checkbox(each) for each in versions} - original
        if len(versions) == 1 or len(edited) > 1:
            merged.append(line)
            continue
        is_done = any(each != _clear_checkbox(each) for each in versions)
        text = edited.pop() if edited else line
        merged[index] = _CHECKBOX.sub(r"\1[x]", text) if is_done else text
    return merged


def _clear_checkbox(line: str) -> str:
    return _CHECKBOX.sub(r"\1[ ]", line)
