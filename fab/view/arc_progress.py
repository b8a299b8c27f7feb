"""The progress and cost of arcs, from their changes. Every function blocks."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from fab.change.arcs import Arc
from fab.change.instance_lookup import get_current_instance
from fab.change.planning import Planning, get_planning
from fab.change.resolve import Change, list_archived_changes, list_changes
from fab.change.stages import FINISHED_STATES, get_current_stage
from fab.change.status import Status, read_status
from fab.project import Project
from fab.run_state.store import read_own_run_state
from fab.stage import Stage
from fab.view.change_summary import SummaryReader
from supervisor.errors import FabError

_DONE_STATES = ("landed", "archived", "done")


class ArcMember(NamedTuple):
    """One change of an arc. The field names are the keys of `fab arc show --json`."""

    change: str
    name: str
    state: str
    horizon: str
    value: float
    decision: str
    cost_usd: float | None


class ArcProgress(NamedTuple):
    """An arc and its changes."""

    arc: Arc
    members: list[ArcMember]

    @property
    def open_members(self) -> list[ArcMember]:
        """The changes whose work is not in the checkout yet."""
        return [each for each in self.members if each.state not in _DONE_STATES]

    @property
    def cost_usd(self) -> float | None:
        """The total of the costs that were reported, if any were."""
        costs = [each.cost_usd for each in self.members if each.cost_usd is not None]
        return round(sum(costs), 6) if costs else None

    def format_totals(self) -> str:
        """Return a phrase such as `2 of 3 changes done, $1.20`."""
        count, cost = len(self.members), "" if self.cost_usd is None else f", ${self.cost_usd:,.2f}"
        return f"{count - len(self.open_members)} of {count} change{'s' * (count != 1)} done{cost}"

    def to_json(self) -> dict[str, Any]:
        """Return the object that `fab arc show --json` prints."""
        return {
            "name": self.arc.name,
            "headline": self.arc.headline,
            "state": "closed" if self.arc.closed else "open",
            "created": self.arc.created,
            "closed": self.arc.closed or None,
            "total": len(self.members),
            "done": len(self.members) - len(self.open_members),
            "cost_usd": self.cost_usd,
            "changes": [each._asdict() for each in self.members],
        }


def read_arc_progress(project: Project, arcs: list[Arc]) -> list[ArcProgress]:
    """Return the progress of each of `arcs`."""
    if not arcs:
        return []
    project, members = project.checkout, defaultdict[str, list[ArcMember]](list)
    recorded = {change_id: arc.name for arc in arcs for change_id in arc.change_ids}
    costs_usd = SummaryReader(project).costs_usd
    for change in (*list_archived_changes(project), *list_changes(project)):
        planning, decision = Planning(arc=recorded.get(change.id, "")), ""
        state = "archived" if change.archive_directory else "unreadable"
        with suppress(FabError, OSError):
            status = read_status(get_current_instance(change))
            planning, decision = get_planning(status), str(status.fields.get("decision") or "")
            if planning.arc and not change.archive_directory:
                state = _describe_state(change, status)
        fields = (planning.horizon.value, planning.value, decision, costs_usd.get(change.id))
        members[planning.arc].append(ArcMember(change.id, change.name, state, *fields))
    return [ArcProgress(arc, members[arc.name]) for arc in arcs]


def _describe_state(change: Change, status: Status) -> str:
    run_state = read_own_run_state(change)
    if run_state.merge_commit:
        return "landed"
    if read_status(change).progress[Stage.HYDRATE] in FINISHED_STATES:
        return "done"
    if run_state.stop:
        return f"stopped ({run_state.stop.code})"
    if status.progress[Stage.HYDRATE] in FINISHED_STATES:
        return "not landed"
    return f"at {get_current_stage(status.progress)}"
