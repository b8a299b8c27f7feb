"""Commands that set up a repository and keep it up to date."""

import os
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from fab.cli.output import print_json
from fab.cli.params import JsonFlag
from fab.formats import get_formats
from fab.kit_files import get_kit_dir
from fab.project import Project
from supervisor.errors import UsageError
from supervisor.text import strip_control_characters


def initialize_repository() -> None:
    """Set up this git repository for fab: configuration, starter files and skills.

    Proposes run.setup and run.verify from lock files and test configuration. Nothing that is
    already there is overwritten, so it is safe to repeat.

    Example:
      fab init
    """
    from fab.workspace import init_upgrade

    _print_lines(init_upgrade.initialize_repository())


def sync_repository(
    shim: Annotated[bool, typer.Option("--shim", help="Do not run fab/sync/*.sh.")] = False,
    scripts_only: Annotated[
        bool, typer.Option("--project", help="Only run fab/sync/*.sh.")
    ] = False,
    replace_skills: Annotated[
        bool, typer.Option("--replace-skills", help="Overwrite the skills that fab-kit deployed.")
    ] = False,
) -> None:
    """Deploy the kit's skills, restore missing starter files, and run fab/sync/*.sh.

    Skills always go to .agents/skills, and to the directories of Claude Code and OpenCode if those
    are installed or named in FAB_AGENTS. Your own skills and settings are kept, and so are the
    skills that fab-kit deployed. Exits 3 outside a project.

    Example:
      FAB_AGENTS=claude fab sync
    """
    from fab.workspace.file_transaction import FileTransaction
    from fab.workspace.sync import finish_sync, sync_files

    if shim and scripts_only:
        raise UsageError("--shim and --project exclude each other; give one")
    project = _require_managed_project()
    if not scripts_only:
        transaction = FileTransaction(project.root)
        _print_lines(sync_files(transaction, get_formats(project), replace_skills=replace_skills))
    if not shim:
        _print_lines(finish_sync(project))


def upgrade_repository(
    version: Annotated[
        str | None,
        typer.Argument(help="The fab-kit release to pin. Default: the newest that fab knows."),
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Print how to install the newest.")
    ] = False,
) -> None:
    """Upgrade this repository to the installed fab: its skills, migrations, version and config.

    Example:
      fab upgrade-repo
    """
    from fab.workspace import init_upgrade

    _print_lines(init_upgrade.upgrade_repository(version, latest=latest))


def update_fab(
    # fab-kit's skills name this flag. fab does not use Homebrew, so it is always satisfied.
    skip_brew_update: Annotated[bool, typer.Option("--skip-brew-update", hidden=True)] = False,
) -> None:
    """Upgrade fab itself with uv or pipx, whichever installed it; otherwise print instructions.

    Example:
      fab update
    """
    from fab.workspace.update import upgrade_self

    _print_lines(upgrade_self())


def list_migrations(as_json: JsonFlag = False) -> None:
    """List the migrations that this project lacks for its pin. `fab upgrade-repo` applies them.

    Exits 3 outside a project.

    Example:
      fab migrations-status --json
    """
    from fab.workspace import versions
    from fab.workspace.sync import find_pending_migrations, get_engine_version

    project = _require_managed_project()
    local, engine = versions.read_format_version(project), get_engine_version(project)
    pending = find_pending_migrations(project)
    if as_json:
        rows = [
            {"from": str(start), "to": str(end), "file": file}
            for start, end, file in pending.applicable
        ]
        report = {"local": str(local), "engine": str(engine), "applicable": rows}
        print_json(report | {"gap_skips": pending.gap_skips, "overlaps": pending.overlaps})
        return
    total = len(pending.applicable)
    print(f"Local version:  {local}\nEngine version: {engine}")
    print(f"Migrations to apply ({total}):" if total else "No migrations apply.")
    for number, (start, end, file) in enumerate(pending.applicable, 1):
        print(f"  [{number}/{total}] {start} -> {end} ({file})")
    _print_lines(
        pending.gap_skips + [f"Overlapping migration ranges: {pair}" for pair in pending.overlaps]
    )


def check_machine(
    porcelain: Annotated[bool, typer.Option("--porcelain", help="Print failures only.")] = False,
) -> None:
    """Check that this machine has what fab needs. The exit code is the number of failures.

    `fab setup check` checks the agent CLIs and the configuration.

    Example:
      fab doctor
    """
    from fab.project import find_project
    from fab.sandbox.doctor import check_sandbox_backend
    from fab.workspace.agent_checks import check_root_user
    from fab.workspace.doctor import check_required_programs
    from fab.workspace.findings import Severity, count_findings, summarize_findings

    findings = [*check_required_programs(), check_sandbox_backend()]
    findings += check_root_user(find_project())
    if porcelain:
        _print_lines(finding.text for finding in findings if finding.level is Severity.FAILURE)
    else:
        if override := os.environ.get("FAB_KIT_PATH"):
            _print_lines([f"kit: {os.path.abspath(override)} (FAB_KIT_PATH override)"])
        _print_lines([*map(str, findings), "", summarize_findings(findings)])
    raise typer.Exit(count_findings(findings, Severity.FAILURE))


def show_workflow(ctx: typer.Context) -> None:
    """Show the workflow and its skills.

    Example:
      fab fab-help
    """
    from fab.cli.batch import group
    from fab.workspace.skill_overview import render_skill_overview

    batch = group.build_typer_group("batch")
    commands = {name: batch.get_command(ctx, name) for name in group.entries}
    summaries = {
        name: command.get_short_help_str(200) for name, command in commands.items() if command
    }
    _print_lines(render_skill_overview(get_kit_dir(), summaries))


def _require_managed_project() -> Project:
    from fab.workspace.sync import NOT_MANAGED_MESSAGE, find_managed_project

    project = find_managed_project()
    if project is None:
        print(NOT_MANAGED_MESSAGE, file=sys.stderr)
        raise typer.Exit(3)
    return project


def _print_lines(lines: Iterable[str]) -> None:
    """Flush each line before generating the next, because a script may write in between."""
    for line in lines:
        print(strip_control_characters(line), flush=True)
