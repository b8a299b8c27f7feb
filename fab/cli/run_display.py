"""What `fab run` prints: a line for each event, the plan of a dry run, and the closing summary."""

import json
import os
import shlex
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fab.change.resolve import Change
from fab.events.log import Event
from fab.pipeline.overlaps import WriteSetOverlaps
from fab.run_state.model import Stop, StopCode
from fab.run_state.store import read_run_state
from supervisor.text import strip_control_characters
from supervisor.timestamps import format_duration

if TYPE_CHECKING:
    from fab.pipeline.change_queue import ChangeOutcome
    from fab.pipeline.planner import PlannedChange
    from fab.pipeline.scheduler import Scheduler

_MAX_EVIDENCE_LINES = 6
_REMEDIES = {
    StopCode.QUESTION: "fab pause resolve {id} --answer TEXT, then {retry_command}",
    StopCode.APPROVAL: "fab approve {id}, then {retry_command}",
    StopCode.LOGIN: "log in, then {retry_command}",
    StopCode.PROVIDER: "fix the provider's login, then {retry_command}",
    StopCode.BUDGET: "{retry_command}, with a new --budget; each run counts from zero",
    StopCode.CANCELLED: "{retry_command} continues it",
    StopCode.WORKER: "fab dispatch explain {id} {stage} has details; {retry_command} retries",
}


def print_line(text: str) -> None:
    """Print `text`. If stdout is closed, discard further output so that the run continues."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def format_event_line(event: Event) -> str:
    """Format `event` as a timestamped line, followed by its screen capture if it has one."""
    change_label = event.get("change", "") + (
        f".{event['candidate']}" if "candidate" in event else ""
    )
    description = " ".join(filter(None, (change_label, event.get("stage"))))
    prefixes = {"change-stopped": "stopped: ", "warning": "warning: ", "waiting": "waiting: "}
    text = (
        f"{description}{description and ': '}{prefixes.get(event['event'], '')}{event['message']}"
    )
    screen = "".join(f"\n    | {line}" for line in event.get("screen", "").splitlines())
    return strip_control_characters(
        f"{time.strftime('%H:%M:%S', time.localtime(event['time']))} {text}{screen}"
    )


def print_blockers(scheduler: Scheduler, *, with_stops: bool) -> None:
    """Print to stderr what is already known to keep changes from finishing or landing."""
    lines = [f"warning: {warning}" for warning in scheduler.warnings]
    for key, planned in scheduler.planned_changes.items() if with_stops else ():
        if stop := _find_stop(scheduler, planned):
            lines.append(f"warning: {key} will stop: {stop.reason}")
    for line in lines:
        print(strip_control_characters(line), file=sys.stderr)


def _find_stop(scheduler: Scheduler, planned: PlannedChange) -> Stop | None:
    if planned.stop or not planned.has_work or scheduler.options.retry:
        return planned.stop
    stop = read_run_state(scheduler.project, planned.change.id).stop
    return stop if stop and stop.code.requires_explicit_retry else None


def print_plan(scheduler: Scheduler, as_json: bool) -> None:
    """Print the stages that each planned change would run, and why it would wait or stop."""
    earlier: list[Change] = []
    overlaps = WriteSetOverlaps(scheduler.options, scheduler.jobs)
    for planned in scheduler.planned_changes.values():
        stop, delay = _find_stop(scheduler, planned), ""
        if planned.has_work and not stop:
            delay = overlaps.find_overlap(planned.change, earlier) if planned.stages else ""
            earlier.append(planned.change)
        steps = [
            *planned.stages,
            *(["land"] if scheduler.options.land and planned.has_work else []),
        ]
        dependency_ids = [dependency.id for dependency in planned.dependencies]
        if as_json:
            fields = {"change": planned.change.id, "name": planned.change.name, "steps": steps}
            fields |= {"depends_on": dependency_ids, "reason": stop.reason if stop else ""}
            print(json.dumps({"event": "planned"} | fields | {"waits": delay}))
            continue
        description = " → ".join(steps) + (
            f", after {' '.join(dependency_ids)}" if dependency_ids else ""
        )
        description += f"; it waits, because {delay}" if delay else ""
        description = (
            f"would stop: {stop.reason}"
            if stop
            else description or f"already past {scheduler.options.until}"
        )
        print(strip_control_characters(f"{planned.change.name}: {description}"))
    _print_estimate(scheduler, as_json)


def _print_estimate(scheduler: Scheduler, as_json: bool) -> None:
    """Print the time and cost that past runs predict for the plan, if there are any."""
    from fab.agents.roles import resolve_profile
    from fab.stats.estimates import PlannedWork, estimate_run
    from fab.stats.run_history import read_run_history, read_size

    if not (records := list(read_run_history(scheduler.project).records.values())):
        return
    plan = {
        key: PlannedWork(read_size(each.change), each.stages, [d.id for d in each.dependencies])
        for key, each in scheduler.planned_changes.items()
        if each.stages and not _find_stop(scheduler, each)
    }
    if not plan:
        return
    profile = resolve_profile(scheduler.config, "apply")
    estimate = estimate_run(records, plan, scheduler.jobs, (profile.provider.name, profile.model))
    if estimate and as_json:
        print(json.dumps({"event": "estimate"} | estimate._asdict()))
    elif estimate:
        cost = "" if estimate.cost_usd is None else f" and ${estimate.cost_usd:,.2f}"
        source = f"{estimate.samples} earlier change{'s' * (estimate.samples != 1)}"
        print(f"estimate: about {format_duration(estimate.duration_s)}{cost}, from {source}")


def format_run_summary(
    scheduler: Scheduler, outcomes: Sequence[ChangeOutcome], warnings: Sequence[Event]
) -> str:
    """Format the closing summary: totals, branches to merge, warnings, and stops with remedies."""
    stopped = [(outcome.change, outcome.stop) for outcome in outcomes if outcome.stop]
    if not outcomes:
        return (
            "There are no changes to run. Make one with /fab-new, or `fab change new --slug NAME`."
        )
    headline = (
        f"{len(outcomes) - len(stopped)} of {len(outcomes)} reached {scheduler.options.until}"
    )
    merged_count = sum(outcome.has_landed for outcome in outcomes)
    headline += f", and {merged_count} landed" if merged_count else ""
    headline += f"; the workers cost ${scheduler.spent_usd:.2f}" if scheduler.spent_usd else ""
    lines = ["", headline + "."]
    if branches := [outcome.branch for outcome in outcomes if outcome.branch and not outcome.stop]:
        lines += ["", "Ready to merge, by hand or by running again with --land:"]
        lines += [f"  git merge {shlex.quote(branch)}" for branch in branches]
        if branches[1:] and (scheduler.project.root / "docs/memory").is_dir():
            lines.append("A conflict in a docs/memory index is resolved by `fab memory-index`.")
    elif scheduler.options.in_place and any(
        outcome.had_work and not outcome.stop for outcome in outcomes
    ):
        lines += ["", "The work is in this tree, uncommitted."]
    if warnings:
        lines += ["", *(format_event_line(event).partition(" ")[2] for event in warnings)]
    if on_base := [(change.id, stop) for change, stop in stopped if stop.code is StopCode.BASE]:
        ids, stop = " ".join(key for key, _ in on_base), on_base[0][1]
        retry_command = shlex.join(["fab", "run", "--all", *scheduler.options.to_flags()])
        lines += ["", f"{ids} stopped: {stop.reason}", *_format_evidence(stop)]
        lines.append(f"  next: fix the cause, then {retry_command}")
    for change, stop in (each for each in stopped if each[1].code is not StopCode.BASE):
        lines += ["", f"{change.name} stopped{stop.stage and ' at ' + stop.stage}: {stop.reason}"]
        lines += _format_evidence(stop)
        retry_command = shlex.join(["fab", "run", change.id, *scheduler.options.to_flags()])
        remedy = _REMEDIES.get(stop.code, "fix the cause, then {retry_command}")
        lines.append(
            "  next: " + remedy.format(id=change.id, stage=stop.stage, retry_command=retry_command)
        )
    return strip_control_characters("\n".join(lines))


def format_interrupt_message(scheduler: Scheduler) -> str:
    """Format the message for an interrupted run, with the command that resumes it."""
    unfinished_ids = [key for key in scheduler.planned_changes if key not in scheduler.outcomes]
    retry_command = shlex.join(
        [
            *(unfinished_ids if scheduler.options.retry else ["--all"]),
            *scheduler.options.to_flags(),
            *["--watch"] * scheduler.options.watch,
        ]
    )
    return (
        "\nInterrupted. Running workers continue, and nothing is lost.\n"
        f"  resume:      fab run {retry_command}\n"
        "  see them:    fab dispatch list\n"
        "  cancel them: fab dispatch kill --all"
    )


def _format_evidence(stop: Stop) -> list[str]:
    last_lines = [line for line in stop.evidence.splitlines() if line.strip()][
        -_MAX_EVIDENCE_LINES:
    ]
    lines = (
        [] if stop.evidence.strip() in stop.reason else [f"  | {line[:200]}" for line in last_lines]
    )
    return lines + ([f"  see: {os.path.relpath(stop.path)}"] if stop.path else [])
