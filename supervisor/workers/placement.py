"""The placement of a worker's pane: a column to the right of its caller, or a window. No I/O.

The column is created once, and later workers are stacked in it. No other pane is moved or resized.
"""

from collections.abc import Sequence
from dataclasses import dataclass

WINDOW_SIZE_ARGS = ("-x", "200", "-y", "50")


@dataclass(frozen=True)
class PaneGeometry:
    """A pane of the caller's window."""

    id: str
    columns: int
    rows: int
    is_worker: bool = False


@dataclass(frozen=True)
class PaneSplit:
    """A split of the pane `target`, and the size of the new pane."""

    target: str
    is_horizontal: bool
    columns: int
    rows: int

    @property
    def command(self) -> tuple[str, ...]:
        """The tmux command that makes the split."""
        direction, cells = ("-h", self.columns) if self.is_horizontal else ("-v", self.rows)
        return ("split-window", "-d", direction, "-l", str(cells), "-t", self.target)

    def check_minimum_size(self, min_cols: int, min_rows: int) -> str:
        """Return a message if the new pane would be too small, else an empty string."""
        if self.columns >= min_cols and self.rows >= min_rows:
            return ""
        return (
            f"a split would be {self.columns}x{self.rows}, below the {min_cols}x{min_rows} of "
            "dispatch.min_cols and dispatch.min_rows"
        )


def plan_next_split(
    caller: PaneGeometry, panes: Sequence[PaneGeometry], column_percent: int
) -> PaneSplit:
    """Halve the last worker's pane, or else take `column_percent` of `caller`.

    The border between two panes takes one cell.
    """
    if last := next((pane for pane in reversed(panes) if pane.is_worker), None):
        return PaneSplit(last.id, False, last.columns, (last.rows - 1) // 2)
    columns = min(caller.columns * column_percent // 100, caller.columns - 2)
    return PaneSplit(caller.id, True, columns, caller.rows)
