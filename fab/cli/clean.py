"""`fab clean`."""

from typing import Annotated

import typer

from fab.change.resolve import resolve_including_archived
from fab.cleanup.clean import clean_project
from fab.cleanup.items import CleanupItem, ItemKind
from fab.cli.output import print_json
from fab.cli.params import ChangesArg, JsonFlag
from fab.project import require_project
from supervisor.text import truncate_line


def clean_landed_changes(
    changes: ChangesArg = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove and archive them.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List, and with --yes remove, the worktrees, branches, refs and logs of landed changes.

    It also archives those changes. Anything that exists nowhere else is kept, with the reason.

    Example:
      fab clean
      fab clean --yes
    """
    project = require_project().checkout
    selected = [resolve_including_archived(project, ref) for ref in changes or ()]
    items = clean_project(project, selected, remove=yes)
    if as_json:
        print_json([item._asdict() | {"removed": yes and not item.kept_reason} for item in items])
        return
    for item in sorted(items, key=lambda item: bool(item.kept_reason)):
        target = item.target.removeprefix(f"{project.root}/")
        line = f"{_get_verb(item, is_done=yes)} {item.kind} {target}"
        print(truncate_line(f"{line}: {item.kept_reason}" if item.kept_reason else line, 1000))
    kinds = {item.kind for item in items if not item.kept_reason}
    if not kinds:
        print("Nothing to clean.")
    elif not yes:
        print(f"Run `{' '.join(['fab clean', *(each.id for each in selected)])} --yes` to do this.")
    elif ItemKind.CHANGE in kinds:
        print("The archive is not committed; commit fab/changes.")


def _get_verb(item: CleanupItem, *, is_done: bool) -> str:
    if item.kept_reason:
        return "kept" if is_done else "would keep"
    verb = "archive" if item.kind is ItemKind.CHANGE else "remove"
    return f"{verb}d" if is_done else f"would {verb}"
