"""`fab setup`."""

import sys
from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.project import find_project, require_project
from supervisor.errors import FabError, UsageError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Choose the agent CLIs that fab uses and how workers run, by answering a few questions.\n\n"
    "The answers go to the system file, for every repository.\n\n"
    "Example:\n  fab setup\n  fab setup check"
)


@group.set_callback
def _run_wizard(
    ctx: typer.Context,
    defaults: Annotated[bool, typer.Option("--defaults", help="Keep every value.")] = False,
    for_project: Annotated[
        bool, typer.Option("--project", help="Write fab/project/config.yaml instead.")
    ] = False,
) -> None:
    if ctx.invoked_subcommand:
        if defaults or for_project:
            raise UsageError("--defaults and --project are for the wizard; leave them out")
        return
    from fab.config.locations import get_project_config_file, get_system_config_file
    from fab.formats import get_formats
    from fab.workspace import wizard

    target = (
        get_project_config_file(require_project())
        if for_project
        else get_system_config_file(get_formats(find_project()))
    )
    if not defaults and not sys.stdin.isatty():
        raise FabError(
            "fab setup asks questions, and stdin is not a terminal; "
            "pass --defaults, or use `fab config set`"
        )
    try:
        wizard.run_wizard(find_project(), target, _accept_default if defaults else input)
    except EOFError:
        raise FabError("input ended before the last question; nothing was written") from None


def _accept_default(prompt: str) -> str:
    print(prompt)
    return ""


@group.command("check")
def run_setup_check() -> None:
    """Check the providers, the environment, the versions and the configuration.

    It writes nothing. Exits 1 if something in use cannot work; warnings alone exit 0.

    Example:
      fab setup check
    """
    from fab.workspace.findings import Severity, count_findings, summarize_findings
    from fab.workspace.setup_check import check_setup

    report = check_setup(find_project())
    for title, findings in report.items():
        print(strip_control_characters("\n".join((title, *map(str, findings)))), end="\n\n")
    all_findings = [finding for findings in report.values() for finding in findings]
    print(summarize_findings(all_findings))
    if count_findings(all_findings, Severity.FAILURE):
        raise typer.Exit(1)
