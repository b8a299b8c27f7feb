"""`fab batch`."""

import sys
from collections import Counter
from typing import Annotated

import typer

from fab.change.archivable import select_changes
from fab.change.archive import BACKLOG_NOT_STAGED, ArchiveOutcome, ArchiveResult, archive_changes
from fab.change.backlog import get_backlog_path, read_backlog
from fab.change.resolve import Change, list_changes, resolve_change
from fab.cli.lazy_group import CommandGroup
from fab.cli.operator import WorkersOption
from fab.cli.output import print_warning
from fab.cli.params import ChangesArg
from fab.formats import delegate_to_engine
from fab.operator import batch_worktrees
from fab.project import require_project
from readiness.errors import PaneError
from supervisor.errors import FabError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Create, open or archive several changes at once.\n\n"
    "Example:\n  fab batch new ab12 cd34\n  fab batch archive --yes"
)

ListFlag = Annotated[bool, typer.Option("--list", help="Only list them. The default.")]
AllFlag = Annotated[bool, typer.Option("--all", help="Select all of them.")]
QuietFlag = Annotated[bool, typer.Option("--quiet", "-q", help="Print no progress.")]
_LAUNCH_ERRORS = (FabError, PaneError, OSError)


@group.command("new")
def open_backlog_items(
    ids: Annotated[list[str] | None, typer.Argument(help="Ids from fab/backlog.md.")] = None,
    list_only: ListFlag = False,
    select_all: AllFlag = False,
    workers: WorkersOption = None,
) -> None:
    """For each backlog item, open a worktree and a tmux window whose agent writes its intake.

    Example:
      fab batch new --all --workers codex
    """
    from fab.operator.launcher import resolve_agent_session
    from fab.panes.listing import require_tmux

    project = require_project()
    if not get_backlog_path(project).exists():
        raise FabError(f"backlog.md not found at {get_backlog_path(project)}")
    items = read_backlog(project)
    pending = [item for item in items if not item.is_done]
    if list_only or not (ids or select_all):
        print("Pending backlog items:\n")
        for item in pending:
            print(f"  [{item.id}] {strip_control_characters(item.text)[:80]}")
        return
    require_tmux()
    if select_all and not pending:
        raise FabError("No pending backlog items found.")
    session = resolve_agent_session(project, "default", workers)
    requested_ids = (item.id for item in pending) if select_all else map(str.lower, ids or ())
    item_ids = list(dict.fromkeys(requested_ids))
    if select_all:
        print(f"Opening {len(item_ids)} tabs for all pending items...")
    item_texts, failure_count = {item.id: item.text for item in (*items, *reversed(pending))}, 0
    for item_id in item_ids:
        if not (text := item_texts.get(item_id)):
            reason = "has empty content" if item_id in item_texts else "not found in backlog"
            _warn_skipped(f"[{item_id}] {reason}")
            continue
        print(f"  [{item_id}] {strip_control_characters(text)[:70]}{'...' * (len(text) > 70)}")
        try:
            worktree = batch_worktrees.create_item_worktree(project, item_id)
            session.open_window(f"fab-{item_id}", worktree, "fab-new", text)
        except _LAUNCH_ERRORS as error:
            _print_error(f"  [{item_id}] FAILED: {error}")
            failure_count += 1
    if failure_count:
        raise FabError(f"{failure_count} of {len(item_ids)} item(s) failed to launch")


@group.command("switch")
def open_changes(
    changes: ChangesArg = None,
    list_only: ListFlag = False,
    select_all: AllFlag = False,
    quiet: QuietFlag = False,
    workers: WorkersOption = None,
) -> None:
    """For each change, open a worktree on its branch and a tmux window with an agent.

    Example:
      fab batch switch ab12 cd34
    """
    from fab.operator.launcher import resolve_agent_session
    from fab.panes.listing import require_tmux

    project = require_project()
    names = [change.name for change in list_changes(project)]
    if list_only or not (changes or select_all):
        print(
            "Available changes:\n",
            *(f"  {strip_control_characters(name)}" for name in names),
            sep="\n",
        )
        return
    require_tmux()
    if select_all and not names:
        raise FabError("No changes found.")
    session = resolve_agent_session(project, "default", workers)
    if select_all and not quiet:
        print(f"Opening {len(names)} tabs for all changes...")
    resolved_changes = []
    for ref in names if select_all else changes or ():
        try:
            resolved_changes.append(resolve_change(project, ref))
        except FabError as error:
            _warn_skipped(f"could not resolve '{ref}' ({error})")
    for change in dict.fromkeys(resolved_changes):
        if not quiet:
            print(f"  {strip_control_characters(change.name)}")
        try:
            session.open_window(
                change.name,
                batch_worktrees.ensure_change_worktree(change),
                "fab-switch",
                change.name,
            )
        except _LAUNCH_ERRORS as error:
            _warn_skipped(f"could not open {change.name} ({error})")


@group.command("archive")
def archive_completed(
    changes: ChangesArg = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    quiet: QuietFlag = False,
) -> None:
    """Archive changes that have completed hydrate: those named, or all after confirmation.

    Example:
      fab batch archive --yes --quiet
    """
    if yes and dry_run:
        raise FabError("--dry-run and --yes are mutually exclusive")
    project = require_project()
    if not dry_run:
        delegate_to_engine(project, "archive changes")
    selected_changes = select_changes(project, changes, _warn_skipped)
    if dry_run:
        _print_archivable([change for change in selected_changes if not change.archive_directory])
        return
    if not selected_changes and changes:
        raise FabError("No valid changes to archive.")
    if not selected_changes:
        print("No archivable changes found.")
    elif not (changes or yes or _confirm_archive(selected_changes)):
        print("Aborted; nothing archived.")
        return
    elif not (changes or quiet):
        print(f"Archiving {len(selected_changes)} changes...")
    counts = Counter[ArchiveOutcome]()
    for result in archive_changes(selected_changes):
        counts[result.outcome] += 1
        _print_archive_result(result, quiet)
    print(
        f"\nArchived {counts[ArchiveOutcome.ARCHIVED]}, "
        f"skipped {counts[ArchiveOutcome.ALREADY_ARCHIVED] + counts[ArchiveOutcome.REFUSED]}, "
        f"failed {counts[ArchiveOutcome.FAILED]}."
    )
    if failure_count := counts[ArchiveOutcome.FAILED]:
        raise FabError(f"{failure_count} change(s) failed to archive")


def _print_archivable(changes: list[Change]) -> None:
    names = [strip_control_characters(change.name) for change in changes] or ["(none)"]
    print("Archivable changes (hydrate done|skipped):\n", *names, sep="\n  ")


def _confirm_archive(changes: list[Change]) -> bool:
    if not sys.stdin.isatty():
        raise FabError(
            "refusing to prompt for confirmation on a non-interactive stdin.\n"
            "Re-run with --yes to archive non-interactively"
        )
    _print_archivable(changes)
    print(f"Archive these {len(changes)}? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print_archive_result(result: ArchiveResult, quiet: bool) -> None:
    name, backlog_outcome = result.change.name, result.report.steps.get("backlog")
    if result.error:
        label = "FAILED" if result.outcome is ArchiveOutcome.FAILED else "skipped"
        _print_error(f"  {name} — {label}: {result.error}")
        return
    summary = "already archived, skipping"
    if result.outcome is ArchiveOutcome.ARCHIVED:
        summary = "archived (backlog marked done)" if backlog_outcome == "marked" else "archived"
    if not quiet:
        print(f"  {strip_control_characters(name)} — {summary}")
    if backlog_outcome == BACKLOG_NOT_STAGED:
        _print_error(f"  {name} — backlog: {backlog_outcome}")
    for warning in result.report.errors:
        print_warning(warning)


def _warn_skipped(reason: str) -> None:
    _print_error(f"Warning: {reason}, skipping")


def _print_error(line: str) -> None:
    print(strip_control_characters(line), file=sys.stderr)
