"""The figures of `fab stats` as text, for the terminal and the report."""

from fab.stats.summary import GroupStats
from supervisor import timestamps


def format_cost(cost_usd: float | None) -> str:
    """Return `cost_usd` in dollars, or a dash for None."""
    return "-" if cost_usd is None else f"${cost_usd:,.2f}"


def format_group(group: GroupStats) -> dict[str, str]:
    """Return the figures of `group` by label. The last three are means over landed changes."""
    reworks, duration_s = group.reworks_per_landed, group.duration_s_per_landed
    return {
        "changes": str(group.changes),
        "landed": str(group.landed),
        "first pass": f"{group.first_pass_rate or 0:.0%}",
        "reworks/landed": "-" if reworks is None else f"{reworks:.1f}",
        "time/landed": "-" if duration_s is None else timestamps.format_duration(duration_s),
        "cost/landed": format_cost(group.cost_usd_per_landed),
    }
