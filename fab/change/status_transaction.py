"""The only writer of `.status.yaml`. It updates the status and the history under one lock."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fab.change import history
from fab.change.resolve import Change
from fab.change.status import TEXT_KEYS, Status, build_status, parse_status, read_status_text
from supervisor import timestamps
from supervisor.storage import files
from supervisor.storage.yaml import PlainScalar


class StatusTransaction:
    """Pending edits to a status file. `original` is the status as it was read."""

    def __init__(self, text: str, source: Path) -> None:
        self.text, self.source = text, source
        self.original = parse_status(text, source)
        self.fields = dict(self.original.fields)
        self.history = ""

    @property
    def is_modified(self) -> bool:
        """Whether `fields` differs from the original."""
        return self.fields != self.original.fields

    @property
    def status(self) -> Status:
        """The status with the pending edits applied."""
        return (
            build_status(self.fields, self.text, self.source) if self.is_modified else self.original
        )

    def merge_fields(self, key: str, values: Mapping[str, Any]) -> None:
        """Merge `values` into the top-level mapping `key`."""
        self.fields[key] = {**(self.fields.get(key) or {}), **values}

    def append_history(self, event: str, **fields: object) -> None:
        """Queue a history line, to be written when the transaction is saved."""
        self.history += history.format_history_line(event, **fields)

    def render_text(self) -> str:
        """Return the new file text, in which only the lines of edited fields differ."""
        from supervisor.storage.yaml.edit import rewrite_document

        fields = self.fields
        if "checklist" in fields:
            plan = fields.get("plan") or self.original.plan._asdict()
            fields = {"plan" if key == "checklist" else key: value for key, value in fields.items()}
            fields["plan"] = plan
        if "indicative" in (fields.get("confidence") or {}):
            fields["confidence"] = dict(fields["confidence"])
            del fields["confidence"]["indicative"]
        for key in ("summary", "depends_on"):
            if not fields.get(key):
                fields.pop(key, None)
        fields.pop("last_updated", None)
        fields["last_updated"] = PlainScalar(timestamps.format_timestamp())
        self.fields = fields
        return rewrite_document(self.text, fields, self.source, TEXT_KEYS)


@contextmanager
def edit_status(change: Change) -> Iterator[StatusTransaction]:
    """Yield a transaction under the status lock, and save its edits unless the block raises."""
    if not change.status_path.exists():
        read_status_text(change)  # Raises before a lock file is created in the directory.
    with files.lock_file(change.lock_path):
        transaction = StatusTransaction(read_status_text(change), change.status_path)
        yield transaction
        if not transaction.is_modified:
            if transaction.history:
                files.append_lines(change.history_path, transaction.history)
        elif transaction.history:
            _save_with_history(change, transaction.render_text(), transaction.history)
        else:
            files.write_text(change.status_path, transaction.render_text())


def _save_with_history(change: Change, text: str, history_lines: str) -> None:
    """Write the status, then the history, so a crash can lose a line but not add a false one.

    A hard link to the old status allows a rollback when the disk has no space for the history.
    """
    path = files.resolve_symlink(change.status_path)
    backup_path = path.with_name(".fab-tmp-undo")
    backup_path.unlink(missing_ok=True)
    try:
        os.link(path, backup_path)
    except OSError:  # FAT and some network file systems have no hard links.
        files.write_atomic(backup_path, path.read_bytes(), path.stat().st_mode & 0o777, sync=False)
    try:
        files.write_text(path, text)
        files.append_lines(change.history_path, history_lines)
    except OSError:
        os.replace(backup_path, path)
        raise
    finally:
        backup_path.unlink(missing_ok=True)
