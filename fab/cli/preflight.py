"""`fab preflight`."""

import sys
from contextlib import suppress

from fab.change.preflight import (
    build_preflight_report,
    read_refreshed_status,
    require_initialized,
)
from fab.cli.output import print_warning
from fab.cli.params import OptionalChangeArg
from fab.cli.resolve import resolve_current_instance
from fab.project import require_project
from fab.workspace.skills import has_outdated_skills, select_kit_dir
from supervisor.errors import FabError
from supervisor.storage.yaml import dump_document


def run_preflight(change: OptionalChangeArg = None) -> None:
    """Check that the project is set up, refresh a change's counts and print its state as YAML.

    Example:
      fab preflight a7k2
    """
    project = require_project()
    require_initialized(project)
    with suppress(FabError, OSError):
        if has_outdated_skills(project.root, select_kit_dir(project)):
            print("⚠ Skills may be out of sync — run fab sync to refresh", file=sys.stderr)
    target = resolve_current_instance(change or None)
    if not target.status_path.exists():
        raise FabError(f".status.yaml not found in fab/changes/{target.name}")
    status = read_refreshed_status(target, print_warning)
    print(dump_document(build_preflight_report(project, target, status), indent=2), end="")
