"""`fab top`, `fab events` and `fab report`."""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fab.cli.output import print_json
from fab.project import require_project
from supervisor.errors import UsageError

if TYPE_CHECKING:
    from fab.view.status_reader import StatusSnapshot

_SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The start time: now, 90m, 2d, 22:00 or an ISO 8601 time."),
]


def show_top(
    once: Annotated[bool, typer.Option("--once", help="Print the table and exit.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")] = False,
    line: Annotated[bool, typer.Option("--line", help="Print a line for a status bar.")] = False,
) -> None:
    """Monitor every change in every worktree, with those that need user input first.

    Keys jump to a change's pane, answer its question, approve a guarded command, retry and kill.
    Without a terminal, it prints the table once.

    Example:
      fab top
      tmux set -g status-right '#(cd ~/project && fab top --line)'
    """
    from fab.change.status_index import StatusIndex
    from fab.view.status_reader import StatusReader
    from fab.view.table import format_headline

    if line and as_json:
        raise UsageError("--line and --json are mutually exclusive")
    reader = StatusReader(require_project())
    if line:
        snapshot = reader.read_brief_snapshot(index := StatusIndex(reader.project, "top"))
        index.save_entries()
        # tmux expands `#` formats and styles in the output of a status command.
        print(f"fab: {format_headline(snapshot)}".replace("#", "##"))
    elif once or as_json or not all(map(os.isatty, (0, 1, 2))):
        snapshot = reader.read_snapshot()
        if any(
            observation.record.host or observation.is_unreachable
            for row in snapshot.rows
            for observation in row.running_attempts
        ):
            import anyio

            from fab.view.refresh_loop import read_fresh_snapshot

            snapshot = anyio.run(read_fresh_snapshot, reader)
        if as_json:
            print_json([row.to_json(time.time()) for row in snapshot.rows])
        else:
            _print_table(snapshot)
    else:
        from fab.view.top import TopApp

        app = TopApp(reader)
        app.run()
        raise typer.Exit(app.return_code or 0)


def _print_table(snapshot: StatusSnapshot) -> None:
    from fab.view.table import TableLayout, format_headline

    is_terminal = sys.stdout.isatty()
    layout = TableLayout(snapshot.rows, shutil.get_terminal_size().columns if is_terminal else None)
    lines = [layout.render_row(row, time.time()) for row in snapshot.rows]
    lines = [
        *([layout.render_header()] if lines else []),
        *lines,
        [(format_headline(snapshot), "")],
    ]
    if is_terminal and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        Console().print(*(Text.assemble(*segments) for segments in lines), sep="\n", soft_wrap=True)
    else:
        print("\n".join("".join(text for text, _ in segments).rstrip() for segments in lines))


def print_events(
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing events as they happen.")
    ] = False,
    since: _SinceOption = None,
) -> None:
    """Print the events of past runs, as the JSON Lines that `fab run --json` prints.

    Without --since it prints them all, or with --follow only new ones.

    Example:
      fab events --since 12h
      fab events --follow | jq -r .message
    """
    from fab.events.log import format_event_line
    from fab.view import event_reader

    reader = event_reader.create_event_reader(require_project(), since, follow)
    if not follow:
        sys.stdout.writelines(map(format_event_line, reader.read_events()))
        return

    import anyio

    async def follow_events() -> None:
        async for event in event_reader.stream_events(reader, follow=True):
            print(format_event_line(event), end="", flush=True)

    anyio.run(follow_events)


def write_report(
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one self-contained page.")
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown. The default.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    since: _SinceOption = None,
) -> None:
    """Report on recent runs: what changed, what needs user input, incidents, time and cost.

    Without --since it covers the 24 hours up to the latest event.

    Example:
      fab report --html night.html
      fab report --markdown --since 2d
    """
    from fab.view.report import build_report
    from fab.view.time_argument import parse_time_argument
    from supervisor.storage import files

    if bool(html) + markdown + as_json > 1:
        raise UsageError("--html, --markdown and --json are mutually exclusive")
    project, since_s = require_project(), None if since is None else parse_time_argument(since)
    report = build_report(project, since_s, has_full_rows=html is not None)
    if as_json:
        from fab.view.json_report import render_json_report

        print_json(render_json_report(report))
        return
    if html is None:
        from fab.view.markdown_report import render_markdown_report

        print(render_markdown_report(report), end="")
        return
    from fab.view.html_report import render_html_report

    if html.exists() and not html.is_file():
        # An atomic rename would replace a special file such as /dev/stdout.
        html.write_text(render_html_report(report), "utf-8")
    else:
        # A new file is owner-only, because it contains worker output.
        files.write_atomic(
            html, render_html_report(report), None if html.exists() else files.PRIVATE_MODE
        )
        print(f"wrote {html}")
