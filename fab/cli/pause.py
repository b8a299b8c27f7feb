"""`fab pause`."""

from typing import Annotated

import typer

from fab.change.resolve import resolve_change
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag
from fab.project import require_project
from fab.run_state.questions import list_open_questions, record_answer
from supervisor.text import strip_control_characters

group = CommandGroup(
    "List and answer the questions that workers have asked.\n\nExample:\n  fab pause list"
)


@group.command("list")
def list_questions(as_json: JsonFlag = False) -> None:
    """List the questions that wait for an answer.

    Example:
      fab pause list --json
    """
    questions = list_open_questions(require_project())
    if as_json:
        print_json([vars(question) for question in questions])
        return
    for question in questions:
        text = "\n  ".join(question.question.splitlines())
        print(
            strip_control_characters(
                f"{question.name} ({question.stage}, asked {question.asked_at})\n  {text}\n"
            )
        )
    print(
        "answer with `fab pause resolve CHANGE --answer TEXT`" if questions else "no open questions"
    )


@group.command("resolve")
def answer_question(
    change: ChangeArg, answer: Annotated[str, typer.Option(help="The answer to give the worker.")]
) -> None:
    """Answer a change's open question. Its stage reruns without using a retry or rework.

    Example:
      fab pause resolve ab12 --answer "Keep the old flag as an alias."
    """
    target = resolve_change(require_project(), change)
    from fab.cli.queue import describe_next_run

    record_answer(target, answer)
    print(f"answered {target.id}; {describe_next_run(target)} resumes it")
