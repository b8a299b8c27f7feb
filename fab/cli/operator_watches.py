"""`fab operator watch`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.operator import StopStageOption
from fab.operator import watches
from fab.operator.monitored_changes import validate_stage_option
from supervisor.errors import FabError

group = CommandGroup(
    "Track the sources that the operator takes work from.\n\n"
    "The operator agent queries each source itself; these commands only store state.\n\n"
    'Example:\n  fab operator watch add bugs --source linear --target-repo "$PWD"'
)

NameArg = Annotated[str, typer.Argument(help="The watch's name.")]
ItemArg = Annotated[str, typer.Argument(metavar="ITEM_ID", help="Its id at the source.")]
QueryOption = Annotated[str | None, typer.Option(metavar="JSON", help="The filter, an object.")]
InstructionsOption = Annotated[str | None, typer.Option(help="What to do with each item.")]
_REPO = typer.Option(metavar="PATH", help="The repository in which its items become changes.")


@group.command("add")
def add_watch(
    name: NameArg,
    source: Annotated[str, typer.Option(help="linear or slack.")],
    target_repo: Annotated[str, _REPO],
    query: QueryOption = None,
    stop_stage: StopStageOption = None,
    instructions: InstructionsOption = None,
) -> None:
    """Add a watch, enabled.

    Example:
      fab operator watch add bugs --source linear --target-repo "$PWD" --query '{"label":"bug"}'
    """
    stop_stage = validate_stage_option("--stop-stage", stop_stage)
    watches.add_watch(
        name, source, watches.parse_watch_options(target_repo, query, stop_stage, instructions)
    )


@group.command("update")
def update_watch(
    name: NameArg,
    target_repo: Annotated[str | None, _REPO] = None,
    query: QueryOption = None,
    stop_stage: StopStageOption = None,
    instructions: InstructionsOption = None,
) -> None:
    """Change the given settings of a watch. An empty value clears one.

    Example:
      fab operator watch update bugs --stop-stage hydrate
    """
    stop_stage = validate_stage_option("--stop-stage", stop_stage)
    watches.update_watch(
        name, watches.parse_watch_options(target_repo, query, stop_stage, instructions)
    )


@group.command("rm")
def remove_watch(name: NameArg) -> None:
    """Delete a watch.

    Example:
      fab operator watch rm bugs
    """
    watches.remove_watch(name)


@group.command("toggle")
def toggle_watch(
    name: NameArg,
    on: Annotated[bool, typer.Option("--on", help="Enable it.")] = False,
    off: Annotated[bool, typer.Option("--off", help="Disable it.")] = False,
) -> None:
    """Enable a disabled watch, or disable an enabled one.

    Example:
      fab operator watch toggle bugs --off
    """
    if on and off:
        raise FabError("--on and --off are mutually exclusive")
    watches.toggle_watch(name, on if on or off else None)


@group.command("checked")
def record_check(
    name: NameArg,
    error: Annotated[str | None, typer.Option(help="Why the query failed.")] = None,
) -> None:
    """Record that the source was just queried.

    Example:
      fab operator watch checked bugs --error "timed out"
    """
    watches.record_check(name, error)


@group.command("seen")
def record_item_started(name: NameArg, item: ItemArg) -> None:
    """Record that work on an item has started. The last 200 are stored.

    Example:
      fab operator watch seen bugs DEV-41
    """
    watches.mark_item_known(name, item)


@group.command("complete")
def record_item_completed(name: NameArg, item: ItemArg) -> None:
    """Record that an item is done.

    Example:
      fab operator watch complete bugs DEV-41
    """
    watches.mark_item_completed(name, item)
