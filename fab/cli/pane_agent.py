"""`fab pane open`, `ready`, `deliver` and `kill`."""

from pathlib import Path
from typing import Annotated

import typer

from fab.cli.output import format_screen_snippet, print_json_line, print_warning
from fab.cli.pane import PaneArg, ServerOption, report_pane_errors, require_pane
from fab.cli.params import JsonFlag, create_seconds_option
from fab.panes.listing import get_tmux_server
from readiness.runner import run_blocking
from supervisor.errors import FabError, UsageError


def open_pane(
    provider: Annotated[
        str,
        typer.Option("--provider", "--cli", help="The provider whose interactive_command to run."),
    ],
    role: Annotated[str, typer.Option(help="The role that sets model and effort.")] = "default",
    cwd: Annotated[Path, typer.Option("--cwd", "-c", help="Where the agent starts.")] = Path(),
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Start an agent in a split of this pane, or in a new window if a split is not possible.

    The agent inherits this shell's environment. If it fails, its pane stays open with the error.

    Example:
      fab pane open --provider claude --role fast
    """
    from fab.panes.launcher import open_agent_pane

    with report_pane_errors():
        pane = open_agent_pane(get_tmux_server(server), provider, role, cwd)
    if as_json:
        print_json_line({"pane": pane.id, "provider": provider, "server": server})
    else:
        print(f"opened pane {pane.id} (provider {provider}){_format_server_line(server)}")


def check_readiness(pane: PaneArg, as_json: JsonFlag = False, server: ServerOption = None) -> None:
    """Print whether a pane's agent accepts input: ready, booting or parked. All three exit 0.

    This pastes eight characters that no dialog reacts to, then erases them.

    Example:
      fab pane ready %3
    """
    from readiness import readiness_probe
    from readiness.runkit import find_run_kit

    run_kit = find_run_kit(print_warning)
    with require_pane(pane, server) as target:
        report = run_blocking(readiness_probe.check_readiness(target, run_kit=run_kit))
    snippet = "" if report.state is readiness_probe.ReadinessState.READY else report.snippet
    if as_json:
        print_json_line({"state": report.state, "pane": pane, "server": server, "snippet": snippet})
    elif report.state is readiness_probe.ReadinessState.READY:
        print(report.state)
    else:
        print(f"{report.state}\npane: {pane}{_format_server_line(server)}")
        print(format_screen_snippet(snippet), end="")


def deliver_prompt(
    pane: PaneArg,
    prompt_file: Annotated[
        str | None, typer.Option(help="Tell the agent to read this file, by the path as given.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="Submit this one line.")] = None,
    timeout: Annotated[
        float, create_seconds_option("Seconds to wait for an agent that is starting.")
    ] = 60,
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Send a prompt to the agent in a pane.

    Exit 0 means that it received the text exactly once, and nothing else was answered, run or
    erased.

    Example:
      fab pane deliver %3 --text "Run the tests"
    """
    from readiness import delivery
    from readiness.input_text import format_prompt_instruction

    if (prompt_file is None) == (text is None):
        raise UsageError("give either --prompt-file or --text")
    if prompt_file is not None and not Path(prompt_file).is_file():
        raise FabError(
            f"no prompt at {prompt_file} — nothing to deliver; "
            "check the path given to --prompt-file"
        )
    line = format_prompt_instruction(prompt_file) if text is None else text
    with require_pane(pane, server) as target:
        run_blocking(delivery.deliver_text(target, line, timeout_s=timeout))
    source = {"source": "prompt", "path": prompt_file} if prompt_file else {"source": "text"}
    if as_json:
        print_json_line({"pane": pane, **source})
    else:
        print(f"delivered {pane} ({' '.join(source.values())})")


def terminate_pane(pane: PaneArg, server: ServerOption = None) -> None:
    """Remove a pane, and return once every process in it has exited.

    Example:
      fab pane kill %3
    """
    import anyio

    from fab.panes.termination import kill_pane

    with require_pane(pane, server) as target:
        anyio.run(kill_pane, target)
    print(f"killed {pane}{_format_server_line(server)}")


def _format_server_line(server: str | None) -> str:
    return f"\nserver: {server}" if server else ""
