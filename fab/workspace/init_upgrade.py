"""`fab init` and `fab upgrade-repo`: the commands that record a release in a project."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from fab import __version__
from fab.change.archive_migration import format_migration_report, migrate_legacy_archive
from fab.config import edit
from fab.config.locations import get_project_config_file, get_system_config_file
from fab.config.nested_dict import get_nested
from fab.formats import (
    BASELINE_VERSION,
    NEWEST_VERSION,
    Formats,
    Version,
    parse_version,
    select_formats,
)
from fab.project import VERSION_PIN_FILE, Project
from fab.workspace import indexes, layout_detection, sync, versions
from fab.workspace.file_transaction import FileTransaction
from fab.workspace.migrations import MIGRATION_STEPS
from fab.workspace.proposals import CommandProposal, propose_commands
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import yaml


def initialize_repository() -> Iterator[str]:
    """Set up the current repository and yield output lines.

    An existing configuration or version pin is preserved.
    """
    _reject_kit_override("init")
    process = Git(Path.cwd()).run("rev-parse", "--show-toplevel")
    if process.returncode and "not a git repository" in process.stderr:
        raise FabError("fab init requires a git repository — run 'git init' first")
    if process.returncode:
        raise FabError(f"fab init needs a git work tree, and git says: {process.stderr.strip()}")
    project = Project(Path(process.stdout.removesuffix("\n")))
    transaction = FileTransaction(project.root)
    # An existing project without a pin keeps the formats that it has been using.
    is_existing = project.config_path.exists() or project.changes_dir.exists()
    pin = versions.read_pinned_version(project)
    formats = select_formats(pin or (BASELINE_VERSION if is_existing else NEWEST_VERSION))
    messages = []
    git = Git(project.root)
    paths = git.list_paths("ls-files") or git.list_paths(
        "ls-files", "--others", "--exclude-standard"
    )
    is_new = not project.config_path.exists()
    proposal = propose_commands(project.root, paths) if is_new or _lacks_commands(project) else None
    if is_new and proposal:
        transaction.write_file(
            project.config_path, _render_config(project, formats, paths, proposal)
        )
        messages.append("Created fab/project/config.yaml")
    transaction.create_file(project.root / VERSION_PIN_FILE, f"{formats.version}\n")
    yield from messages + sync.sync_files(transaction, formats)
    yield from sync.finish_sync(project)
    if proposal:
        yield from _describe_proposal(proposal, is_written=is_new)
    yield f"""
{project.root} is set up for fab. Next:

  1. fab setup              choose your agent CLI, if it is not Claude Code
  2. commit the new files
  3. fab add "<what>"       describe a change; or: fab add --from todo.md
  4. fab run --all --land   implement, review and land each change

In your agent, /fab-setup fits the settings and constitution to this project,
and /fab-new starts a change interactively.
In Codex, skills start with $ instead of /. `fab fab-help` lists them."""


def _render_config(
    project: Project, formats: Formats, paths: Collection[str], proposal: CommandProposal
) -> str:
    return edit.render_initial_config(
        get_project_config_file(project, formats),
        name=project.root.name,
        source_paths=layout_detection.detect_source_paths(paths),
        test_paths=layout_detection.detect_test_paths(paths),
        run_settings=proposal.settings,
    )


def _lacks_commands(project: Project) -> bool:
    """Return True if the configuration is readable and has neither run.setup nor run.verify."""
    try:
        config = yaml.load_file(project.config_path)
    except FabError:
        return False
    return all(get_nested(config, "run", key) is None for key in ("setup", "verify"))


def _describe_proposal(proposal: CommandProposal, *, is_written: bool) -> Iterator[str]:
    yield ""
    if not proposal.settings:
        yield "No test command was found. Set run.verify in fab/project/config.yaml for `fab run`."
    else:
        yield (
            "`fab run` will use these commands. To change them, edit fab/project/config.yaml:"
            if is_written
            else "For `fab run`, consider adding these commands to fab/project/config.yaml:"
        )
        yield ""
        yield from (
            f"  {line}" for line in yaml.dump_document({"run": proposal.settings}).splitlines()
        )
    for program in proposal.missing_programs:
        yield f"`{program}` is not on PATH, so no command that needs it was proposed."


def upgrade_repository(requested_version: str | None, *, latest: bool) -> Iterator[str]:
    """Upgrade the project to `requested_version`, by default the newest, and yield output lines.

    The steps are: sync; migrate and move the pin, in one transaction; upgrade the config files and
    the archive; record the migrated version. `latest` is rejected, because fab downloads nothing.
    """
    _reject_kit_override("upgrade-repo")
    project = sync.find_managed_project()
    if project is None:
        raise FabError(sync.NOT_MANAGED_MESSAGE)
    pin = versions.read_pinned_version(project)
    version = _parse_requested_version(requested_version, latest=latest)
    if pin and pin.major < BASELINE_VERSION.major:
        raise FabError(
            f"this project was last written by fab-kit {pin}, and fab migrates from 2.0.0 on; "
            "upgrade it with fab-kit first (`fab upgrade-repo`, then /fab-setup migrations)"
        )
    formats = select_formats(max(version, pin or version))
    try:
        # fab-kit's skills for the old pin would use the old formats.
        yield from sync.sync_files(
            FileTransaction(project.root), formats, replace_skills=formats.version != pin
        )
        yield from sync.run_scripts(project)
    except (FabError, OSError) as error:
        raise FabError(
            f"sync failed: {error} — run 'fab sync' to repair, then re-run 'fab upgrade-repo'"
        ) from None
    transaction = FileTransaction(project.root)
    for migration in sync.find_pending_migrations(project, formats.kit_version).applicable:
        if step := MIGRATION_STEPS.get(migration.file):
            step(transaction)
    migrated = [os.path.relpath(path, project.root) for path in transaction.pending]
    versions.bump_version(transaction, VERSION_PIN_FILE, formats.version)
    transaction.commit()
    yield from (f"Migrated {path}" for path in migrated)
    if not formats.is_unknown:
        yield from _upgrade_config_files(project, formats)
        if formats.archive_ledger and (result := migrate_legacy_archive(project)):
            yield format_migration_report(result)
        if _get_index_format(formats) != _get_index_format(select_formats(pin or BASELINE_VERSION)):
            yield from indexes.regenerate_indexes(project)
    versions.bump_version(transaction, versions.FORMAT_VERSION_FILE, formats.kit_version)
    transaction.commit()
    if pin is None or pin < version:
        yield f"Updated: {pin or 'no version'} -> {version}"
    elif pin > version:
        yield f"The pin stays at {pin}, which is newer than {version}."
    else:
        yield f"Already on {'the latest ' * (version == NEWEST_VERSION)}version ({version})."


def _get_index_format(formats: Formats) -> list[object]:
    return [value for name, value in formats._asdict().items() if name.startswith("index_")]


def _upgrade_config_files(project: Project, formats: Formats) -> Iterator[str]:
    targets = {"fab/project/config.yaml": get_project_config_file(project)}
    system_file = get_system_config_file(formats)
    if formats.agent_keys_retired and system_file.read_path.exists():
        targets[str(system_file.path)] = system_file
    for name, target in targets.items():
        try:
            outcome = edit.upgrade_config_file(target)
            yield from [f"Upgraded {name}"] * outcome.is_changed + outcome.messages
        except (FabError, OSError) as error:
            command = "fab config upgrade" + " --system" * target.is_system
            yield f"The configuration was not upgraded: {error}. Then run `{command}`."


def _parse_requested_version(text: str | None, *, latest: bool) -> Version:
    if text is None and not latest:
        return NEWEST_VERSION
    version = parse_version(text or "")
    if text is not None and version is None:
        raise FabError(f'"{text}" is not a version; give one such as {NEWEST_VERSION}, or none')
    if version is None or select_formats(version).kit_version != version:
        raise FabError(
            f"fab downloads nothing, and this one ({__version__}) holds kit {BASELINE_VERSION} to "
            f"{NEWEST_VERSION}. For {text or 'the latest'}, install the fab that bundles it "
            "(`fab update` for the newest, or `uv tool install --force <source>@<tag>`), "
            "then run `fab upgrade-repo`"
        )
    return version


def _reject_kit_override(command: str) -> None:
    if os.environ.get("FAB_KIT_PATH"):
        raise FabError(
            f"fab {command} stamps the project with the installed kit's version; "
            "unset FAB_KIT_PATH first"
        )
