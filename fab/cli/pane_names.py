"""`fab pane window-name`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json_line
from fab.cli.pane import PaneArg, ServerOption, handle_server_option, require_pane
from fab.cli.params import JsonFlag
from readiness.errors import TmuxError
from readiness.pane import Pane
from readiness.runner import run_blocking

group = CommandGroup(
    "Add a prefix to a window's name, or replace its prefix.\n\n"
    "Example:\n  fab pane window-name ensure-prefix %3 »"
)
group.set_callback(handle_server_option)


@group.command("ensure-prefix")
def ensure_prefix(
    pane: PaneArg,
    char: Annotated[str, typer.Argument(help="The prefix.")],
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Add a prefix to the name of a pane's window, unless it already has it.

    Example:
      fab pane window-name ensure-prefix %3 »
    """
    with require_pane(pane, server) as target:
        _require_prefix(char, "<char>")
        old_name = run_blocking(target.get_window_name())
        _rename_window(target, old_name, char + old_name.removeprefix(char), as_json)


@group.command("replace-prefix")
def replace_prefix(
    pane: PaneArg,
    prefix: Annotated[str, typer.Argument(metavar="FROM", help="The prefix to replace.")],
    to: Annotated[str, typer.Argument(help="The new prefix, which may be empty.")],
    as_json: JsonFlag = False,
    server: ServerOption = None,
) -> None:
    """Replace the prefix of the name of a pane's window. A name without it is unchanged.

    Example:
      fab pane window-name replace-prefix %3 » ›
    """
    with require_pane(pane, server) as target:
        _require_prefix(prefix, "<from>")
        old_name = run_blocking(target.get_window_name())
        _rename_window(
            target,
            old_name,
            to + old_name[len(prefix) :] if old_name.startswith(prefix) else old_name,
            as_json,
        )


def _require_prefix(prefix: str, argument_name: str) -> None:
    if not prefix:
        raise TmuxError(f"{argument_name} must be non-empty")


def _rename_window(pane: Pane, old_name: str, new_name: str, as_json: bool) -> None:
    if new_name != old_name:
        run_blocking(pane.rename_window(new_name))
    if as_json:
        action = "noop" if new_name == old_name else "renamed"
        print_json_line({"pane": pane.id, "old": old_name, "new": new_name, "action": action})
    elif new_name != old_name:
        print(f"renamed: {old_name} -> {new_name}")
