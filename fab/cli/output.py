"""Output helpers shared by all commands."""

import sys
from collections.abc import Sequence

from supervisor.text import strip_control_characters


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    import json

    print(json.dumps(value, indent=2, ensure_ascii=False))


def print_json_line(value: object) -> None:
    """Print `value` as compact JSON on one line."""
    import json

    print(json.dumps(value, separators=(",", ":"), ensure_ascii=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print `header` and `rows` as left-aligned columns, two spaces apart."""
    cells = [
        [strip_control_characters(str(cell)).replace("\n", " ") for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def format_screen_snippet(snippet: str) -> str:
    """Return the last lines of a pane's screen under a heading, or "" if `snippet` is empty."""
    return snippet and f"--- last 20 lines ---\n{snippet}"


def print_warning(message: str) -> None:
    """Print `message` to stderr as a warning, without control characters."""
    print(f"warning: {strip_control_characters(message)}", file=sys.stderr)
