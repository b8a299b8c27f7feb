"""Listing recent bypasses, and skipped stages that have no bypass event."""

from collections.abc import Iterator, Mapping
from typing import Any

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import AuditedChange, Inventory
from fab.change.bypasses import BYPASS_EVENT, PROJECT_LOG, BypassKind, get_bypass_log_path
from fab.change.history import read_events, read_history_events
from fab.change.size import Size
from fab.change.stages import StageState
from fab.change.status import SPIKE_TYPE
from fab.stage import Stage
from supervisor.text import truncate_line


def find_bypasses(inventory: Inventory) -> Iterator[Finding]:
    """Yield the bypasses of the last `limits.days` days, from the logs and the histories."""
    log_directory = get_bypass_log_path(inventory.project, "").parent
    events_by_change = {
        "" if path.stem == PROJECT_LOG else path.stem: read_events(path, BYPASS_EVENT)
        for path in log_directory.glob("*.jsonl")
    }
    for audited in inventory.changes:
        with inventory.report_read_errors(audited.change.id):
            events = events_by_change.setdefault(audited.change.id, [])
            stored = audited.get_derived_value(_read_bypass_events)
            events += [event for event in stored if event not in events]
            if all(event.get("kind") != BypassKind.SKIP for event in events):
                events += audited.get_derived_value(_infer_skip)
    for change_id, events in events_by_change.items():
        for event in (each for each in events if not inventory.is_expired(each.get("ts"))):
            reason = f"reason: {event['reason']}" if event.get("reason") else "no reason given"
            message = (
                f"{truncate_line(str(event.get('detail')), 200)} "
                f"(by {event.get('actor')} at {event.get('ts')}; {reason})"
            )
            yield Finding(FindingKind.BYPASS, change_id, message, _format_remedy(change_id, event))


def _read_bypass_events(audited: AuditedChange) -> list[dict[str, Any]]:
    return read_history_events(audited.change, BYPASS_EVENT)


def _infer_skip(audited: AuditedChange) -> list[dict[str, Any]]:
    """Return an event for a stage that was skipped by fab-kit or by an edit of the status."""
    status = audited.status
    stages = (Stage.APPLY, Stage.REVIEW, Stage.HYDRATE)
    stage = next((each for each in stages if status.progress[each] is StageState.SKIPPED), None)
    has_short_route = status.fields.get("size") == Size.PATCH and stage is Stage.HYDRATE
    if stage is None or has_short_route or status.change_type == SPIKE_TYPE:
        return []
    event = {"kind": BypassKind.SKIP, "stage": stage, "detail": f"{stage} was skipped"}
    return [event | {"actor": "an unknown user", "ts": status.last_updated}]


def _format_remedy(change_id: str, event: Mapping[str, Any]) -> str:
    match event.get("kind"):
        case BypassKind.SKIP:
            return f"to run the stage, `fab status reset {change_id} {event.get('stage')}`"
        case BypassKind.GUARD_APPROVAL:
            return "check the effects of the command, which `fab guard log` shows"
        case BypassKind.NO_SANDBOX:
            return "`fab doctor` explains the sandbox; `fab config set run.sandbox required`"
    return f"check its work with `fab diff {change_id}`" if change_id else "check what was lost"
