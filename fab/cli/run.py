"""`fab run`."""

import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import anyio
import typer

from fab.change.arcs import require_open_arc
from fab.change.planning import is_selected
from fab.change.resolve import (
    Change,
    NoSuchChangeError,
    list_changes,
    resolve_change,
    resolve_exactly,
)
from fab.cli import run_display
from fab.cli.detach import run_detached
from fab.cli.params import ChangesArg, ReasonOption, complete_stage
from fab.events.log import Event, format_event_line
from fab.execution.options import RunOptions
from fab.intake.drafts import import_draft, list_drafts
from fab.pipeline.change_queue import ChangeOutcome
from fab.pipeline.discard import discard_change
from fab.pipeline.scheduler import Scheduler
from fab.pipeline.steering import release_change
from fab.project import Project, require_project
from fab.stage import Stage
from supervisor.errors import FabError, UsageError
from supervisor.git import Git
from supervisor.text import strip_control_characters


def _create_flag(name: str, help_text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, help=help_text)
    return option


def run_changes(
    changes: ChangesArg = None,
    select_all: Annotated[
        bool, _create_flag("--all", "Every change, except those whose horizon is later.")
    ] = False,
    arc: Annotated[
        str | None, typer.Option(metavar="NAME", help="As --all, but only this arc's changes.")
    ] = None,
    until: Annotated[
        str,
        typer.Option(metavar="STAGE", help="The last stage to run.", autocompletion=complete_stage),
    ] = "hydrate",
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Changes at once. Default: run.jobs.")
    ] = None,
    in_place: Annotated[
        bool, _create_flag("--in-place", "Work in this tree; commit nothing.")
    ] = False,
    force: Annotated[bool, _create_flag("--force", "Skip the intake gate.")] = False,
    reason: ReasonOption = "",
    land: Annotated[bool, _create_flag("--land", "Merge each into the default branch.")] = False,
    pane: Annotated[bool, _create_flag("--pane", "Run workers in tmux panes.")] = False,
    host: Annotated[
        list[str] | None, typer.Option(help="A worker host; `local` is this one. Repeatable.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Start nothing new past this cost.")
    ] = None,
    best_of: Annotated[
        int, typer.Option(min=1, max=32, metavar="N", help="Run N applies; keep the first to pass.")
    ] = 1,
    watch: Annotated[
        bool, _create_flag("--watch", "Keep running, and process new changes and requests.")
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="NAME", help="With --watch, poll this GitHub label."),
    ] = None,
    dry_run: Annotated[bool, _create_flag("--dry-run", "Print the plan; run nothing.")] = False,
    discard: Annotated[
        bool,
        _create_flag("--discard", "Run nothing; delete the named changes' worktrees and branches."),
    ] = False,
    detached: Annotated[bool, _create_flag("--detach", "Run in the background.")] = False,
    as_json: Annotated[bool, _create_flag("--json", "Print events as JSON Lines.")] = False,
) -> None:
    """Run changes through the pipeline in parallel, each in its own worktree.

    It resumes each change from its current stage, and adopts workers that are still running. A
    change that needs user input stops while the others continue; naming it again retries it. With
    no change named, it runs the active one. Exits 0 only if every change reached its target.

    Example:
      fab run --all --jobs 8
      fab run ab12 cd34 --land
      fab run --all --land --watch --detach
    """
    if (select_all := select_all or arc is not None) and changes:
        raise UsageError(f"name changes or give {'--all' if arc is None else '--arc'}, not both")
    if labels and (changes or not watch or not all(map(str.strip, labels))):
        raise UsageError("--label needs a name and --watch, and cannot be given with a change")
    select_all = select_all or bool(labels)
    if discard and (not changes or dry_run or in_place):
        raise UsageError("--discard takes the changes' names, and no other flag")
    if until not in tuple(Stage):
        raise UsageError(f'--until: unknown stage "{until}" (valid: {", ".join(Stage)})')
    hosts = tuple(dict.fromkeys(host or ()))
    options = RunOptions(
        Stage(until), jobs, in_place, force, land, pane, hosts, budget, best_of, watch
    )
    project = require_project()
    project = project if in_place else project.checkout
    if not (discard or in_place):
        _import_drafts(project, is_dry_run=dry_run)
    if select_all:
        arc_name = "" if arc is None else require_open_arc(project, arc).name
        options = replace(options, skips_later=True, arc=arc_name)
        selected_changes = [each for each in list_changes(project) if is_selected(each, arc_name)]
    elif changes:
        selected_changes = [
            _resolve_named_change(project, ref, is_exact=discard) for ref in changes
        ]
    else:
        selected_changes = [resolve_change(require_project(), None)]
    if discard:
        for change in selected_changes:
            release_change(change)
            backup_messages = anyio.run(discard_change, change)
            print(
                strip_control_characters(
                    "\n  ".join([f"discarded {change.name}", *backup_messages])
                )
            )
        return
    scheduler = Scheduler(
        project,
        selected_changes,
        replace(options, retry=not select_all, reason=reason, labels=tuple(labels or ())),
    )
    if dry_run or detached:
        anyio.run(scheduler.check_prerequisites)
        run_display.print_blockers(scheduler, with_stops=not dry_run)
    if dry_run:
        run_display.print_plan(scheduler, as_json)
    elif detached:
        run_detached(project, [word for word in sys.argv[1:] if word != "--detach"], as_json)
    elif any(outcome.stop for outcome in run_in_foreground(scheduler, as_json)):
        raise typer.Exit(1)


def _import_drafts(project: Project, *, is_dry_run: bool) -> None:
    for draft in list_drafts(project):
        if not is_dry_run:
            import_draft(project, draft)
        verb = "a run will copy" if is_dry_run else "copied"
        message = f"{verb} the draft {draft.name} from {draft.project.root} to the checkout"
        print(strip_control_characters(message), file=sys.stderr)


def _resolve_named_change(project: Project, ref: str, *, is_exact: bool) -> Change:
    """Resolve `ref`. If the change exists only on a branch, raise an error that names it."""
    ref = Path(ref).name if ref.startswith("fab/changes/") else ref
    try:
        return resolve_exactly(project, ref) if is_exact else resolve_change(project, ref)
    except NoSuchChangeError as error:
        git = Git(project.root)
        for name in (git.try_run("branch", "--format=%(refname:short)") or "").split():
            change_directory = f"fab/changes/{name}"
            if (
                ref.lower() in name
                and git.try_run("cat-file", "-e", f"{name}:./{change_directory}") is not None
            ):
                raise FabError(
                    f"{name} is not in this checkout, only on its branch; "
                    "restore its directory with "
                    f"`git restore --source {name} {change_directory}`"
                ) from error
        raise


def run_in_foreground(scheduler: Scheduler, as_json: bool = False) -> Sequence[ChangeOutcome]:
    """Run `scheduler` in the foreground, printing its progress and then a summary."""
    if as_json:
        scheduler.event_log.observers.insert(
            0, lambda event: run_display.print_line(format_event_line(event).rstrip())
        )
    elif not sys.stdout.isatty():
        scheduler.event_log.observers.insert(
            0, lambda event: run_display.print_line(run_display.format_event_line(event))
        )
    warnings: list[Event] = []
    scheduler.event_log.observers.append(
        lambda event: warnings.append(event) if event["event"] == "warning" else None
    )
    outcomes = anyio.run(_run_until_signal, scheduler, sys.stdout.isatty() and not as_json)
    if isinstance(outcomes, int):
        print(run_display.format_interrupt_message(scheduler), file=sys.stderr)
        raise typer.Exit(128 + outcomes)
    if not as_json:
        run_display.print_line(run_display.format_run_summary(scheduler, outcomes, warnings))
    return outcomes


async def _run_until_signal(scheduler: Scheduler, show_table: bool) -> list[ChangeOutcome] | int:
    """Return the outcomes, or the number of the signal that interrupted the run."""
    await scheduler.check_prerequisites()
    result: list[ChangeOutcome] | int = 0

    async def wait_for_signal() -> None:
        nonlocal result
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            handler_installed.set()
            result = int(await anext(signals))
        task_group.cancel_scope.cancel()

    handler_installed = anyio.Event()
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(wait_for_signal)
        if show_table:
            from fab.cli.run_table import LiveTable

            await task_group.start(LiveTable(scheduler).run_display)
        await handler_installed.wait()
        result = await scheduler.run_changes()
        task_group.cancel_scope.cancel()
    return result
