"""`fab impact`, `fab pr-meta` and `fab pr-sync`."""

from contextlib import suppress
from typing import Annotated

import typer

from fab.change.impact import measure_impact
from fab.change.resolve import Change, NoSuchChangeError, resolve_change
from fab.cli.params import ChangeArg
from fab.config.cascade import load_config
from fab.project import require_project
from supervisor.errors import FabError
from supervisor.storage import yaml

TypeOption = Annotated[
    str, typer.Option("--type", help="feat, fix, refactor, docs, test, ci or chore.")
]
IssuesOption = Annotated[str, typer.Option(help="Issue ids, with spaces between.")]


def print_impact(
    base: Annotated[str, typer.Argument(help="The revision that the branch started from.")],
    head: Annotated[str, typer.Argument(help="The tip of the branch.")],
) -> None:
    """Count the lines that HEAD has added and deleted since it diverged from BASE, as YAML.

    `excluding` leaves out the config's true_impact_exclude, and `tests` is the part of that under
    its test_paths. Each appears only where its list is set.

    Example:
      fab impact origin/main HEAD
    """
    project = require_project()
    print(
        yaml.dump_document(measure_impact(project, load_config(project), base, head).to_dict()),
        end="",
    )


def print_pr_meta(change: ChangeArg, pr_type: TypeOption, issues: IssuesOption = "") -> None:
    """Print the Meta section of a change's pull request, as markdown.

    It holds the confidence, the plan's progress, the review, the lines changed since the change's
    base branch on origin, and the stages. Links need gh.

    Example:
      fab pr-meta ab12 --type fix --issues "DEV-1 DEV-2"
    """
    from fab.change.instance_lookup import get_current_instance
    from fab.ship.meta import render_meta_section

    target = get_current_instance(_require_change(change))
    print(render_meta_section(target, load_config(target.project), pr_type, issues.split()), end="")


def sync_pr_meta(change: ChangeArg, pr_type: TypeOption, issues: IssuesOption = "") -> None:
    """Update the Meta section in the open pull request of the current branch.

    The section is replaced between its markers, or prepended to a body that has none. Nothing else
    in the body changes. A body with any other layout is left unchanged, and the exit code is 0.

    Example:
      fab pr-sync ab12 --type fix
    """
    from fab.ship.meta import render_meta_section
    from fab.ship.pull_request_body import sync_meta_section

    target = _require_change(change)
    section = render_meta_section(target, load_config(target.project), pr_type, issues.split())
    print(sync_meta_section(target, section))


def _require_change(name: str) -> Change:
    with suppress(NoSuchChangeError):
        if (change := resolve_change(require_project(), name)).status_path.exists():
            return change
    raise FabError(f'no fab context for "{name}" (change unresolved or .status.yaml absent)')
