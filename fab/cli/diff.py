"""`fab diff`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from fab.change.resolve import resolve_including_archived
from fab.cli.output import print_json, print_table, print_warning
from fab.cli.params import ChangeArg, JsonFlag
from fab.project import require_project
from fab.view.change_diff import WorkState, read_change_diff
from supervisor.text import strip_control_characters

_WARNINGS = {
    WorkState.UNREVIEWED: "has not been reviewed; this is its latest checkpoint",
    WorkState.REJECTED: "failed its last review; this is what that review read",
}


def show_diff(
    change: ChangeArg,
    stat: Annotated[bool, typer.Option("--stat", help="List the files and line counts.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the reviewed diff of a change, also once it has landed or is archived.

    Later edits in its worktree are not shown, and neither is the change's own directory.

    Example:
      fab diff ab12 --stat
      fab diff ab12 | less
    """
    diff = read_change_diff(resolve_including_archived(require_project().checkout, change))
    if warning := _WARNINGS.get(diff.state):
        print_warning(f"{diff.change} {warning}")
    if as_json:
        print_json(asdict(diff))
    elif stat:
        rows = [(f.path, f.status, f"+{f.insertions}", f"-{f.deletions}") for f in diff.files]
        print_table(("FILE", "STATUS", "ADDED", "REMOVED"), rows)
    elif sys.stdout.isatty():
        _print_colored(strip_control_characters(diff.patch))
    else:
        sys.stdout.buffer.write(diff.patch.encode(errors="surrogateescape"))


def _print_colored(patch: str) -> None:
    from rich.console import Console
    from rich.text import Text

    styles = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
    lines = (Text(line, styles.get(line[:1], "")) for line in patch.splitlines())
    Console().print(Text("\n").join(lines), soft_wrap=True)
