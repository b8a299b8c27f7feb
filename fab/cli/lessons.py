"""`fab lessons`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_warning
from fab.cli.params import JsonFlag
from fab.lessons import store
from fab.project import require_project
from supervisor.text import strip_control_characters, truncate_line

group = CommandGroup(
    "Show and manage the fixes of failed gates.\n\n"
    "A run stores a lesson when a gate passes after it has failed, and gives it to the next rework "
    "of the same failure.\n\n"
    "Example:\n  fab lessons list\n  fab lessons promote 3fa85f64"
)

LessonArg = Annotated[
    str, typer.Argument(metavar="LESSON", help="A lesson's id, or a fingerprint for all of its.")
]


@group.command("list")
def list_lessons(as_json: JsonFlag = False) -> None:
    """List the lessons, newest first.

    Example:
      fab lessons list
    """
    lessons = store.list_lessons(
        require_project(),
        on_unreadable=lambda path: print_warning(f"{path} cannot be read; correct or delete it"),
    )
    if as_json:
        print_json([lesson._asdict() for lesson in lessons])
        return
    for lesson in lessons:
        gate, summary = truncate_line(lesson.command, 40), truncate_line(lesson.summary, 100)
        print(strip_control_characters(f"{lesson.id}  {lesson.change}  {gate}: {summary}"))
    if not lessons:
        print("No lessons yet. A run stores one when a gate passes after it has failed.")


@group.command("show")
def show_lesson(lesson: LessonArg, as_json: JsonFlag = False) -> None:
    """Show a lesson: the command, its normalized error and the fix.

    Example:
      fab lessons show 3fa85f64
    """
    found = store.find_lessons(require_project(), lesson)[0]
    if as_json:
        print_json(found._asdict())
        return
    for name, value in found._asdict().items():
        print(strip_control_characters(f"{name + ':':13}{value}".replace("\n", "\n" + " " * 13)))


@group.command("forget")
def forget_lesson(lesson: LessonArg, as_json: JsonFlag = False) -> None:
    """Delete a lesson, so that no later prompt contains it.

    Example:
      fab lessons forget 3fa85f64
    """
    project = require_project()
    lessons = store.find_lessons(project, lesson)
    for each in lessons:
        store.delete_lesson(project, each)
    if as_json:
        print_json({"forgotten": [each.id for each in lessons]})
    else:
        print(f"Forgot {', '.join(each.id for each in lessons)}")


@group.command("promote")
def promote_lesson(lesson: LessonArg, as_json: JsonFlag = False) -> None:
    """Add a change that writes a lesson to the project's memory.

    Example:
      fab lessons promote 3fa85f64
    """
    from fab.lessons.promotion import promote_lessons

    project = require_project()
    added = promote_lessons(project, store.find_lessons(project, lesson))
    if as_json:
        print_json(added.to_dict())
    elif added.is_new:
        print(f"Added {added.change.name}; run it with `fab run {added.change.id}`")
    else:
        print(f"Already promoted by {added.change.name}")


@group.command("backlog")
def send_to_backlog(
    change: Annotated[
        str | None,
        typer.Argument(metavar="[CHANGE]", help="Default: every change that has passed review."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add the open should_fix findings of reviews to fab/backlog.md.

    Example:
      fab lessons backlog ab12
    """
    from fab.lessons.promotion import send_findings_to_backlog

    items = send_findings_to_backlog(require_project(), change)
    if as_json:
        print_json([item._asdict() for item in items])
        return
    for item in items:
        print(f"{item.id}  {'added' if item.created else 'exists'}  {truncate_line(item.finding)}")
    if not items:
        print("No open should_fix findings.")
