"""The live table that `fab run` shows on a terminal."""

import time
from dataclasses import dataclass

import anyio
from anyio.abc import TaskStatus
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fab.cli.run_display import format_event_line
from fab.events.log import Event
from fab.pipeline.scheduler import Scheduler
from fab.stage import STAGES
from supervisor import timestamps
from supervisor.text import truncate_line

# The key order is also the display priority when the rows do not fit on the screen.
_STYLE_BY_STATE = {
    "stopped": "red",
    "waiting": "yellow",
    "running": "cyan",
    "queued": "dim",
    "done": "green",
}
_STATE_BY_EVENT = {"change-stopped": "stopped", "change-finished": "done", "waiting": "waiting"}
_PRINTED_ABOVE_TABLE = ("notice", "warning", "provider-held")


@dataclass
class _Row:
    name: str
    remaining_stages: set[str]
    state: str = "queued"
    stage: str = ""
    message: str = ""
    started_s: float = 0.0
    ended_s: float = 0.0


class LiveTable:
    """A table with one row per change, updated from the events of `scheduler`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._stages = STAGES[1 : scheduler.options.until.position + 1]
        self._console = Console(highlight=False)
        self._changed = anyio.Event()
        self._rows = {
            change_id: _Row(
                planned.change.name, set(planned.stages if planned.has_work else self._stages)
            )
            for change_id, planned in scheduler.planned_changes.items()
            if planned.has_work or planned.stop
        }
        scheduler.event_log.observers.append(self._handle_event)

    async def run_display(self, *, task_status: TaskStatus[None]) -> None:
        """Redraw after events, and every second to update durations, until cancelled."""
        with Live(console=self._console, auto_refresh=False) as live:
            task_status.started()
            try:
                while True:
                    self._changed = anyio.Event()
                    live.update(self._render_table(), refresh=True)
                    await anyio.sleep(0.1)
                    with anyio.move_on_after(0.9):
                        await self._changed.wait()
            finally:
                live.update(self._render_table())

    def _handle_event(self, event: Event) -> None:
        kind = event["event"]
        if kind in _PRINTED_ABOVE_TABLE or event.get("needs_person"):
            self._console.print(Text(format_event_line(event)))
        if kind == "change-started":
            self._rows.setdefault(event["change"], _Row(event["name"], set(self._stages)))
        if (row := self._rows.get(event.get("change", ""))) and kind not in _PRINTED_ABOVE_TABLE:
            row.state, row.message = (
                _STATE_BY_EVENT.get(kind, "running"),
                truncate_line(event["message"]),
            )
            row.stage = event.get("stage", row.stage)
            row.started_s = row.started_s or event["time"]
            row.ended_s = event["time"] if row.state in ("stopped", "done") else 0.0
            if kind == "stage-finished":
                row.remaining_stages.discard(row.stage)
            elif kind == "rework":
                row.remaining_stages = set(self._stages)
            elif kind == "change-finished":
                row.remaining_stages = set()
        self._changed.set()

    def _render_table(self) -> Table:
        table = Table(box=None, pad_edge=False, expand=True)
        table.add_column("CHANGE", no_wrap=True, max_width=max(12, self._console.width // 3))
        for stage in self._stages:
            table.add_column(stage.upper(), justify="center", no_wrap=True)
        table.add_column("TIME", justify="right", no_wrap=True)
        table.add_column("", no_wrap=True, ratio=1)
        rows, max_rows = list(self._rows.values()), max(1, self._console.height - 4)
        if len(rows) > max_rows:
            rows.sort(key=lambda row: list(_STYLE_BY_STATE).index(row.state))
            table.caption = f"and {len(rows) - max_rows} more"
        for row in rows[:max_rows]:
            duration = (
                timestamps.format_duration((row.ended_s or time.time()) - row.started_s)
                if row.started_s
                else ""
            )
            message = Text(row.message or row.state, _STYLE_BY_STATE[row.state])
            stage_cells = (self._render_stage_cell(row, stage) for stage in self._stages)
            table.add_row(
                Text(truncate_line(row.name.partition("-")[2])), *stage_cells, duration, message
            )
        return table

    def _render_stage_cell(self, row: _Row, stage: str) -> Text:
        if stage not in row.remaining_stages:
            return Text("✓", "green")
        if stage == row.stage:
            return Text("✗" if row.state == "stopped" else "●", _STYLE_BY_STATE[row.state])
        return Text("·", "dim")
