"""Comparison of pane observations with the baseline, giving a report and a new baseline. No I/O.

`completion`, `pane_death`, `pane_mismatch` and `agent_exited` are conditions, reported at every
tick until the entry is removed. `stage_advance` and `review_fail` are transitions, reported once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fab.change.stages import FINISHED_STATES
from fab.operator.records import MonitoredChange
from fab.panes.agent_state import INACTIVE_STATES, AgentState
from fab.stage import STAGES, Stage

FULL_REPORT_INTERVAL = 10


@dataclass(frozen=True)
class PaneObservation:
    """The state of a live pane. `remaining_shell` names its shell if the agent has exited."""

    change: str | None
    repo: str = ""
    session: str = ""
    stage: str | None = None
    state: str | None = None
    agent: AgentState = field(default_factory=AgentState)
    pr_url: str | None = None
    remaining_shell: str | None = None
    last_automatic_stage: str = Stage.REVIEW_PR


@dataclass
class TickDiff:
    """The result of a comparison.

    `conditions` identifies everything that the next tick would report again, so that `wait` can
    ignore it.
    """

    deltas: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[dict[str, Any]] = field(default_factory=list)
    pane_rows: list[dict[str, Any]] = field(default_factory=list)
    baseline: dict[str, MonitoredChange] = field(default_factory=dict)
    conditions: set[str] = field(default_factory=set)
    has_stage_change: bool = False

    def to_report(self, tick: int, *, quiet: bool) -> dict[str, Any]:
        """Build the report of tick number `tick`.

        With `quiet` and no deltas, counts replace the pane rows, except every
        `FULL_REPORT_INTERVAL` ticks.
        """
        report = {"deltas": self.deltas, "candidates": self.candidates}
        if not quiet or self.deltas or tick % FULL_REPORT_INTERVAL == 0:
            return report | {"fleet": self.pane_rows}
        states = [row["agent_state"] or "unknown" for row in self.pane_rows]
        counts = {name: states.count(name) for name in (*INACTIVE_STATES, "active", "unknown")}
        return report | {"fleet_summary": {"tracked": len(states), **counts}}


def compute_tick_diff(
    monitored: Mapping[str, MonitoredChange], observations: Mapping[str, PaneObservation], now: str
) -> TickDiff:
    """Compare `monitored` with `observations`, which is keyed by pane id and omits dead panes."""
    diff = TickDiff(baseline=dict(monitored))
    for change, entry in sorted(monitored.items()):
        observation = observations.get(entry.pane)
        identity_fields = {"change": change, "pane": entry.pane}
        subject = f"{change} {entry.pane} {entry.enrolled_at}"
        if condition := _find_disconnect_condition(change, observation):
            observation = None
        elif observation and is_complete(observation, entry.stop_stage):
            condition = (
                "completion",
                {"stage": observation.stage, "display_state": observation.state},
            )
        if condition:
            diff.deltas.append({"kind": condition[0], **identity_fields, **condition[1]})
            diff.conditions.add(f"{condition[0]} {subject}")
        diff.pane_rows.append(
            identity_fields
            | _build_pane_row(
                observation or PaneObservation(None, stage=entry.stage or None), entry
            )
        )
        if observation is None:
            continue
        if observation.stage and entry.stage and observation.stage != entry.stage:
            is_rework = (entry.stage, observation.stage) == (Stage.REVIEW, Stage.APPLY)
            kind = "review_fail" if is_rework else "stage_advance"
            diff.deltas.append(
                {"kind": kind, **identity_fields, "from": entry.stage, "to": observation.stage}
            )
            diff.has_stage_change = True
        agent = observation.agent
        if agent.state in INACTIVE_STATES:
            agent_fields = {"agent_state": agent.state, "idle_duration": agent.idle_duration}
            diff.candidates.append({"pane": entry.pane, "change": change, **agent_fields})
            diff.conditions.add(f"{agent.state} {subject} {agent.since_epoch_s or ''}".strip())
        updated_entry = entry.with_stage(observation.stage or entry.stage, now)
        diff.baseline[change] = updated_entry._replace(agent=agent.state or "")
    diff.candidates.sort(key=lambda row: INACTIVE_STATES.index(row["agent_state"]))
    diff.pane_rows.sort(
        key=lambda row: (row["repo"], row["session"], monitored[row["change"]].enrolled_at)
    )
    return diff


def is_complete(observation: PaneObservation, stop_stage: str | None) -> bool:
    """Return True if the change has finished or passed `stop_stage`, or else its last stage."""
    final_stage = stop_stage or observation.last_automatic_stage
    if observation.stage is None or final_stage not in STAGES:
        return False
    stage_offset = Stage(observation.stage).position - Stage(final_stage).position
    return stage_offset > 0 or (stage_offset == 0 and observation.state in FINISHED_STATES)


def _find_disconnect_condition(
    change: str, observation: PaneObservation | None
) -> tuple[str, dict[str, Any]] | None:
    """Return the kind and fields of the delta if the pane no longer works on `change`."""
    if observation is None:
        return "pane_death", {}
    if observation.change != change:
        return "pane_mismatch", {"found": observation.change}
    return (
        ("agent_exited", {"command": observation.remaining_shell})
        if observation.remaining_shell
        else None
    )


def _build_pane_row(observation: PaneObservation, entry: MonitoredChange) -> dict[str, Any]:
    return {
        "repo": observation.repo or entry.repo,
        "session": observation.session or entry.session,
        "stage": observation.stage,
        "display_state": observation.state,
        "agent_state": observation.agent.state,
        "idle_duration": observation.agent.idle_duration,
        "pr_url": observation.pr_url,
    }
