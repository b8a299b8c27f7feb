"""`fab arc`."""

from typing import Annotated

import typer

from fab.change import arcs
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import JsonFlag
from fab.project import Project, require_project
from fab.view.arc_progress import ArcProgress, read_arc_progress
from supervisor.errors import FabError
from supervisor.text import strip_control_characters

group = CommandGroup("Group changes under one outcome.\n\nExample:\n  fab arc list")
_Name = Annotated[str, typer.Argument(help="The arc's name, such as csv-export.")]


@group.command("new")
def create_arc(
    name: _Name,
    headline: Annotated[str, typer.Option(help="What a user will observe once it is done.")],
    as_json: JsonFlag = False,
) -> None:
    """Create an arc. `fab add --arc` and `fab status set-arc` put changes in it.

    Example:
      fab arc new csv-export --headline "Every report downloads as CSV"
    """
    project = require_project()
    _print_arc(project, arcs.create_arc(project, name, headline), as_json)


@group.command("list")
def list_arcs(as_json: JsonFlag = False) -> None:
    """List the arcs, with their progress and cost.

    Example:
      fab arc list --json
    """
    project = require_project()
    rows = read_arc_progress(project, arcs.list_arcs(project))
    if as_json:
        print_json([row.to_json() for row in rows])
    else:
        text = "\n".join(map(_format_heading, rows)) or "No arcs; `fab arc new` creates one."
        print(strip_control_characters(text))


@group.command("show")
def show_arc(name: _Name, as_json: JsonFlag = False) -> None:
    """Show an arc's headline, progress and cost, and its changes.

    Example:
      fab arc show csv-export
    """
    project = require_project()
    _print_arc(project, arcs.read_arc(project, name), as_json)


@group.command("close")
def close_arc(
    name: _Name,
    force: Annotated[bool, typer.Option("--force", help="Close it with changes left.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Close an arc, once you have observed its headline. No run or worker closes one.

    Example:
      fab arc close csv-export
    """
    project = require_project()
    [progress] = read_arc_progress(project, [arcs.read_arc(project, name)])
    if progress.open_members and not (force or progress.arc.closed):
        ids = ", ".join(each.change for each in progress.open_members)
        raise FabError(
            f"the arc {progress.arc.name} has changes that are not done ({ids}); run "
            f"`fab run --arc {progress.arc.name} --land`, or add --force"
        )
    _print_arc(project, arcs.close_arc(project, name), as_json)


def _format_heading(progress: ArcProgress) -> str:
    arc = progress.arc
    state = "closed" if arc.closed else "open"
    return f"{arc.name} ({state}, {progress.format_totals()}): {arc.headline}"


def _print_arc(project: Project, arc: arcs.Arc, as_json: bool) -> None:
    [progress] = read_arc_progress(project, [arc])
    if as_json:
        print_json(progress.to_json())
        return
    lines = [_format_heading(progress)]
    width = max((len(each.name) for each in progress.members), default=0)
    for each in progress.members:
        notes = (
            each.state,
            each.decision,
            each.horizon != "now" and each.horizon,
            each.value and f"value {each.value}",
            each.cost_usd is not None and f"${each.cost_usd:,.2f}",
        )
        lines.append(f"  {each.name:{width}}  {', '.join(str(note) for note in notes if note)}")
    print(strip_control_characters("\n".join(lines)))
