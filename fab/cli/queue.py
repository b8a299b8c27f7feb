"""`fab queue` and `fab revise`."""

import shlex
from typing import Annotated

import typer

from fab.change.resolve import Change, resolve_change
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag
from fab.pipeline import steering
from fab.project import require_project
from fab.run_state.store import read_run_state
from supervisor.text import strip_control_characters, truncate_line

group = CommandGroup(
    "List and steer the changes of a live run, or of the next one.\n\nExample:\n  fab queue list"
)
_Changes = Annotated[list[str], typer.Argument(metavar="CHANGE...", help="Ids or names.")]


def _resolve_changes(refs: list[str]) -> list[Change]:
    checkout = require_project().checkout
    return [resolve_change(checkout, ref) for ref in refs]


def describe_next_run(change: Change) -> str:
    """Return who continues `change`: a live run, or the command that the user must run."""
    if steering.has_live_run(change):
        return "the live run"
    state = read_run_state(change.project, change.id)
    return f"`{shlex.join(['fab', 'run', change.id, *state.flags])}`"


@group.command("list")
def list_queue(as_json: JsonFlag = False) -> None:
    """List the changes that have not landed: those in progress, then the next to start.

    Example:
      fab queue list --json
    """
    from fab.view.queue_listing import list_queued_changes

    is_paused, rows = list_queued_changes(require_project().checkout)
    if as_json:
        print_json({"paused": is_paused, "changes": [row._asdict() for row in rows]})
        return
    lines = ["The queue is paused; `fab queue resume` continues it."] if is_paused else []
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        notes = [f"priority {row.priority}"] * bool(row.priority)
        notes += [*(f"{kind} requested" for kind in row.requests), row.reason]
        note = truncate_line("; ".join(filter(None, notes)), 200)
        lines.append(f"{row.name:{width}}  {row.state:11} {row.stage:9} {note}".rstrip())
    print(strip_control_characters("\n".join(lines or ["The queue is empty."])))


@group.command("retry")
def retry_changes(changes: _Changes) -> None:
    """Run stopped or cancelled changes again, with new budgets.

    Example:
      fab queue retry ab12
    """
    for change in _resolve_changes(changes):
        steering.retry_change(change)
        print(f"{change.id} is to be retried; {describe_next_run(change)} continues it")


@group.command("cancel")
def cancel_changes(changes: _Changes) -> None:
    """Terminate the workers of changes, and skip them until they are retried. Their work is kept.

    Example:
      fab queue cancel ab12
    """
    for change in _resolve_changes(changes):
        steering.cancel_change(change)
        print(f"cancelled {change.id}; `fab queue retry {change.id}` continues it")


@group.command("pause")
def pause_queue() -> None:
    """Start no more workers, in any run. Running workers finish their stages.

    Example:
      fab queue pause
    """
    steering.set_queue_paused(require_project(), is_paused=True)
    print("paused; `fab queue resume` continues")


@group.command("resume")
def resume_queue() -> None:
    """Start workers again after a pause.

    Example:
      fab queue resume
    """
    steering.set_queue_paused(require_project(), is_paused=False)
    print("resumed")


@group.command("priority")
def set_priority(
    change: ChangeArg,
    priority: Annotated[
        int | None, typer.Argument(help="Higher starts first; 0 is the default. Put -- before -1.")
    ] = None,
) -> None:
    """Set when a change starts. With no number, it becomes the next one.

    Example:
      fab queue priority ab12 10
    """
    [target] = _resolve_changes([change])
    print(f"{target.id} has the priority {steering.set_priority(target, priority)}")


def revise_change(
    change: ChangeArg, comment: Annotated[str, typer.Argument(help="What to correct.")]
) -> None:
    """Send a change back to apply with a correction. It is then verified and reviewed again.

    Example:
      fab revise ab12 "Keep the old flag as an alias."
    """
    [target] = _resolve_changes([change])
    steering.revise_change(target, comment)
    print(f"{target.id} goes back to apply; {describe_next_run(target)} continues it")
