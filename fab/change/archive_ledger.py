"""`fab/changes/archive.jsonl`: one JSON line for each change whose directory is in git history."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fab.change.json_encoding import encode_json
from fab.project import Project
from supervisor.errors import BadFileError
from supervisor.storage import files

LEDGER_FILE = "fab/changes/archive.jsonl"
_MAX_BYTES = 256 << 20


class LedgerRecord(NamedTuple):
    """One line. The field names are the stored keys; `path` is the directory that was deleted."""

    id: str
    name: str
    title: str
    summary: str
    prs: Sequence[str]
    path: str


def get_ledger_path(project: Project) -> Path:
    """Return the path of the project's ledger."""
    return project.root / LEDGER_FILE


def read_ledger(project: Project) -> list[LedgerRecord]:
    """Return the records in file order, or an empty list if there is no ledger."""
    return [record for _, record in _read_lines(get_ledger_path(project)) if record]


def update_ledger(
    project: Project, added: Sequence[LedgerRecord] = (), removed_names: Collection[str] = ()
) -> None:
    """Remove the lines of `removed_names`, and append `added`. Other lines stay as they are.

    An added record replaces an earlier one of the same name.
    """
    from fab.formats import get_formats

    path, names = get_ledger_path(project), {*removed_names, *(record.name for record in added)}
    lines = [line for line, record in _read_lines(path) if not record or record.name not in names]
    escape_html = get_formats(project).archive_ledger_escapes_html
    lines += (
        encode_json(record._asdict(), escape_html=escape_html, separators=(",", ":"))
        for record in added
    )
    files.write_text(path, "".join(f"{line}\n" for line in lines))


def _read_lines(path: Path) -> Iterator[tuple[str, LedgerRecord | None]]:
    """Yield each line with its record, which is None for a blank line."""
    try:
        text = files.read_text(path, _MAX_BYTES)
    except FileNotFoundError, NotADirectoryError:
        return
    for number, line in enumerate(text.removesuffix("\n").split("\n") if text else (), 1):
        try:
            record = _parse_record(line) if line.strip() else None
        except (ValueError, RecursionError) as error:
            is_conflict = line.startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||"))
            cause = (
                "has a conflict marker; delete the markers and keep the lines of both sides"
                if is_conflict
                else f"is not an archive record ({getattr(error, 'msg', error)}); correct the line"
            )
            raise BadFileError(path, cause, number) from None
        yield line, record


def _parse_record(line: str) -> LedgerRecord:
    fields = json.loads(line)
    if not isinstance(fields, dict):
        raise ValueError("expected a JSON object")
    record = LedgerRecord(*(fields.get(key) or "" for key in LedgerRecord._fields))
    if not all(isinstance(value, str) for value in (*record[:4], record.path)):
        raise ValueError("`id`, `name`, `title`, `summary` and `path` must be strings")
    if not (isinstance(record.prs, list | str) and all(isinstance(url, str) for url in record.prs)):
        raise ValueError("`prs` must be a list of strings")
    if record.name in ("", ".", "..") or not set(record.name).isdisjoint("/\\\0\n"):
        raise ValueError("`name` must be a directory name")
    return record
