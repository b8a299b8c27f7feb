"""`fab map`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag
from fab.dependency_map.file_listing import list_working_tree
from fab.dependency_map.queries import FileRelations, find_relations
from fab.project import Project, find_project, require_project
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Show which files depend on a file or a change.\n\n"
    "The map is derived from Python, JavaScript, TypeScript and Go imports, and from the files "
    "that change together in git.\n\n"
    "Example:\n  fab map deps src/app.py\n  fab map impact src/app.py\n  fab map blast-radius ab12"
)

PathArg = Annotated[str, typer.Argument(metavar="PATH", help="A file or a directory.")]


@group.command("deps")
def show_dependencies(path: PathArg, as_json: JsonFlag = False) -> None:
    """List what a file imports, what imports it, and what changes with it.

    Example:
      fab map deps src/app.py
    """
    name, relations = _query_path(path)
    importers = [each for each, depth in relations.dependents.items() if depth == 1]
    if as_json:
        fields = {"path": name, "imports": relations.imports, "imported_by": importers}
        print_json(fields | {"co_changes": _serialize_co_changes(relations)})
    else:
        lists = {"Imports": relations.imports, "Imported by": importers}
        _print_lists(lists | {"Changes with": _format_co_changes(relations)})


@group.command("impact")
def show_impact(path: PathArg, as_json: JsonFlag = False) -> None:
    """List every file that depends on a file, directly or not, and the tests among them.

    Example:
      fab map impact src/app.py
    """
    name, relations = _query_path(path)
    _print_impact({"path": name}, {}, relations, as_json)


@group.command("blast-radius")
def show_blast_radius(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """List the files that a change has edited, their dependents and their tests.

    For a change that has edited nothing yet, the files of its write set are used.

    Example:
      fab map blast-radius ab12
    """
    from fab.dependency_map.change_files import list_change_files, list_planned_files
    from fab.run_state.dispatch_lookup import resolve_current_instance
    from fab.run_state.store import read_run_state

    instance = resolve_current_instance(require_project(), change)
    _find_top_level()
    listing, base, paths = list_change_files(
        instance, read_run_state(instance.project, instance.id)
    )
    planned = [] if paths else list_planned_files(instance, listing)
    relations = find_relations(instance.project, listing, paths or planned, base)
    fields = {"change": instance.name, "changed": paths, "planned": planned}
    _print_impact(
        fields, {"Planned": planned} if planned else {"Changed": paths}, relations, as_json
    )


def _find_top_level() -> Path:
    if top_level := Git(Path.cwd()).try_run("rev-parse", "--show-toplevel"):
        return Path(top_level)
    raise FabError("fab map requires a git repository; run it in one, or run `git init`")


def _query_path(argument: str) -> tuple[str, FileRelations]:
    """Return the path of `argument` from the top level, and its relations."""
    top_level = _find_top_level()
    listing = list_working_tree(Git(top_level))
    for directory in Path.cwd(), top_level:
        location = directory / argument
        name = os.path.relpath(location.parent.resolve() / location.name, top_level)
        prefix = "" if name == "." else f"{name}/"
        if paths := {path for path in listing.blob_ids if path == name or path.startswith(prefix)}:
            return name, find_relations(find_project() or Project(top_level), listing, paths)
    raise FabError(f"{argument} is not in {top_level}, or git ignores it; check the path")


def _print_impact(
    fields: Mapping[str, object],
    lists: Mapping[str, Iterable[str]],
    relations: FileRelations,
    as_json: bool,
) -> None:
    depths = relations.dependents.items()
    if as_json:
        dependents = [{"path": path, "depth": depth} for path, depth in depths]
        related = {"dependents": dependents, "tests": relations.tests}
        print_json({**fields, **related, "co_changes": _serialize_co_changes(relations)})
    else:
        lines = [f"{path} (depth {depth})" for path, depth in depths]
        co_changes = _format_co_changes(relations)
        _print_lists(
            {**lists, "Dependents": lines, "Tests": relations.tests, "Changes with": co_changes}
        )


def _serialize_co_changes(relations: FileRelations) -> list[dict[str, object]]:
    return [co_change._asdict() for co_change in relations.co_changes]


def _format_co_changes(relations: FileRelations) -> list[str]:
    return [f"{path} ({count} commits, {rate:.0%})" for path, count, rate in relations.co_changes]


def _print_lists(lists: Mapping[str, Iterable[str]]) -> None:
    for title, items in lists.items():
        lines = "".join("\n  " + item.replace("\n", " ") for item in items)
        print(strip_control_characters(f"{title}:{lines or ' none'}"))
