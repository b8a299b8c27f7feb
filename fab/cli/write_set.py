"""`fab write-set`."""

import typer

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import resolve_change
from fab.change.write_set import OverlapKind, check_overlap, read_write_set
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag
from fab.project import require_project
from supervisor.errors import FabError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Check whether two changes touch the same files.\n\nExample:\n  fab write-set check ab12 cd34"
)

_EXIT_CODES_AND_MESSAGES = {
    OverlapKind.DISJOINT: (0, "disjoint"),
    OverlapKind.OVERLAP: (1, "overlap: both may write {}"),
    OverlapKind.UNDECIDABLE: (2, "undecidable: {} names no paths; list them under `## Write Set`"),
}


class _UndecidableError(FabError):
    """An error with exit code 2, because exit code 1 means that the changes overlap."""

    exit_code = 2


@group.command("check")
def compare_write_sets(first: ChangeArg, second: ChangeArg, as_json: JsonFlag = False) -> None:
    """Compare the write sets of two changes.

    A write set is the globs under `## Write Set` or `write_set:`, or else the paths that the
    intake and the plan name. Exits 0 if the two are disjoint, 1 if they overlap, and 2 if that
    cannot be determined, which includes every error.

    Example:
      fab write-set check ab12 cd34
    """
    try:
        project = require_project()
        write_sets = [
            read_write_set(get_current_instance(resolve_change(project, ref)))
            for ref in (first, second)
        ]
    except (FabError, OSError) as error:
        raise _UndecidableError(error) from None
    verdict = check_overlap(*write_sets)
    exit_code, message = _EXIT_CODES_AND_MESSAGES[verdict.kind]
    if as_json:
        changes = [
            {
                "name": write_set.name,
                "declared": write_set.is_declared,
                "patterns": write_set.patterns,
            }
            for write_set in write_sets
        ]
        common_path = verdict.common_path or None
        print_json({"verdict": verdict.kind, "witness": common_path, "changes": changes})
    else:
        print(strip_control_characters(message.format(verdict.common_path)))
    raise typer.Exit(exit_code)
