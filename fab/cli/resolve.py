"""`fab resolve`, and resolution of the change argument for other commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fab.change import resolve as changes
from fab.change.resolve import STATUS_FILE, Change, NoSuchChangeError
from fab.cli.params import OptionalChangeArg
from fab.project import require_project
from supervisor.errors import FabError, UsageError


def resolve_change_argument(ref: str | None) -> Change:
    """Resolve `ref`, or the active change if None. Print a notice if the change is inferred."""
    project = require_project()
    change = changes.resolve_change(project, ref)
    if ref is None and changes.get_active_change(project) is None:
        print("(resolved from single active change)", file=sys.stderr)
    return change


def resolve_current_instance(ref: str | None) -> Change:
    """Resolve `ref` to the change's current instance, which may be in its worktree."""
    from fab.change.instance_lookup import get_current_instance

    return get_current_instance(resolve_change_argument(ref))


def resolve_reference(
    change: OptionalChangeArg = None,
    id_: Annotated[bool, typer.Option("--id", help="Print the id (the default).")] = False,
    directory_name: Annotated[
        bool, typer.Option("--folder", help="Print the directory name.")
    ] = False,
    dir_: Annotated[bool, typer.Option("--dir", help="Print the directory path.")] = False,
    status: Annotated[bool, typer.Option("--status", help="Print the status file's path.")] = False,
    pane: Annotated[bool, typer.Option("--pane", help="Print its tmux pane's id.")] = False,
    worktree: Annotated[
        bool, typer.Option("--worktree", help="Print the path of the project in its worktree.")
    ] = False,
    base_branch: Annotated[
        bool, typer.Option("--base-branch", help="Print its base branch, or else the default one.")
    ] = False,
    default_branch: Annotated[
        bool, typer.Option("--default-branch", help="Print the repository's default branch.")
    ] = False,
    or_none: Annotated[
        bool, typer.Option("--or-none", help="Print (none) and succeed if there is no such change.")
    ] = False,
    server: Annotated[
        str, typer.Option("--server", "-L", help="With --pane: search this whole tmux server.")
    ] = "",
) -> None:
    """Resolve a change reference to an id, a directory, a path or a pane. It writes nothing.

    Example:
      fab resolve --dir oauth
      fab resolve --folder --or-none
    """
    modes = {"dir": dir_, "folder": directory_name, "id": id_, "pane": pane, "status": status}
    modes |= {"worktree": worktree, "base-branch": base_branch, "default-branch": default_branch}
    selected_modes = sorted(name for name, is_set in modes.items() if is_set)
    if len(selected_modes) > 1:
        raise UsageError(
            "if any flags in the group [id folder dir status pane] are set none of the others "
            f"can be; [{' '.join(selected_modes)}] were all set"
        )
    if default_branch:
        if change is not None or or_none:
            raise UsageError("--default-branch takes no <change> argument and no --or-none")
        _print_default_branch()
        return
    try:
        target = resolve_change_argument(change or None)
    except NoSuchChangeError:
        if not or_none:
            raise
        print("(none)")
        return
    if pane:
        from fab.panes.lookup import find_change_pane

        print(find_change_pane(target.name, server or None))
    elif base_branch:
        _print_base_branch(target)
    elif worktree:
        tree = target.project.find_worktree(target.name)
        if tree and tree.root.is_dir():
            print(tree.root)
        elif or_none:
            print("(none)")
        else:
            raise FabError(f"{target.name} has no worktree; `fab run {target.id}` makes one")
    elif dir_ or status:
        print(f"fab/changes/{target.name}/{STATUS_FILE if status else ''}")
    else:
        print(target.name if directory_name else target.id)


def _print_base_branch(change: Change) -> None:
    from fab.change.base_branch import resolve_base_branch
    from fab.change.instance_lookup import get_current_instance
    from fab.change.status import read_status

    status = read_status(get_current_instance(change))
    print(resolve_base_branch(change.project.root, status.base_branch))


def _print_default_branch() -> None:
    from fab.change.base_branch import resolve_base_branch
    from supervisor.git import Git

    if Git(Path.cwd()).try_run("rev-parse", "--is-inside-work-tree") != "true":
        raise FabError("--default-branch requires running inside a Git worktree")
    print(resolve_base_branch(Path.cwd()))
