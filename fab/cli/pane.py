"""`fab pane`: its subcommand table, shared options and read-only subcommands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import format_screen_snippet, print_json, print_table, print_warning
from fab.cli.params import JsonFlag
from fab.panes.listing import get_tmux_server
from readiness.errors import PaneError
from readiness.pane import Pane
from readiness.runner import run_blocking
from supervisor.errors import FabError, UsageError
from supervisor.text import strip_control_characters, truncate_line

group = CommandGroup(
    "Inspect tmux panes and send input to their agents.\n\n"
    "Subcommands that take a pane exit 2 if it is missing, and 3 if the tmux query fails.\n\n"
    "Example:\n  fab pane map\n  fab pane deliver %3 --prompt-file task.md"
)
group.add_subcommand("window-name", "fab.cli.pane_names:group")
group.add_subcommand("open", "fab.cli.pane_agent:open_pane")
group.add_subcommand("ready", "fab.cli.pane_agent:check_readiness")
group.add_subcommand("deliver", "fab.cli.pane_agent:deliver_prompt")
group.add_subcommand("kill", "fab.cli.pane_agent:terminate_pane")


def _inherit_server(ctx: typer.Context, server: str | None) -> str | None:
    """Accept --server either before or after the subcommand."""
    ctx.meta["server"] = server or ctx.meta.get("server")
    return ctx.meta["server"] or None


PaneArg = Annotated[str, typer.Argument(help="A pane's id, such as %3.")]
ServerOption = Annotated[
    str | None,
    typer.Option(
        "--server", "-L", help="The tmux server, as for `tmux -L`.", callback=_inherit_server
    ),
]
AllSessionsFlag = Annotated[bool, typer.Option("--all-sessions", help="Include every session.")]


@group.set_callback
def handle_server_option(ctx: typer.Context, server: ServerOption = None) -> None:
    """Accept --server on a group, and print the group's help if no subcommand follows."""
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())


@group.command("map")
def list_panes(
    session: Annotated[str | None, typer.Option(help="List this session.")] = None,
    all_sessions: AllSessionsFlag = False,
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """List this session's panes, each with its worktree, change, stage and agent state.

    Example:
      fab pane map --all-sessions --json
    """
    from fab.panes.snapshot import COLUMNS, list_pane_rows

    if session is not None and all_sessions:
        raise UsageError("--session and --all-sessions exclude each other")
    with _convert_pane_errors():
        rows = list_pane_rows(server, session, all_sessions)
    for problem in sorted({row.location.problem for row in rows} - {""}):
        print_warning(problem)
    if as_json:
        print_json([row.to_json() for row in rows])
    elif rows:
        first_column = 0 if all_sessions else 1
        print_table(COLUMNS[first_column:], [row.get_cells()[first_column:] for row in rows])
    else:
        print("No tmux panes found.")


@group.command("capture")
def print_capture(
    pane: PaneArg,
    lines: Annotated[int, typer.Option("--lines", "-l", help="How many lines.")] = 50,
    raw: Annotated[bool, typer.Option("--raw", help="Print the lines with no header.")] = False,
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Print the last lines of a pane.

    Example:
      fab pane capture %3 -l 20 --raw
    """
    from fab.panes.capture import capture_pane

    if raw and as_json:
        raise UsageError("--json and --raw exclude each other")
    if lines < 1:
        raise FabError("--lines must be >= 1")
    with require_pane(pane, server) as target:
        captured = capture_pane(target, lines)
    if raw:
        print(captured.content, end="")
        return
    from fab.panes.location import PaneLocationCache

    location = PaneLocationCache().get_location(captured.cwd).to_summary()
    if as_json:
        agent = {
            "agent_state": captured.agent.state,
            "agent_idle_duration": captured.agent.idle_duration,
        }
        print_json({"pane": pane, "lines": lines, "content": captured.content, **location, **agent})
    else:
        parts = (location | {"agent": str(captured.agent)}).items()
        header = " | ".join(
            f"{key}: {strip_control_characters(value)}" for key, value in parts if value
        )
        print(f"--- pane {pane} ---\n{header}\n---\n{captured.content}", end="")


@group.command("process")
def print_processes(pane: PaneArg, as_json: JsonFlag = False, server: ServerOption = None) -> None:
    """Show the tree of processes in a pane.

    Example:
      fab pane process %3 --json
    """
    from fab.panes.processes import read_process_tree

    with require_pane(pane, server) as target:
        tree = read_process_tree(target)
    has_agent = any(node.classification == "agent" for _, node in tree.walk())
    if as_json:
        trees = [tree.to_json()]
        print_json({"pane": pane, "pane_pid": tree.pid, "processes": trees, "has_agent": has_agent})
        return
    print(f"Pane {pane} (PID {tree.pid})")
    for depth, node in tree.walk():
        kind = "" if node.classification == "other" else f" [{node.classification}]"
        print(f"{'  ' * depth}{node.pid} {truncate_line(node.program_name)}{kind}")
    if has_agent:
        print("\nAgent process detected.")


@group.command("questions")
def list_questions(
    panes: Annotated[
        list[str] | None, typer.Option(help="Scan these panes. Repeat it, or use commas.")
    ] = None,
    all_sessions: AllSessionsFlag = False,
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Find the waiting or idle agents whose screens end in a question. Nothing is typed.

    Example:
      fab pane questions --panes %3,%4 --json
    """
    from fab.panes.capture import scan_for_questions

    if panes and all_sessions:
        raise UsageError("--panes and --all-sessions exclude each other")
    ids = [pane.strip() for pane_list in panes or () for pane in pane_list.split(",")]
    with _convert_pane_errors():
        scan = scan_for_questions(server, ids, all_sessions)
    if as_json:
        print_json(vars(scan))
        return
    for match in scan.matches:
        print("{pane} [{agent_state}] {indicator}: {snippet}".format_map(match))
    for skip in scan.skipped:
        print("{pane}: {reason}".format_map(skip))
    summary = f"{len(scan.matches)} matched, {len(scan.skipped)} skipped"
    print(summary if scan.matches or scan.skipped else "No candidate panes.")


@contextmanager
def require_pane(pane_id: str, server: str | None) -> Iterator[Pane]:
    """Yield the pane `pane_id` on `server`, reporting errors as `report_pane_errors` does."""
    with report_pane_errors():
        yield run_blocking(Pane.find_by_id(get_tmux_server(server), pane_id))


@contextmanager
def report_pane_errors() -> Iterator[None]:
    """Print a PaneError and exit with its code.

    A missing pane and a usage error both exit 2; scripts distinguish them by the prefixes `Error:`
    and `ERROR:`.
    """
    try:
        yield
    except PaneError as error:
        print(format_screen_snippet(error.snippet), end="", file=sys.stderr)
        if error.exit_code == 1:
            raise
        delivery_hint = (
            "; Enter was pressed, so the text may have arrived" if error.enter_pressed else ""
        )
        print(f"Error: {strip_control_characters(str(error))}{delivery_hint}", file=sys.stderr)
        raise typer.Exit(error.exit_code) from None


@contextmanager
def _convert_pane_errors() -> Iterator[None]:
    """Convert PaneError to FabError, so that the exit code is 1."""
    try:
        yield
    except PaneError as error:
        raise FabError(str(error)) from None
