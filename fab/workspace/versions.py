"""The two files in which a project records its releases."""

import re
from pathlib import Path

from fab.formats import Version, parse_version, read_version
from fab.project import VERSION_PIN_FILE, Project
from fab.workspace.file_transaction import FileTransaction
from supervisor.errors import FabError
from supervisor.storage import files

FORMAT_VERSION_FILE = "fab/.kit-migration-version"


def read_kit_version(kit: Path) -> Version:
    """Return the version of `kit`. Raise FabError if it has no VERSION file."""
    if version := read_version(kit / "VERSION"):
        return version
    raise FabError(f"{kit} has no VERSION file, so it is not a kit; correct or unset FAB_KIT_PATH")


def read_pinned_version(project: Project) -> Version | None:
    """Return the release that last wrote `project`. Before 2.15 it was a configuration key."""
    pin = read_version(project.root / VERSION_PIN_FILE)
    if pin or not project.config_path.exists():
        return pin
    key = re.search(r"^fab_version: *[\"']?([\w.]+)", files.read_text(project.config_path), re.M)
    return parse_version(key[1]) if key else None


def read_format_version(project: Project) -> Version:
    """Return the release that the project's files were last migrated to."""
    if version := read_version(project.root / FORMAT_VERSION_FILE):
        return version
    raise FabError(f"{FORMAT_VERSION_FILE} is missing; run `fab sync` to write it")


def bump_version(transaction: FileTransaction, name: str, version: Version) -> None:
    """Write `version` to `name`, which is `VERSION_PIN_FILE` or `FORMAT_VERSION_FILE`.

    A version is never lowered, because another user's fab may be newer.
    """
    current_version = read_version(transaction.root / name)
    if current_version is None or current_version < version:
        transaction.write_file(transaction.root / name, f"{version}\n")
