"""The table that maps a project's pin, `fab/.fab-version`, to file formats and behaviours.

The pin is the fab-kit release that the project's other users run. Every version-dependent decision
reads a field of `Formats`; no other module compares a version with a release number.
"""

import os
import re
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from fab.project import VERSION_PIN_FILE, Project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files


class Version(NamedTuple):
    """A fab-kit release number."""

    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


# The pin that fab 0.1.0 wrote. A project without a pin has these formats too.
BASELINE_VERSION = Version(2, 20, 10)
NEWEST_VERSION = Version(2, 35, 3)


class Formats(NamedTuple):
    """The formats and behaviours of one release. The defaults are those of `BASELINE_VERSION`."""

    version: Version = BASELINE_VERSION
    # The pin is newer than `NEWEST_VERSION`, whose formats the other fields then describe.
    is_unknown: bool = False
    # The release whose formats fab writes: `version`, limited to the range that fab knows.
    kit_version: Version = BASELINE_VERSION

    # Status and history.
    # A change records `base_branch` when its branch is created.
    base_branch: bool = False
    # Finishing this stage activates no other, and completes the change.
    last_automatic_stage: Literal["review-pr", "ship"] = "review-pr"
    dispatch_events: bool = False
    # `first_started_at` and `active_s` in `stage_metrics`, and the `exit` event.
    stage_timing: bool = False
    task_events: bool = False
    # `status start` fails while another stage is active.
    single_active_stage: bool = False

    # Archive: `fab/changes/archive.jsonl` instead of the directory `fab/changes/archive/`.
    archive_ledger: bool = False
    archive_ledger_escapes_html: bool = True

    # Documentation indexes.
    # The command that generated headers and log comments name.
    index_command: Literal["memory-index", "docs-index"] = "memory-index"
    # The note under an index's title: the original, four lines (2.24.5), or one line (2.24.6).
    index_header: Literal["original", "four-line", "one-line"] = "original"
    # The name of the block that holds hand-written content.
    index_block: Literal["curated", "manual"] | None = None
    # The root index has the fixed "New here?" line; without it, `nav_note` applies.
    index_fixed_nav_line: bool = True
    index_unescapes_quotes: bool = False
    # Every regular file is a row, not only Markdown files, and `exclude` applies.
    index_lists_all_files: bool = False

    # Pull requests.
    pr_meta_markers: bool = False
    # `pr-sync` replaces a block only if it opens the body and holds nothing but Meta lines.
    pr_sync_validates_block: bool = False

    # Configuration and agents.
    # The top-level key of agent CLI definitions; a profile's key is its singular.
    providers_key: Literal["providers", "clis"] = "providers"
    # A model that Claude Code's subagent tool has no alias for rules out native mode.
    native_needs_alias: bool = False
    gig: bool = False
    gig_ship_role: Literal["quick", "fast"] = "fast"
    # fab-kit's `config upgrade` deletes `agent`, `agent_presets`, `clis` and `providers`.
    agent_keys_retired: bool = False
    # The system config file, relative to the home directory.
    system_config_path: str = ".fab-kit/config.yaml"
    dispatch_min_rows: int = 20

    # Workspace.
    # The `.ignore` file of `.agents/skills`: it exposes all skills, or all but the partials.
    skill_ignore_file: Literal["all", "without-partials"] | None = None
    kit_path_newline: bool = False


# Each release that changed a format or a behaviour, in order, and the fields that it changed.
_RELEASES: dict[tuple[int, int, int], dict[str, object]] = {
    (2, 24, 0): {"index_command": "docs-index", "index_block": "curated"},
    (2, 24, 3): {"index_fixed_nav_line": False, "index_unescapes_quotes": True},
    (2, 24, 5): {
        "index_header": "four-line",
        "index_block": "manual",
        "index_lists_all_files": True,
    },
    (2, 24, 6): {"index_header": "one-line"},
    (2, 28, 0): {"base_branch": True},
    (2, 28, 2): {"kit_path_newline": True},
    (2, 28, 6): {"last_automatic_stage": "ship", "pr_meta_markers": True},
    (2, 30, 1): {"native_needs_alias": True},
    (2, 30, 2): {"providers_key": "clis"},
    (2, 31, 2): {"gig": True, "gig_ship_role": "quick"},
    (2, 32, 0): {"agent_keys_retired": True, "system_config_path": ".config/fab-kit/config.yaml"},
    (2, 32, 1): {"dispatch_min_rows": 18},
    (2, 32, 7): {"dispatch_events": True},
    (2, 32, 8): {"gig_ship_role": "fast"},
    (2, 33, 0): {"archive_ledger": True},
    (2, 33, 1): {"archive_ledger_escapes_html": False},
    (2, 33, 2): {"stage_timing": True, "task_events": True},
    (2, 33, 5): {"pr_sync_validates_block": True},
    (2, 33, 9): {"skill_ignore_file": "all"},
    (2, 34, 1): {"skill_ignore_file": "without-partials"},
    # fab-kit added this check after it tagged 2.35.3.
    (2, 35, 3): {"single_active_stage": True},
}


def parse_version(text: str) -> Version | None:
    """Parse `text` as a version, ignoring a `v` prefix and a suffix. Return None if invalid."""
    match = re.fullmatch(r"[vV]?(\d{1,9})\.(\d{1,9})\.(\d{1,9})(?:[-+]\S+)?", text.strip())
    return Version(*map(int, match.groups())) if match else None


def read_version(path: Path) -> Version | None:
    """Return the version in the one-line file `path`, or None if it does not exist."""
    try:
        text = files.read_text(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    if version := parse_version(text):
        return version
    raise BadFileError(path, f"should hold one version, such as {NEWEST_VERSION}; correct it")


def select_formats(version: Version) -> Formats:
    """Return the formats and behaviours of the release `version`."""
    fields = Formats(
        version,
        is_unknown=version > NEWEST_VERSION,
        kit_version=min(max(version, BASELINE_VERSION), NEWEST_VERSION),
    )._asdict()
    for release, changed_fields in _RELEASES.items():
        if release <= version:
            fields |= changed_fields
    return Formats(**fields)


def get_formats(project: Project | None) -> Formats:
    """Return the formats that the pin of `project` selects; the newest if `project` is None.

    Each call reads the pin, so call it once for a loop over changes.
    """
    if project is None:
        return select_formats(NEWEST_VERSION)
    return select_formats(read_version(project.root / VERSION_PIN_FILE) or BASELINE_VERSION)


def find_engine(project: Project, action: str) -> Path | None:
    """Return the fab-kit engine that must perform `action`, or None if fab knows the formats.

    `action` names a rewrite of generated files, such as "regenerate the indexes". Raise FabError if
    the pin of `project` is newer than fab knows and that release's engine is not installed.
    """
    formats = get_formats(project)
    if not formats.is_unknown:
        return None
    engine = Path.home() / f".fab-kit/versions/{formats.version}/fab-go"
    if engine.is_file() and os.access(engine, os.X_OK):
        return engine
    raise FabError(
        f"cannot {action}: {VERSION_PIN_FILE} is {formats.version}, newer than the formats that "
        f"this fab knows (up to {NEWEST_VERSION}), and {engine} is not installed; "
        f"run `fab update`, or install fab-kit {formats.version}"
    )


def delegate_to_engine(project: Project, action: str) -> None:
    """Replace this process with the engine that `find_engine` returns, if any.

    The engine gets this process's arguments, so only a CLI command may call this, before it writes
    or reads stdin. Other code calls `find_engine` and runs the engine as a subprocess.
    """
    if engine := find_engine(project, action):
        sys.stdout.flush()
        sys.stderr.flush()
        os.execv(engine, [str(engine), *sys.argv[1:]])
