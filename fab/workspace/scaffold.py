"""A new project's initial files, and the fragments that are merged into the user's files."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from fab.claude_settings import format_settings, parse_settings
from fab.formats import Formats
from fab.workspace.file_transaction import FileTransaction
from supervisor.errors import BadFileError
from supervisor.storage import files

_FRAGMENT_PREFIX = "fragment-"


def plan_scaffold(
    transaction: FileTransaction, kit: Path, formats: Formats, *, claude: bool
) -> Iterator[str]:
    """Schedule the missing files and fragments, and yield a line for each changed file.

    `claude` is whether to include the files under `.claude`.
    """
    scaffold = kit / "scaffold"
    for source in sorted(path for path in scaffold.rglob("*") if path.is_file()):
        name = source.relative_to(scaffold).with_name(source.name.removeprefix(_FRAGMENT_PREFIX))
        if name.parts[0] == ".claude" and not claude:
            continue
        if name.is_relative_to("fab/changes/archive") and formats.archive_ledger:
            name = Path("fab/changes", name.name)
            if (transaction.root / name.parent).is_dir():
                continue
        path, text = transaction.root / name, files.read_text(source)
        if transaction.create_file(path, text):
            yield f"Created {name}"
        elif source.name.startswith(_FRAGMENT_PREFIX):
            old_text = transaction.read_file(path) or ""
            new_text = (
                merge_json(old_text, text, path)
                if path.suffix == ".json"
                else merge_lines(old_text, text)
            )
            if transaction.write_file(path, new_text):
                yield f"Updated {name}"


def merge_lines(text: str, fragment: str) -> str:
    """Append the lines of `fragment` that `text` lacks. A variable that `text` sets is kept."""
    line_keys = [_get_line_key(line) for line in text.splitlines()]
    heading = [
        line for line in fragment.splitlines() if line.startswith("#") and line not in line_keys
    ]
    rules = [line for line in fragment.splitlines() if line.strip() and not line.startswith("#")]
    added = []
    for previous, rule in pairwise(["", *rules]):
        # In a .gitignore the last match wins, so an exception counts only after its rule.
        start = (
            len(line_keys) - line_keys[::-1].index(_get_line_key(previous))
            if previous and rule[0] == "!"
            else 0
        )
        if _get_line_key(rule) not in line_keys[start:]:
            line_keys.append(_get_line_key(rule))
            added.append(rule)
    if not added:
        return text
    leading_lines = [text.removesuffix("\n"), ""] if text else []
    return "\n".join([*leading_lines, *heading, *added]) + "\n"


def _get_line_key(line: str) -> str:
    variable = re.match(r"\s*export\s+(\w+=)", line)
    return variable[1] if variable else line.strip()


def merge_json(text: str, fragment: str, path: Path) -> str:
    """Add the keys and list items of `fragment` that `text` lacks. `path` is for errors."""
    existing = parse_settings(text, path)
    merged = _merge_values(existing, json.loads(fragment), path, ())
    return text if merged == existing else format_settings(merged, text)


def _merge_values(existing: Any, defaults: Any, path: Path, keys: tuple[str, ...]) -> Any:
    if existing is None:
        return defaults
    if isinstance(defaults, list) and isinstance(existing, list):
        return existing + [item for item in defaults if item not in existing]
    if isinstance(defaults, dict) and isinstance(existing, dict):
        return existing | {
            key: _merge_values(existing.get(key), value, path, (*keys, key))
            for key, value in defaults.items()
        }
    if isinstance(defaults, list | dict):
        kind = "a list" if isinstance(defaults, list) else "an object"
        raise BadFileError(path, f'"{".".join(keys)}" should be {kind}; correct it')
    return existing
