"""`fab operator autopilot`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from fab.autopilot import queue
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_warning
from fab.operator.monitored_changes import split_ids
from fab.operator.records import MergeMode
from supervisor.errors import FabError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Take a queue of changes to merged pull requests.\n\n"
    "Example:\n  fab operator autopilot start --queue ab12,cd34\n"
    "  fab operator autopilot run\n  fab operator autopilot merge"
)


@group.command("start")
def start_queue(
    ids: Annotated[
        list[str], typer.Option("--queue", metavar="ID,...", help="The changes, in order.")
    ],
    mode: Annotated[
        str | None,
        typer.Option(
            help="cherry-pick-ladder, merge-auto or stacked-prs. "
            "Default: autopilot.merge_mode, and then the first."
        ),
    ] = None,
) -> None:
    """Store a queue and its merge mode. `run` then processes it.

    Unknown ids, duplicates and cycles are rejected, and so is a second queue.

    Example:
      fab operator autopilot start --queue ab12,cd34 --mode stacked-prs
    """
    merge_mode, source = queue.resolve_merge_mode(mode, print_warning)
    queue.start_queue(split_ids(",".join(ids)), merge_mode, print_warning)
    print(f"mode: {merge_mode} ({source})")


@group.command("run")
def run_queue(
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Changes at once. Default: run.jobs.")
    ] = None,
    detached: Annotated[bool, typer.Option("--detach", help="Run in the background.")] = False,
) -> None:
    """Run the queued changes through the pipeline, to open or merged pull requests.

    It resumes from the queue's stored state. A change that needs user input blocks only its
    dependents; when no other work remains, the queue is paused and the exit code is 1. Running
    again retries that change. With no origin, changes run through hydrate and are merged locally.

    Example:
      fab operator autopilot run --jobs 4 --detach
    """
    import anyio

    from fab.autopilot.runner import AutopilotRunner
    from fab.cli.detach import run_detached

    runner = AutopilotRunner(jobs, _print_event)
    if detached and (project := anyio.run(runner.validate_queue)):
        run_detached(
            project, ["operator", "autopilot", "run", *([f"--jobs={jobs}"] if jobs else [])]
        )
        return
    state = anyio.run(runner.run_queue)
    final_queue, record = state.autopilot, state.autopilot_run
    if not (final_queue and record):
        print("The queue was stopped.")
        return
    skipped = f"; skipped {', '.join(final_queue.skipped)}" if final_queue.skipped else ""
    print(f"\n{len(final_queue.completed)} of {len(final_queue.change_ids)} completed{skipped}.")
    if final_queue.completed and final_queue.mode != MergeMode.AUTO:
        print("They are held until `fab operator autopilot merge`.")
    if final_queue.remaining:
        _raise_with_reasons(
            record.stop_reasons,
            "the queue is paused; fix the cause and run it again, "
            f"or first skip {final_queue.current} with `fab operator autopilot advance --skip`",
        )


@group.command("merge")
def merge_queue() -> None:
    """Merge the open pull requests of completed changes in dependency order, waiting for CI.

    Each is retargeted to the default branch and updated just before its merge. One that cannot be
    merged blocks its dependents, and a CI failure blocks the rest of its repository. With no
    origin, the branches are merged as by `fab run --land`.

    Example:
      fab operator autopilot merge
    """
    import anyio

    from fab.autopilot.merge_completed import merge_completed_changes
    from fab.operator.state import get_state_path, read_state

    reasons = anyio.run(merge_completed_changes, _print_event)
    unmerged = {change_id: reason for change_id, reason in reasons.items() if reason}
    print(f"\n{len(reasons) - len(unmerged)} of {len(reasons)} merged.")
    if (stored_queue := read_state(get_state_path()).autopilot) and stored_queue.remaining:
        remaining = " ".join(stored_queue.remaining)
        print(f"Not yet completed: {remaining}; see `fab operator autopilot run`.")
    if unmerged:
        _raise_with_reasons(
            unmerged,
            "not all were merged; fix the cause and run `fab operator autopilot merge` again",
        )


def _print_event(event: dict[str, Any]) -> None:
    from fab.cli.run_display import format_event_line, print_line

    print_line(format_event_line(event))


def _raise_with_reasons(reasons: Mapping[str, str], message: str) -> None:
    for change_id, reason in reasons.items():
        print(strip_control_characters(f"  {change_id}: {reason}"))
    raise FabError(message)


@group.command("pause")
def pause_queue() -> None:
    """Stop starting and merging changes until `resume`. Running stages continue.

    Example:
      fab operator autopilot pause
    """
    queue.set_queue_state("paused")


@group.command("resume")
def resume_queue() -> None:
    """Resume a paused queue.

    Example:
      fab operator autopilot resume
    """
    if queue.set_queue_state("running"):
        print_warning("nothing is running this queue; start `fab operator autopilot run`")


@group.command("advance")
def advance_queue(
    skip: Annotated[bool, typer.Option("--skip", help="Do not count it as completed.")] = False,
) -> None:
    """Move past the current change. A running queue kills its worker and keeps its worktree.

    Example:
      fab operator autopilot advance --skip
    """
    queue.advance_queue(skip=skip)


@group.command("stop")
def stop_queue() -> None:
    """Delete the queue and kill its workers. Worktrees, branches and pull requests are kept.

    Example:
      fab operator autopilot stop
    """
    queue.stop_queue()
