"""Arguments and options that many commands take."""

from typing import Annotated, Any

import typer


def complete_change(incomplete: str) -> list[str]:
    """Return the change names and ids that start with `incomplete`."""
    from fab.change.resolve import list_changes
    from fab.project import find_project

    project = find_project()
    if project is None or not project.changes_dir.is_dir():
        return []
    names = (name for change in list_changes(project) for name in (change.name, change.id))
    return [name for name in names if name.startswith(incomplete)]


def complete_stage(incomplete: str) -> list[str]:
    """Return the stage names that start with `incomplete`."""
    from fab.stage import Stage

    return [stage.value for stage in Stage if stage.startswith(incomplete)]


def create_seconds_option(help_text: str) -> Any:
    """Create an option for a duration in seconds. It rejects `nan`, which `min=0` accepts."""

    def validate_seconds(seconds: float) -> float:
        if not seconds >= 0:
            raise typer.BadParameter("give a number of seconds, 0 or more")
        return seconds

    return typer.Option(min=0, help=help_text, callback=validate_seconds)


_CHANGE_HELP = "Its id, its directory name, or part of that name."

ChangeArg = Annotated[str, typer.Argument(help=_CHANGE_HELP, autocompletion=complete_change)]
OptionalChangeArg = Annotated[
    str | None,
    typer.Argument(help=f"{_CHANGE_HELP} Default: the active one.", autocompletion=complete_change),
]
ChangesArg = Annotated[
    list[str] | None,
    typer.Argument(help="Ids, directory names, or parts of names.", autocompletion=complete_change),
]
StageArg = Annotated[
    str,
    typer.Argument(
        help="intake, apply, review, hydrate, ship or review-pr.", autocompletion=complete_stage
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ReasonOption = Annotated[str, typer.Option(help="Why; it is recorded with the bypass.")]
