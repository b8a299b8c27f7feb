"""Formats rows as lines of text that fit a width. Colour is never the only indicator."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from fab.stage import STAGES
from fab.view.rows import ChangeRow, DisplayState
from fab.view.status_reader import StatusSnapshot
from supervisor import timestamps
from supervisor.text import truncate_line

# Each segment of a line is its text and the name of its style.
type StyledLine = list[tuple[str, str]]

_STATE_STYLES = {
    DisplayState.RUNNING: "cyan",
    DisplayState.WAITING: "yellow",
    DisplayState.DONE: "green",
    DisplayState.LANDED: "green",
    DisplayState.QUESTION: "bold yellow",
    DisplayState.BLOCKED: "bold yellow",
}
_COLUMNS = ("CHANGE", "IARHSP", "STAGE", "STATE", "WORKER", "HEALTH", "TIME", "↻", "COST")
_RIGHT_ALIGNED = ("TIME", "↻", "COST")
_DROP_ORDER = ("HEALTH", "WORKER", "↻", "STAGE", "COST", "TIME")
_MAX_WIDTHS = {"CHANGE": 32, "WORKER": 22}
# These keep the columns from moving as workers start and end.
_MIN_WIDTHS = {"STAGE": 7, "STATE": 8, "WORKER": 9, "HEALTH": 7, "TIME": 6}
_MIN_NAME_WIDTH = 18
_MIN_REASON_WIDTH = 26


def get_row_style(row: ChangeRow) -> str:
    """Return the name of the style for the state of `row`."""
    if row.needs_attention:
        return "bold yellow" if _STATE_STYLES.get(row.state) else "bold red"
    return _STATE_STYLES.get(row.state, "dim")


def format_short_name(change_name: str) -> str:
    """Return the id and slug of `change_name`, without its date."""
    return change_name.partition("-")[2].replace("-", " ", 1)


def format_row_label(row: ChangeRow) -> str:
    """Return the text of the CHANGE column for `row`."""
    return truncate_line(format_short_name(row.name) if row.change else row.name)


class TableLayout:
    """The column widths that fit `rows` into `width` characters.

    If `width` is None, nothing is truncated, and columns that are empty in every row are omitted.
    """

    def __init__(self, rows: Sequence[ChangeRow], width: int | None) -> None:
        cells = [_format_cells(row, time.time()) for row in rows]
        content_widths = {
            name: max((len(each[name]) for each in cells), default=0) for name in _COLUMNS
        }
        for name, size in _MIN_WIDTHS.items() if width else ():
            content_widths[name] = max(content_widths[name], size)
        self._widths = {name: max(size, len(name)) for name, size in content_widths.items() if size}
        self._reason_header = "REASON" if any(row.reason for row in rows) else ""
        # A running worker's transient reason does not displace other columns.
        persistent_reasons = (
            row.reason and (row.needs_attention or not row.running_attempts) for row in rows
        )
        reason_width = _MIN_REASON_WIDTH if any(persistent_reasons) else 0
        if width is None:
            return
        for name in _MAX_WIDTHS.keys() & self._widths.keys():
            self._widths[name] = min(self._widths[name], _MAX_WIDTHS[name])

        def get_overflow() -> int:
            return 2 + sum(size + 2 for size in self._widths.values()) + reason_width - width

        if (name_width := self._widths.get("CHANGE", 0)) > _MIN_NAME_WIDTH:
            self._widths["CHANGE"] = max(_MIN_NAME_WIDTH, name_width - max(0, get_overflow()))
        for name in _DROP_ORDER:
            if get_overflow() > 0:
                self._widths.pop(name, None)
        if name_width:
            self._widths["CHANGE"] = min(
                name_width, self._widths["CHANGE"] - min(0, get_overflow())
            )

    def render_header(self) -> StyledLine:
        """Return the line of column names."""
        return [
            (
                "  "
                + "".join(self._format_cell(name, name) for name in self._widths)
                + self._reason_header,
                "bold",
            )
        ]

    def render_row(self, row: ChangeRow, now_s: float) -> StyledLine:
        """Return the line for `row`, with its worker time counted up to the epoch time `now_s`."""
        cells, style = _format_cells(row, now_s), get_row_style(row)
        line = [("! " if row.needs_attention else "  ", style)]
        for name in self._widths:
            text = self._format_cell(name, cells[name])
            if name == "IARHSP":
                styles = {"✓": "green", "●": style, "✗": "red"}
                line += [("".join(run), styles.get(symbol, "dim")) for symbol, run in groupby(text)]
            else:
                line.append((text, style if name == "STATE" else ""))
        return [*line, (row.reason, "" if row.needs_attention else "dim")]

    def _format_cell(self, name: str, text: str) -> str:
        width = self._widths[name]
        text = text if len(text) <= width else text[: width - 1] + "…"
        return (text.rjust(width) if name in _RIGHT_ALIGNED else text.ljust(width)) + "  "


def format_headline(snapshot: StatusSnapshot) -> str:
    """Return the number of changes in each state, starting with those that need attention."""
    rows = snapshot.rows
    attention_ids = [row.change or "guard" for row in rows if row.needs_attention]
    counts = Counter(row.state for row in rows if not row.needs_attention)
    parts = [f"{count} {state}" for state, count in counts.items()]
    if attention_ids:
        id_list = " ".join(attention_ids[:3]) + (" …" if attention_ids[3:] else "")
        parts.insert(
            0, f"{len(attention_ids)} need{'s' * (len(attention_ids) == 1)} you ({id_list})"
        )
    for provider, until_s in snapshot.rate_limits.items():
        parts.append(f"{provider} held until {time.strftime('%H:%M', time.localtime(until_s))}")
    if cost_usd := sum(row.cost_usd or 0 for row in rows):
        parts.append(f"${cost_usd:,.2f}")
    return truncate_line(" · ".join(parts) or "no changes")


def format_hidden_columns(row: ChangeRow) -> str:
    """Return the values of the columns that a narrow table drops."""
    cells = _format_cells(row, 0) | {"↻": f"rework {row.rework_count}" if row.rework_count else ""}
    return " · ".join(filter(None, map(cells.get, ("STAGE", "WORKER", "HEALTH", "↻", "COST"))))


def _format_cells(row: ChangeRow, now_s: float) -> dict[str, str]:
    time_s = row.get_worker_time(now_s)
    values = (
        format_row_label(row),
        "".join(_get_stage_symbol(row, stage) for stage in STAGES if row.progress),
        row.stage,
        row.state,
        row.worker and truncate_line(row.worker),
        row.health,
        timestamps.format_duration(time_s) if time_s else "",
        str(row.rework_count or ""),
        "" if row.cost_usd is None else f"${row.cost_usd:.2f}",
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _get_stage_symbol(row: ChangeRow, stage: str) -> str:
    if symbol := {"done": "✓", "skipped": "-", "failed": "✗"}.get(row.progress[stage]):
        return symbol
    return "●" if stage == row.stage else "·"
