"""The interactive screen of `fab top`."""

from contextlib import suppress
from typing import ClassVar

from anyio import to_thread
from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Static

from fab.view import actions, detail
from fab.view.refresh_loop import run_refresh_loop
from fab.view.rows import ChangeRow
from fab.view.status_reader import StatusReader, StatusSnapshot
from fab.view.table import format_headline, format_row_label
from fab.view.widgets import ChangeTable, Dialog, build_rich_text
from readiness.errors import PaneError
from supervisor.errors import FabError
from supervisor.system.watcher import EventWatcher
from supervisor.text import strip_control_characters

_KEY_LABELS = {
    "enter": "pane",
    "a": "answer",
    "g": "guard",
    "r": "retry",
    "x": "kill",
    "z": "zoom",
    "q": "quit",
}
_MAX_OUTPUT_LINES = 200


class TopApp(App[None]):
    """The table of changes from `reader`, above the details and output of the selected one."""

    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"on_row('{_KEY_LABELS[key]}')") for key in ("enter", "a", "g", "r", "x")),
        Binding("z", "zoom"),
        Binding("q,ctrl+c", "quit"),
    ]

    def __init__(self, reader: StatusReader) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self._reader = reader
        self._table = ChangeTable()
        self._headline = Static(id="headline")
        self._snapshot: StatusSnapshot | None = None
        self._panels = {name: VerticalScroll(id=name) for name in ("details", "output")}
        self._bodies = {name: Static() for name in self._panels}
        self._panel_contents: dict[str, tuple[str, Text]] = {}
        self._detail_row: ChangeRow | None = None

    def compose(self) -> ComposeResult:
        """Yield the headline, the table, the two panels and the key hints."""
        yield self._headline
        yield self._table
        with Horizontal(id="detail"):
            for name, panel in self._panels.items():
                with panel:
                    yield self._bodies[name]
        keys = (((key, "bold cyan"), f" {label}  ") for key, label in _KEY_LABELS.items())
        yield Static(Text.assemble(*(part for key in keys for part in key)), id="keys")

    def on_mount(self) -> None:
        """Start the refresh loop and the one-second timer."""
        self._watch_status()
        self.set_interval(1, self._handle_tick)

    def on_change_table_moved(self) -> None:
        """Update the panels if the selected row has changed."""
        if self._table.selected_row != self._detail_row:
            self._detail_row = self._table.selected_row
            self._show_details()
            self._show_output()

    def action_zoom(self) -> None:
        """Toggle between the full layout and the panels alone."""
        self.screen.toggle_class("zoomed")
        visible_panels = [panel for panel in self._panels.values() if panel.display]
        (visible_panels[-1] if self.screen.has_class("zoomed") else self._table).focus()

    @work
    async def action_on_row(self, name: str) -> None:
        """Run the action `name` on the row selected at the key press, even if the table changes."""
        if (row := self._table.selected_row) is None:
            return
        handlers = {
            "pane": self._switch_to_pane,
            "answer": self._answer_question,
            "guard": self._review_request,
            "retry": self._retry_change,
            "kill": self._kill_workers,
        }
        try:
            if message := await handlers[name](row):
                self.notify(strip_control_characters(message), markup=False, timeout=8)
        except (FabError, PaneError, OSError) as error:
            self.notify(
                strip_control_characters(str(error)), severity="warning", markup=False, timeout=8
            )

    async def _switch_to_pane(self, row: ChangeRow) -> str:
        return await actions.switch_to_pane(row)

    async def _answer_question(self, row: ChangeRow) -> str | None:
        dialog = Dialog(
            f"{format_row_label(row)} asks",
            actions.get_open_question(row),
            "enter: send · esc: cancel",
        )
        text = await self.push_screen_wait(dialog)
        return text and await to_thread.run_sync(actions.answer_question, row, text)

    async def _review_request(self, row: ChangeRow) -> str | None:
        request = actions.get_pending_request(row)
        body = f"{request.escaped_command}\n\nin {request.cwd}\n{request.reason}"
        dialog = Dialog("Let this run, once?", body, "y: approve · d: deny · esc: cancel", "yd")
        key = await self.push_screen_wait(dialog)
        decide = actions.approve_command if key == "y" else actions.deny_command
        return key and await to_thread.run_sync(decide, self._reader.project, request)

    async def _retry_change(self, row: ChangeRow) -> str | None:
        command = " ".join(["fab", *actions.build_retry_args(row)])
        # Retrying a stopped change is routine. Starting any other incurs cost, so confirm it.
        if not (row.needs_attention and row.stored_state and row.stored_state.run_state.name):
            dialog = Dialog(f"Run {format_row_label(row)}?", command, "y: run · esc: cancel", "y")
            if await self.push_screen_wait(dialog) is None:
                return None
        return await to_thread.run_sync(actions.retry_change, row)

    async def _kill_workers(self, row: ChangeRow) -> str | None:
        if not row.running_attempts:
            raise FabError(f"{row.change or row.name} has no worker running")
        body = "\n".join(
            f"{observation.dispatch} ({observation.record.label})"
            for observation in row.running_attempts
        )
        if row.runtime_state.has_owner_process:
            body += "\n\nIts run restarts a killed worker once, and stops the change after that."
        dialog = Dialog(
            f"Kill the worker of {format_row_label(row)}?", body, "y: kill · esc: cancel", "y"
        )
        return await self.push_screen_wait(dialog) and await actions.kill_workers(row)

    @work
    async def _watch_status(self) -> None:
        with EventWatcher() as watcher:
            await run_refresh_loop(self._reader, watcher, self._show_snapshot)

    def _show_snapshot(self, snapshot: StatusSnapshot) -> None:
        if snapshot != self._snapshot:
            self._snapshot = snapshot
            name = strip_control_characters(self._reader.project.root.name)
            text = Text.assemble((name, "bold"), "  ", format_headline(snapshot))
            self._headline.update(text, layout=False)
            self._table.show_rows(snapshot.rows)

    def _handle_tick(self) -> None:
        self._table.refresh_timers()
        if (row := self._detail_row) and (row.running_attempts or row.pane):
            self._show_output(skip_if_busy=True)

    @work(group="details", exclusive=True)
    async def _show_details(self) -> None:
        row = self._detail_row
        lines = (
            await to_thread.run_sync(detail.render_details, row, self._reader.project)
            if row
            else []
        )
        self._update_panel("details", format_row_label(row) if row else "", build_rich_text(lines))

    @work(group="output")
    async def _show_output(self, skip_if_busy: bool = False) -> None:
        """Update the output panel.

        With `skip_if_busy`, do nothing while another update is waiting for tmux or a host.
        """
        if skip_if_busy and sum(each.group == "output" for each in self.workers) > 1:
            return
        row = self._detail_row
        title, lines = await to_thread.run_sync(detail.read_latest_log, row) if row else ("", [])
        with suppress(FabError, PaneError):
            if row and (pane := await actions.find_row_pane(row)):
                screen = await pane.capture_text(_MAX_OUTPUT_LINES)
                title, lines = f"pane {pane.id}", detail.split_display_lines(screen)
        if row is self._detail_row:
            self._update_panel("output", title, Text("\n".join(lines[-_MAX_OUTPUT_LINES:])))

    def _update_panel(self, name: str, title: str, text: Text) -> None:
        if self._panel_contents.get(name) != (title, text):
            self._panel_contents[name] = title, text
            panel = self._panels[name]
            is_at_end = panel.is_vertical_scroll_end or not panel.has_focus
            panel.display = bool(text) or name == "details"
            panel.border_title = Text(title)
            self._bodies[name].update(text)
            if name == "output" and is_at_end:
                panel.scroll_end(animate=False)
