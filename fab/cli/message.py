"""`fab message` and `fab attach`."""

import sys
from typing import Annotated

import typer

from fab.change.resolve import resolve_change
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag, complete_stage
from fab.cli.queue import describe_next_run
from fab.pipeline import steering
from fab.project import require_project
from fab.stage import parse_stage


def send_message(
    change: ChangeArg,
    text: Annotated[str, typer.Argument(help="What to tell the worker.")],
    as_json: JsonFlag = False,
) -> None:
    """Send text to the worker of a change, or to its next one. Its reviewer gets it too.

    A worker whose CLI cannot read it while working is interrupted and resumed, which is charged
    to no budget.

    Example:
      fab message ab12 "Use the csv module, and add no dependency."
    """
    target = resolve_change(require_project().checkout, change)
    number, stage = steering.send_message(target, text)
    if as_json:
        print_json({"change": target.id, "number": number, "stage": stage or None})
    else:
        recipient = f"the {stage} worker" if stage else "the next worker"
        print(
            f"{recipient} of {target.id} gets it; {describe_next_run(target)} continues the change"
        )


def attach_to_change(
    change: ChangeArg,
    stage: Annotated[
        str | None,
        typer.Option(
            help="Whose conversation. Default: the stage that stopped, or else apply.",
            autocompletion=complete_stage,
        ),
    ] = None,
) -> None:
    """Open a change's conversation interactively, in its worktree.

    It is refused while the change has a live worker. No run starts one until the session ends.

    Example:
      fab attach ab12
    """
    from fab.pipeline import attachment

    exit_code = attachment.attach_to_change(
        resolve_change(require_project().checkout, change),
        parse_stage(stage) if stage else None,
        lambda notice: print(notice, file=sys.stderr, flush=True),
    )
    raise typer.Exit(exit_code if exit_code >= 0 else 128 - exit_code)
