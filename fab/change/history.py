"""`.history.jsonl`: the append-only event log of a change."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fab.change.json_encoding import encode_json
from fab.change.resolve import Change
from supervisor import timestamps
from supervisor.storage import files


def append_history_event(change: Change, event: str, **fields: object) -> None:
    """Append `event` to the history. `fields` that are "" or None are omitted."""
    files.append_lines(change.history_path, format_history_line(event, **fields))


def format_history_line(event: str, **fields: object) -> str:
    """Return the JSON line for `event`, without the empty `fields`. `ts` defaults to now."""
    entry = {name: value for name, value in fields.items() if value not in ("", None)}
    entry = {"event": event, "ts": timestamps.format_timestamp()} | entry
    return encode_json(entry, sort_keys=True, separators=(",", ":")) + "\n"


def read_history_events(change: Change, event: str) -> list[dict[str, Any]]:
    """Return the entries of the type `event` in the history of `change`."""
    return read_events(change.history_path, event)


def read_events(path: Path, event: str) -> list[dict[str, Any]]:
    """Return the entries of the type `event`, ignoring lines that are not JSON objects."""
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    entries, marker = [], f'"{event}"'.encode()
    for line in lines:
        with suppress(ValueError, RecursionError):
            if marker in line and isinstance(entry := json.loads(line), dict):
                entries.append(entry)
    return [entry for entry in entries if entry.get("event") == event]


def get_elapsed_seconds(timestamp: object, now_s: float) -> int | None:
    """Return the whole seconds from `timestamp` to `now_s`, or None if `timestamp` is invalid."""
    try:
        return max(0, int(now_s - timestamps.parse_timestamp(str(timestamp))))
    except ValueError:
        return None
