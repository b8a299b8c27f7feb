"""`fab operator note`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_warning
from fab.cli.params import JsonFlag
from fab.operator import notes
from fab.operator.state import read_state, serialize_record
from supervisor.errors import FabError

group = CommandGroup(
    "Store notes that persist across operator sessions.\n\n"
    'Example:\n  fab operator note add --kind dependency_wait --ref cd34 "Start it after ab12."'
)

IdArg = Annotated[str, typer.Argument(metavar="ID", help="Such as n3.")]
TextArg = Annotated[str, typer.Argument(help=f"Up to {notes.MAX_CHARACTERS} characters.")]


@group.command("add")
def add_note(
    text: TextArg,
    kind: Annotated[str, typer.Option(help=f"One of {', '.join(notes.NOTE_KINDS)}.")],
    ref: Annotated[
        list[str] | None, typer.Option(help="A related change or item. Repeatable.")
    ] = None,
) -> None:
    """Add a note and print its id.

    Example:
      fab operator note add --kind correction "Never merge on a Friday."
    """
    print(notes.add_note(kind, text, ref or ()))


@group.command("update")
def update_note(note_id: IdArg, text: TextArg) -> None:
    """Replace a note's text.

    Example:
      fab operator note update n3 "Phase 2 of 3."
    """
    notes.update_note(note_id, text)


@group.command("resolve")
def resolve_note(note_id: IdArg) -> None:
    """Close a note. The last 50 closed notes are kept.

    Example:
      fab operator note resolve n3
    """
    notes.resolve_note(note_id)


@group.command("list")
def list_notes(
    open_only: Annotated[bool, typer.Option("--open", help="The default.")] = False,
    include_resolved: Annotated[
        bool, typer.Option("--all", help="Include resolved notes.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the open notes. ⚠ marks one that has not changed for 14 days.

    Example:
      fab operator note list --all
    """
    if open_only and include_resolved:
        raise FabError("--open and --all are mutually exclusive")
    state = read_state()
    open_notes = notes.list_open_notes(state)
    listed_notes = state.notes if include_resolved else open_notes
    if as_json:
        print_json(serialize_record(listed_notes))
        return
    for note in listed_notes:
        print(notes.format_note_summary(note))
    if len(open_notes) > notes.OPEN_WARNING_THRESHOLD:
        print_warning(f"{len(open_notes)} notes are open; resolve the obsolete ones")
