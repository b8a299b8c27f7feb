"""`fab sync`: update of a project's skills and scaffold from the kit."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from fab.formats import Formats, Version, get_formats, read_version
from fab.kit_files import get_kit_dir
from fab.project import Project
from fab.workspace import indexes, migration_discovery, scaffold, skills, versions
from fab.workspace.file_transaction import FileTransaction
from supervisor.errors import FabError

NOT_MANAGED_MESSAGE = "not in a fab-managed repo. Run 'fab init' to set one up"


def find_managed_project() -> Project | None:
    """Return the nearest project with a configuration file, not just a `fab` directory."""
    trees = map(Project, (Path.cwd(), *Path.cwd().parents))
    return next((tree for tree in trees if tree.config_path.is_file()), None)


def sync_files(
    transaction: FileTransaction, formats: Formats, *, replace_skills: bool = False
) -> list[str]:
    """Add the kit's files to `transaction`, commit it, and return lines that report the changes.

    `replace_skills` is whether to overwrite the skills that fab-kit deployed.
    """
    project = Project(transaction.root)
    kit = skills.select_kit_dir(project)
    versions.read_kit_version(kit)
    targets = skills.list_active_targets()
    messages = [f"kit: {kit} (FAB_KIT_PATH override)"] if os.environ.get("FAB_KIT_PATH") else []
    messages += scaffold.plan_scaffold(
        transaction, kit, formats, claude=skills.CLAUDE_TARGET in targets
    )
    messages += skills.deploy_skills(
        transaction, skills.read_skills(kit), targets, formats, replace_skills=replace_skills
    )
    format_version = (
        read_version(project.root / versions.FORMAT_VERSION_FILE)
        or versions.read_pinned_version(project)
        or (get_formats(project) if project.config_path.exists() else formats).version
    )
    transaction.create_file(project.root / versions.FORMAT_VERSION_FILE, f"{format_version}\n")
    is_index_new = project.root / indexes.MEMORY_INDEX in transaction.pending
    transaction.commit()
    if is_index_new and not formats.is_unknown:
        indexes.convert_starter_index(project)
    return messages


def get_engine_version(project: Project) -> Version:
    """Return the release that `project` works with: that of FAB_KIT_PATH, or else of its pin."""
    if os.environ.get("FAB_KIT_PATH"):
        return versions.read_kit_version(get_kit_dir())
    return get_formats(project).kit_version


def find_pending_migrations(
    project: Project, target_version: Version | None = None
) -> migration_discovery.MigrationPlan:
    """Plan the migrations that `project` lacks up to `target_version`, by default its engine's."""
    target_version = target_version or get_engine_version(project)
    migrations = migration_discovery.list_migrations(get_kit_dir())
    return migration_discovery.plan_migrations(
        versions.read_format_version(project),
        (migration for migration in migrations if migration.to_version <= target_version),
    )


def run_scripts(project: Project) -> Iterator[str]:
    """Run `fab/sync/*.sh` in order with inherited output, yielding a line before each."""
    for script in sorted(project.fab_dir.glob("sync/[!.]*.sh")):
        name = script.relative_to(project.root)
        yield f"Running {name}"
        if exit_code := subprocess.run(["bash", script], cwd=project.root).returncode:
            raise FabError(f"{name} exited {exit_code}; correct it and run `fab sync` again")


def finish_sync(project: Project) -> Iterator[str]:
    """Run the project's scripts, and yield a notice if migrations are pending."""
    yield from run_scripts(project)
    if pending := find_pending_migrations(project).applicable:
        version = pending[-1].to_version
        yield (
            f"This project's files predate {version}; run `fab upgrade-repo` to migrate them "
            f"(`fab upgrade-repo {get_formats(project).kit_version}` keeps the pin's formats)."
        )
