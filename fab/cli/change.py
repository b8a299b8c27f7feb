"""`fab change`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fab.change.resolve import (
    ACTIVE_CHANGE_LINK,
    list_archived_changes,
    require_changes,
    resolve_including_archived,
)
from fab.cli.lazy_group import CommandGroup
from fab.cli.params import ChangeArg, ChangesArg, OptionalChangeArg, ReasonOption, complete_change
from fab.cli.resolve import resolve_change_argument, resolve_current_instance
from fab.project import Project, require_project
from supervisor.errors import FabError, UsageError
from supervisor.text import strip_control_characters

if TYPE_CHECKING:
    from fab.change.archive_report import ArchiveReport

group = CommandGroup(
    "Create, list, select and archive changes.\n\n"
    "Example:\n  fab change new --slug add-oauth\n  fab change list"
)
SlugOption = Annotated[str, typer.Option(help="Two to six lower-case words, joined by hyphens.")]
ReportFlag = Annotated[bool, typer.Option("--report", help="Print a summary instead of YAML.")]


@group.command("new")
def create_new_change(
    slug: SlugOption = "",
    change_id: Annotated[
        str, typer.Option(help="Four lower-case letters or digits. Default: random.")
    ] = "",
    log_args: Annotated[str, typer.Option(help="A description, for the history.")] = "",
    skill: Annotated[str, typer.Option(help="The calling skill, for the history.")] = "fab-new",
) -> None:
    """Create a change, with its intake active, and print its directory name.

    Example:
      fab change new --slug add-oauth
    """
    from fab.change.create import create_change

    project = require_project()
    print(create_change(project, slug, change_id or None, log_args, skill or "fab-new").name)


@group.command("rename")
def rename_change(
    directory_name: Annotated[
        str,
        typer.Option("--folder", help="The full directory name.", autocompletion=complete_change),
    ] = "",
    slug: SlugOption = "",
) -> None:
    """Replace a change's slug, keeping its date and id.

    Example:
      fab change rename --folder 260115-a7k2-add-oauth --slug add-sign-in
    """
    from fab.change import create

    project = require_project()
    if not directory_name:
        raise FabError("--folder is required")
    print(create.rename_change(project, directory_name, slug).name)


@group.command("resolve")
def print_change_name(change: OptionalChangeArg = None) -> None:
    """Print a change's directory name, as `fab resolve --folder` does.

    Example:
      fab change resolve a7k2
    """
    print(resolve_change_argument(change or None).name)


@group.command("switch")
def switch_change(
    change: Annotated[
        str | None, typer.Argument(help="The change to select.", autocompletion=complete_change)
    ] = None,
    none: Annotated[bool, typer.Option("--none", help="Leave no change active.")] = False,
) -> None:
    """Select the active change, which commands use when no change is named.

    Example:
      fab change switch oauth
    """
    from fab.change import active_change
    from fab.change.instance_lookup import get_current_instance
    from fab.change.status import read_status
    from fab.change.summaries import format_status_summary
    from fab.formats import get_formats

    project = require_project()
    if none:
        was_active = active_change.clear_active_change(project)
        print(f"No active change{'' if was_active else ' (already deactivated)'}.")
        return
    if change is None:
        raise FabError("switch requires <name> or --none")
    target = resolve_change_argument(change)
    status = read_status(get_current_instance(target))
    active_change.set_active_change(target)
    summary = format_status_summary(status, get_formats(project))
    print(f"{ACTIVE_CHANGE_LINK} → {target.name}\n\n{summary}")


@group.command("list", allow_extra_args=True)
def list_changes(
    archive: Annotated[bool, typer.Option("--archive", help="List the archive instead.")] = False,
    show_stats: Annotated[
        bool, typer.Option("--show-stats", help="Add the net lines that each has changed.")
    ] = False,
) -> None:
    """List changes, each as name:stage:state:score.

    Example:
      fab change list --show-stats
    """
    from fab.change.listing import format_list_lines

    def print_warning(warning: str) -> None:
        print(strip_control_characters(warning), file=sys.stderr)

    project = require_project()
    changes = list_archived_changes(project) if archive else require_changes(project)
    lines = format_list_lines(project, changes, print_warning, show_stats=show_stats)
    if archive:
        from fab.formats import get_formats

        if get_formats(project).archive_ledger:
            lines = (f"{change.name}\n" for change in changes)
    print(strip_control_characters("".join(lines)), end="")


@group.command("archive")
def archive_change(
    change: Annotated[
        str | None, typer.Argument(help="The change to archive.", autocompletion=complete_change)
    ] = None,
    description: Annotated[
        str | None, typer.Option(help="Its title in the archive. Default: the intake's title.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Kill its workers first.")] = False,
    reason: ReasonOption = "",
    report: ReportFlag = False,
    migrate_legacy: Annotated[
        bool, typer.Option("--migrate-legacy", help="Convert fab/changes/archive/ to the ledger.")
    ] = False,
) -> None:
    """Archive a change, check off its backlog item and delete its dispatch state.

    Example:
      fab change archive a7k2
    """
    from fab.change import archive, bypasses
    from fab.formats import delegate_to_engine, get_formats

    if migrate_legacy and (change, description) != (None, None):
        raise UsageError("--migrate-legacy takes no change and no --description")
    if not migrate_legacy and change is None:
        raise UsageError("give the change to archive, or --migrate-legacy")
    project = require_project()
    delegate_to_engine(project, "archive changes")
    if change is None:
        _migrate_legacy_archive(project, report)
        return
    target = resolve_including_archived(project, change)
    [result] = archive.archive_changes([target], description or "", force=force)
    if result.error:
        raise result.error
    if result.outcome is archive.ArchiveOutcome.ARCHIVED:
        if force:
            detail = "fab change archive --force terminated any running workers"
            bypasses.log_bypass(project, target.id, bypasses.BypassKind.FORCE, detail, reason)
        _print_report(result.report, report)
        return
    print(f"already archived: {target.name if get_formats(project).archive_ledger else change}")
    if result.report.steps["backlog"] == archive.BACKLOG_NOT_STAGED:
        print(f"backlog: {archive.BACKLOG_NOT_STAGED}")


@group.command("restore")
def restore_change(
    change: Annotated[
        str, typer.Argument(help="Its id, its directory name, or part of that name.")
    ],
    switch: Annotated[bool, typer.Option("--switch", help="Make it the active change.")] = False,
    report: ReportFlag = False,
) -> None:
    """Restore a change from the archive.

    Example:
      fab change restore a7k2 --switch
    """
    from fab.change import restore
    from fab.formats import delegate_to_engine

    project = require_project()
    delegate_to_engine(project, "restore a change")
    _print_report(restore.restore_change(project, change, switch=switch), report)


@group.command("archive-list")
def list_archived() -> None:
    """List the directory names of archived changes.

    Example:
      fab change archive-list
    """
    for change in list_archived_changes(require_project()):
        print(strip_control_characters(change.name))


@group.command("depend")
def edit_dependencies(
    change: ChangeArg,
    more: ChangesArg = None,
    on: Annotated[
        list[str] | None,
        typer.Option(help="A dependency to add. More may follow.", autocompletion=complete_change),
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Remove the named dependencies, or all of them.")
    ] = False,
) -> None:
    """Add or remove the dependencies that `fab run` waits for, and print their ids.

    Example:
      fab change depend c3d4 --on a7k2 b1c2
      fab change depend c3d4 --remove b1c2
    """
    from fab.change.dependencies import add_dependencies, remove_dependencies
    from fab.change.status import read_status

    refs = [*(on or ()), *(more or ())]
    if remove:
        ids = remove_dependencies(resolve_change_argument(change), refs)
    elif on:
        ids = add_dependencies(resolve_change_argument(change), refs)
    elif more:
        raise UsageError(f"put --on or --remove before {more[0]}")
    else:
        ids = read_status(resolve_current_instance(change)).depends_on
    for dependency_id in ids:
        print(dependency_id)


def _migrate_legacy_archive(project: Project, as_summary: bool) -> None:
    from fab.change.archive_migration import format_migration_report, migrate_legacy_archive
    from fab.formats import get_formats
    from supervisor.storage import yaml

    if not (formats := get_formats(project)).archive_ledger:
        raise FabError(
            f"the project is pinned to {formats.version}, which does not read the archive ledger; "
            "run `fab upgrade-repo`, which also migrates the archive"
        )
    result = migrate_legacy_archive(project)
    if as_summary or result is None:
        print(strip_control_characters(format_migration_report(result)))
        return
    skipped = [{"path": path, "reason": reason} for path, reason in result.skipped.items()]
    counts = {"appended": result.appended_count, "deleted": result.deleted_count}
    print(yaml.dump_document(counts | {"skipped": skipped}), end="")


def _print_report(report: ArchiveReport, as_summary: bool) -> None:
    print(strip_control_characters(report.format_summary() if as_summary else report.format_yaml()))
    if report.errors:
        raise FabError("; ".join(report.errors))
