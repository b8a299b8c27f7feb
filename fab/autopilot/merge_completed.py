"""Merges the changes that a queue has completed but not yet merged."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from anyio import to_thread

from fab.autopilot.queue import lock_queue_run, require_active_queue
from fab.autopilot.queue_plan import DependencyGraph, build_dependency_graph, is_stage_finished
from fab.autopilot.remotes import RemoteRepositories
from fab.change.resolve import Change
from fab.events.log import EventObserver
from fab.execution.options import RunOptions
from fab.merge.pull_request import PullRequestMerge
from fab.merge.remote_repository import RemoteRepository
from fab.merge.strategy import MergeStrategy
from fab.operator.records import MergeMode
from fab.operator.state import get_state_path, read_state
from fab.pipeline.scheduler import Scheduler
from fab.project import Project
from fab.stage import Stage


async def merge_completed_changes(observer: EventObserver) -> dict[str, str]:
    """Merge the completed entries, dependencies first, and pass the events to `observer`.

    Returns the reason why each entry was not merged, or "" if it was. A failure blocks the entry's
    dependents, and a CI failure blocks the rest of its repository.
    """
    state_path, remotes = await to_thread.run_sync(get_state_path), RemoteRepositories()
    reasons: dict[Change, str] = {}
    async with lock_queue_run(state_path):
        graph, changes_by_project = await to_thread.run_sync(_plan_merges, state_path)
        for project, changes in changes_by_project.items():
            if blocker := _find_unmerged_predecessor(graph, changes, reasons):
                reasons |= dict.fromkeys(changes, f"it waits for {blocker.id}, which is not merged")
            elif remote := await to_thread.run_sync(remotes.connect_remote, project):
                reasons |= await _merge_pull_requests(remote, graph, changes, observer)
            else:
                depends_on = graph.get_implicit_dependency_ids(project)
                options = RunOptions(land=True, retry=True, depends_on=depends_on)
                reasons |= await _run_changes(changes, options, observer)
    return {entry: reasons[change] for entry, change in graph.changes.items() if change in reasons}


def _plan_merges(state_path: Path) -> tuple[DependencyGraph, dict[Project, list[Change]]]:
    """Return the queue's graph, and each repository's completed changes in merge order. Blocks."""
    state = read_state(state_path)
    queue = state.autopilot or require_active_queue(state)
    graph = build_dependency_graph(state, queue)
    completed_entries = [entry for entry in queue.change_ids if entry in queue.completed]
    return graph, {
        project: graph.sort_topologically(list(changes.values()))
        for project, changes in graph.group_runnable_changes(completed_entries).items()
    }


def _find_unmerged_predecessor(
    graph: DependencyGraph, changes: Sequence[Change], reasons: Mapping[Change, str]
) -> Change | None:
    """Return an unmerged change of another repository that one of `changes` follows."""
    for change in changes:
        predecessor = graph.implicit_dependencies.get(change)
        if predecessor and predecessor.project != change.project and reasons.get(predecessor) != "":
            return predecessor
    return None


async def _merge_pull_requests(
    remote: RemoteRepository,
    graph: DependencyGraph,
    changes: Sequence[Change],
    observer: EventObserver,
) -> dict[Change, str]:
    is_stacked = graph.mode is MergeMode.STACKED
    strategy = PullRequestMerge(
        remote, graph, merges=True, is_stacked=is_stacked, resolves_conflicts=False
    )
    reasons: dict[Change, str] = {}
    for change in changes:
        is_shipped = await to_thread.run_sync(is_stage_finished, change, Stage.REVIEW_PR)
        until = Stage.REVIEW_PR if is_shipped else Stage.HYDRATE
        options = RunOptions(until, retry=True, base=remote.origin.base)
        reasons |= await _run_changes([change], options, observer, strategy)
        if strategy.has_failed_checks:
            halt_reason = f"merging stopped where CI failed, at {change.id}"
            return dict.fromkeys(changes, halt_reason) | reasons
    return reasons


async def _run_changes(
    changes: Sequence[Change],
    options: RunOptions,
    observer: EventObserver,
    strategy: MergeStrategy | None = None,
) -> dict[Change, str]:
    """Run `changes`, which are all of one project, and return each stop reason, or ""."""
    create_scheduler = partial(Scheduler, observers=[observer], strategy=strategy)
    scheduler = await to_thread.run_sync(create_scheduler, changes[0].project, changes, options)
    await scheduler.check_prerequisites()
    outcomes = {outcome.change.id: outcome for outcome in await scheduler.run_changes()}
    return {c: stop.reason if (stop := outcomes[c.id].stop) else "" for c in changes}
