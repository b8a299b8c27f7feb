"""Edits to the monitored changes, and to the branch map, whose entries outlive them."""

import os
import re

from fab.operator.records import BranchMapping, MonitoredChange
from fab.operator.state import OperatorState, edit_state
from fab.stage import STAGES
from supervisor import timestamps
from supervisor.errors import FabError


def validate_stage_option(flag: str, name: str | None) -> str | None:
    """Return `name`, the value of `flag`, if it is a stage, None (absent) or empty (cleared)."""
    if name and name not in STAGES:
        raise FabError(f'invalid {flag} "{name}" (valid: {", ".join(STAGES)})')
    return name


def split_ids(text: str) -> tuple[str, ...]:
    """Split the comma-separated `text` into non-empty ids."""
    return tuple(filter(None, map(str.strip, text.split(","))))


def enroll_change(change_id: str, entry: MonitoredChange) -> None:
    """Add or replace the monitored `entry` of `change_id`, and record its branch."""
    if not (change_id.strip() and entry.repo and entry.branch):
        raise FabError("the change's id, --repo and --branch cannot be empty")
    if not re.fullmatch(r"%[0-9]+", entry.pane):
        raise FabError(f'invalid --pane "{entry.pane}"; give an id such as %3 (`fab pane map`)')
    now, repo = timestamps.format_timestamp(), os.path.abspath(entry.repo)
    with edit_state() as state:
        state.monitored[change_id] = entry._replace(repo=repo, enrolled_at=now, last_transition=now)
        state.branch_map[change_id] = BranchMapping(entry.branch, repo)


def update_monitored_change(
    change_id: str, stage: str | None, agent: str | None, stop_stage: str | None
) -> None:
    """Set the fields of the entry for `change_id` whose arguments are not None."""
    with edit_state() as state:
        entry = _require_monitored_change(state, change_id)
        if stage is not None:
            entry = entry.with_stage(stage, timestamps.format_timestamp())
        if agent is not None:
            entry = entry._replace(agent=agent)
        if stop_stage is not None:
            entry = entry._replace(stop_stage=stop_stage or None)
        state.monitored[change_id] = entry


def remove_monitored_change(change_id: str) -> None:
    """Stop monitoring `change_id`. Its branch mapping is kept."""
    with edit_state() as state:
        _require_monitored_change(state, change_id)
        del state.monitored[change_id]


def remove_branch_mapping(change_id: str | None) -> None:
    """Remove the branch mapping of `change_id`, or all mappings if it is None."""
    with edit_state() as state:
        if change_id is None:
            state.branch_map.clear()
        elif state.branch_map.pop(change_id, None) is None:
            raise FabError(f"no branch_map entry for {change_id}")


def _require_monitored_change(state: OperatorState, change_id: str) -> MonitoredChange:
    if change_id not in state.monitored:
        raise FabError(f"no monitored entry for {change_id}")
    return state.monitored[change_id]
