"""`fab stats`."""

from typing import Annotated

import typer

from fab.cli.output import print_json, print_table
from fab.cli.params import JsonFlag
from fab.project import require_project
from fab.stats.formatting import format_cost, format_group
from fab.stats.summary import ProjectStats, read_stats
from fab.view.time_argument import parse_time_argument
from supervisor.text import truncate_line
from supervisor.timestamps import format_duration

_MAX_LISTED_CHANGES = 20


def show_stats(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only changes that ran since, such as 7d.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show first-pass rate, reworks, time and cost by provider, model and size; and flaky commands.

    Example:
      fab stats
      fab stats --since 7d --json
    """
    stats = read_stats(require_project(), 0.0 if since is None else parse_time_argument(since))
    if as_json:
        print_json(stats.to_json())
        return
    if stats.total.changes:
        _print_groups(stats)
        _print_landed_changes(stats)
    else:
        print("no change has been reviewed in a run yet; start one with `fab run`")
    if stats.flaky_commands:
        print()
        rows = [(c.count, c.last_at, truncate_line(c.command)) for c in stats.flaky_commands]
        print_table(("COUNT", "LAST", "FLAKY COMMAND"), rows)


def _print_groups(stats: ProjectStats) -> None:
    groups = {
        "total": [stats.total],
        "provider": stats.by_provider,
        "model": stats.by_model,
        "size": stats.by_size,
    }
    print_table(
        ("BY", "NAME", *map(str.upper, format_group(stats.total))),
        [(by, g.name, *format_group(g).values()) for by in groups for g in groups[by]],
    )


def _print_landed_changes(stats: ProjectStats) -> None:
    rows = [
        (
            each.name,
            f"{each.provider} {each.model}",
            each.size,
            each.reworks,
            format_duration(each.duration_s),
            format_cost(each.cost_usd),
        )
        for each in stats.landed_changes[-_MAX_LISTED_CHANGES:]
    ]
    if rows:
        print()
        print_table(("LANDED CHANGE", "MODEL", "SIZE", "REWORKS", "TIME", "COST"), rows)
    if omitted_count := len(stats.landed_changes) - len(rows):
        print(f"and {omitted_count} earlier ones, which --json lists")
