"""The widgets of `fab top`. They receive text as `Text`, so none is parsed as markup."""

import time
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.geometry import Region, Size
from textual.message import Message
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from fab.view.rows import ChangeRow
from fab.view.table import StyledLine, TableLayout
from supervisor.text import strip_control_characters


def build_rich_text(lines: Sequence[StyledLine]) -> Text:
    """Join styled `lines` into one `Text`."""
    return Text("\n").join(Text.assemble(*line) for line in lines)


class ChangeTable(ScrollView, can_focus=True):
    """The table of changes. It draws only visible lines, and the cursor follows its change."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move(-1000000)", show=False),
        Binding("end", "move(1000000)", show=False),
    ]

    class Moved(Message):
        """The message posted when the selected row may have changed."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[ChangeRow] = ()
        self._table_layout = TableLayout((), None)
        self._cursor = 0
        self._has_user_moved = False

    @property
    def selected_row(self) -> ChangeRow | None:
        """The row under the cursor, or None if the table is empty."""
        return self.rows[self._cursor] if self.rows else None

    def show_rows(self, rows: Sequence[ChangeRow]) -> None:
        """Display `rows`. The cursor stays on the first row until the user moves it."""
        name = self.selected_row.name if self.selected_row and self._has_user_moved else None
        self.rows = rows
        self.virtual_size = Size(0, len(rows) + 1)
        self.on_resize()
        indexes = (index for index, row in enumerate(rows) if row.name == name)
        self._set_cursor(next(indexes, self._cursor if self._has_user_moved else 0))

    def refresh_timers(self) -> None:
        """Redraw the visible rows that have a running worker, whose time advances."""
        first_index = self.scroll_offset.y
        for y, row in enumerate(self.rows[first_index : first_index + self.size.height], 1):
            if row.running_attempts:
                self.refresh(Region(0, y, self.size.width, 1))

    def on_resize(self) -> None:
        """Fit the columns to the current width."""
        self._table_layout = TableLayout(self.rows, self.size.width - 1)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        """Select the clicked row."""
        if event.y:
            self.action_move(self.scroll_offset.y + event.y - 1 - self._cursor)

    def action_move(self, delta: int) -> None:
        """Move the cursor by `delta` rows."""
        self._has_user_moved = True
        self._set_cursor(self._cursor + delta)

    def action_page(self, delta: int) -> None:
        """Move the cursor by `delta` pages."""
        self.action_move(delta * max(1, self.size.height - 2))

    def render_line(self, y: int) -> Strip:
        """Render the visible line `y`. Line 0 is the header."""
        index, width = self.scroll_offset.y + y - 1, self.scrollable_content_region.width
        if index >= len(self.rows):
            return Strip.blank(width, self.rich_style)
        line = (
            self._table_layout.render_row(self.rows[index], time.time())
            if y
            else self._table_layout.render_header()
        )
        text = Text.assemble(*line)
        if y and index == self._cursor:
            text = Text(text.plain, "reverse bold")
        text.truncate(width, overflow="ellipsis", pad=True)
        return Strip(text.render(self.app.console)).apply_style(
            self.rich_style + self.app.console.get_style(text.style or "none")
        )

    def _set_cursor(self, index: int) -> None:
        index = max(0, min(index, len(self.rows) - 1))
        if index != self._cursor:
            self._cursor = index
            self.scroll_to_region(Region(0, index, 1, 2), animate=False, immediate=True)
            self.refresh()
        self.post_message(self.Moved())


class Dialog(ModalScreen[str | None]):
    """A modal dialog that returns one of `keys`, or a typed line if `keys` is empty."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, title: str, body: str, hint: str, keys: str = "") -> None:
        super().__init__()
        self._texts = [Text(strip_control_characters(each)) for each in (title, body, hint)]
        self._keys = keys

    def compose(self) -> ComposeResult:
        """Yield the body, and an input field if there are no `keys`."""
        title, body, hint = self._texts
        with Vertical() as container:
            container.border_title, container.border_subtitle = title, hint
            with VerticalScroll():
                yield Static(body)
            if not self._keys:
                yield Input(placeholder="Your answer", compact=True)

    def on_mount(self) -> None:
        """Focus the input field, or else the body."""
        self.query_one(VerticalScroll if self._keys else Input).focus()

    def on_key(self, event: events.Key) -> None:
        """Close with the pressed key if it is one of `keys`, or with None for `n` and `q`."""
        if self._keys and event.key in (*self._keys, "n", "q"):
            event.stop()
            self.dismiss(event.key if event.key in self._keys else None)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """Close with the typed line."""
        self.dismiss(event.value)
