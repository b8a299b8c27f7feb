"""`fab log`."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from fab.change import dispatch_history, history
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import get_active_change, resolve_change
from fab.cli.lazy_group import CommandGroup
from fab.cli.params import ChangeArg, OptionalChangeArg, StageArg
from fab.cli.resolve import resolve_current_instance
from fab.project import require_project
from fab.stage import parse_stage
from supervisor.errors import FabError
from supervisor.text import truncate_line

group = CommandGroup(
    "Add an event to a change's history.\n\nExample:\n  fab log command fab-continue a7k2"
)
TextArg = Annotated[str, typer.Argument(help="Any text.")]


@group.command("command")
def log_command(
    cmd: Annotated[str, typer.Argument(help="The name of the skill or command.")],
    change: OptionalChangeArg = None,
    args: TextArg = "",
) -> None:
    """Record that a command was used. It always exits 0, and warns on failure.

    Example:
      fab log command fab-continue a7k2
    """
    with _warn_on_failure("command"):
        project = require_project()
        if target := resolve_change(project, change) if change else get_active_change(project):
            history.append_history_event(
                get_current_instance(target), "command", cmd=cmd, args=args
            )


@group.command("confidence")
def log_confidence(
    change: ChangeArg,
    score: Annotated[str, typer.Argument(help="The new score.")],
    delta: Annotated[str, typer.Argument(help="The difference, such as +0.5.")],
    trigger: Annotated[str, typer.Argument(help="What caused the change.")],
) -> None:
    """Record a change of score. `fab score` does this itself.

    Example:
      fab log confidence a7k2 4.1 +0.5 clarify
    """
    try:
        value = float(score)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FabError(f"invalid score: {score}")
    history.append_history_event(
        resolve_current_instance(change), "confidence", score=value, delta=delta, trigger=trigger
    )


@group.command("review")
def log_review(
    change: ChangeArg,
    result: Annotated[str, typer.Argument(help="passed or failed.")],
    rework: TextArg = "",
) -> None:
    """Record a review's result. `fab status finish` and `fail` do this themselves.

    Example:
      fab log review a7k2 failed fix-code
    """
    history.append_history_event(
        resolve_current_instance(change), "review", result=result, rework=rework
    )


@group.command("transition")
def log_transition(
    change: ChangeArg,
    stage: StageArg,
    action: Annotated[str, typer.Argument(help="enter or re-entry.")],
    origin: Annotated[str, typer.Argument(metavar="FROM", help="The previous stage.")] = "",
    reason: TextArg = "",
    driver: Annotated[str, typer.Argument(help="The skill or user that caused it.")] = "",
) -> None:
    """Record that a stage became active. `fab status` events do this themselves.

    Example:
      fab log transition a7k2 apply re-entry review "misses a case"
    """
    fields = {"stage": stage, "action": action, "from": origin, "reason": reason, "driver": driver}
    history.append_history_event(resolve_current_instance(change), "stage-transition", **fields)


@group.command("dispatch")
def log_dispatch(
    change: ChangeArg,
    stage: StageArg,
    action: Annotated[str, typer.Argument(help="start or end.")],
    rung: Annotated[str, typer.Option(help="Only native.")] = "native",
    kind: Annotated[str, typer.Option(help="For start: fresh or continuation.")] = "fresh",
    cli: Annotated[str, typer.Option(help="For start: the worker's agent CLI.")] = "",
    model: Annotated[str, typer.Option(help="For start: the worker's model.")] = "",
    effort: Annotated[str, typer.Option(help="For start: the worker's effort.")] = "",
    state: Annotated[str, typer.Option(help="For end: done or failed.")] = "",
) -> None:
    """Record the start or the end of a native subagent's run. It exits 0, and warns on failure.

    Example:
      fab log dispatch a7k2 review start --kind fresh
      fab log dispatch a7k2 review end --state done
    """
    with _warn_on_failure("dispatch"):
        _require_choice("action", action, "start", "end")
        _require_choice("--rung", rung, "native")
        target, stage = resolve_current_instance(change), parse_stage(stage).value
        if action == "start":
            _require_choice("--kind", kind, "fresh", "continuation")
            run = {
                "stage": stage,
                "rung": rung,
                "kind": kind,
                "run": dispatch_history.generate_run_id(),
            }
            dispatch_history.log_run_start(
                target, run | {"cli": cli, "model": model, "effort": effort}
            )
            return
        _require_choice("--state", state, "done", "failed")
        if not dispatch_history.log_native_run_end(target, stage, state):
            raise FabError(f"no open dispatch start for {change}/{stage}")


@group.command("task")
def log_task(
    change: ChangeArg,
    task: Annotated[str, typer.Argument(help="Its id in the plan, such as T003.")],
    action: Annotated[str, typer.Argument(help="Only done.")],
) -> None:
    """Record that a task of the plan is done. It exits 0, and warns on failure.

    Example:
      fab log task a7k2 T003 done
    """
    with _warn_on_failure("task"):
        if not dispatch_history.TASK_ID.fullmatch(task):
            raise FabError(f'invalid task ID "{task}" (expected T and at least three digits)')
        _require_choice("action", action, "done")
        target = resolve_current_instance(change)
        history.append_history_event(target, "task", task=task, action=action)


def _require_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise FabError(f'invalid {name} "{value}" (expected {" or ".join(choices)})')


@contextmanager
def _warn_on_failure(subcommand: str) -> Iterator[None]:
    try:
        yield
    except (FabError, OSError) as error:
        print(f"Warning: fab log {subcommand}: {truncate_line(str(error), 500)}", file=sys.stderr)
