"""`fab mcp`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.project import require_project
from supervisor.errors import UsageError

group = CommandGroup(
    "Serve fab's tools to an agent, with the Model Context Protocol on stdin and stdout.\n\n"
    "An agent CLI starts this command once `fab mcp install` has configured it. No tool approves "
    "anything.\n\nExample:\n  fab mcp install"
)


@group.set_callback
def _serve_tools(ctx: typer.Context) -> None:
    if ctx.invoked_subcommand is None:
        from fab.mcp_server.server import create_server

        create_server().run("stdio")


@group.command("install")
def install_in_agent_clis(
    clis: Annotated[
        list[str] | None, typer.Argument(help="claude, codex or gemini. Default: all three.")
    ] = None,
    for_user: Annotated[
        bool, typer.Option("--user", help="Configure every project, in your home directory.")
    ] = False,
) -> None:
    """Add fab's MCP server to this project's settings for Claude Code, Codex and Gemini CLI.

    Example:
      fab mcp install
      fab mcp install claude --user
    """
    from fab.mcp_server.installation import AgentCli, install_server

    if unknown_names := [name for name in clis or () if name not in AgentCli]:
        raise UsageError(f'unknown agent CLI "{unknown_names[0]}" (valid: {", ".join(AgentCli)})')
    project_root = None if for_user else require_project().root
    for cli, path, text in install_server([*map(AgentCli, clis or AgentCli)], project_root):
        print(f"{cli}: {'already in' if text is None else 'added to'} {path}")
    if project_root:
        print("Each CLI reads its file in a new session, once you have trusted this directory.")
