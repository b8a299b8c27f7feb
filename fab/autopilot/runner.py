"""Runs the stored queue with the scheduler of `fab run`, one repository at a time.

The operator state file is the only channel from other terminals. A pause is forwarded to the
scheduler. When an entry is removed, the scheduler is cancelled and a new one adopts the workers, as
after a kill. Whatever runs git or `gh`, or waits for the state file's lock, runs in a thread.
"""

from collections.abc import Collection, Mapping
from functools import partial

import anyio
from anyio import to_thread

from fab.autopilot.queue import lock_queue_run, require_active_queue, terminate_queue_workers
from fab.autopilot.queue_plan import ChangesByProject, DependencyGraph, build_dependency_graph
from fab.autopilot.remotes import RemoteRepositories
from fab.change.resolve import Change
from fab.config.cascade import read_config
from fab.events.log import Event, EventObserver
from fab.execution.context import ChangeContext
from fab.execution.options import RunOptions
from fab.merge.pull_request import PullRequestMerge
from fab.merge.target import get_target_branch
from fab.operator.records import AutopilotQueue, AutopilotRun, BranchMapping, MergeMode
from fab.operator.state import OperatorState, edit_state, get_state_path, read_state
from fab.pipeline.scheduler import Scheduler
from fab.project import Project
from fab.stage import Stage
from supervisor.system.watcher import EventWatcher, Subscription

_OTHER_REPOSITORY_REASON = "it waits for a change in another repository, which has stopped"


class AutopilotRunner:
    """One run of the queue, with at most `jobs` changes at once. The constructor blocks."""

    def __init__(self, jobs: int | None, observer: EventObserver) -> None:
        self._jobs = jobs
        self._observer = observer
        self._state_path = get_state_path()
        self._remotes = RemoteRepositories()
        self._run = AutopilotRun()
        # Changed only on the event loop. `_write_progress` copies it to the state file.
        self._stop_reasons: dict[str, str] = {}
        self._written_stop_reasons: dict[str, str] = {}
        self._completed_entries: set[str] = set()
        self._retry_roots: set[str] = set()
        self._resume_event: anyio.Event | None = None
        self._subscription: Subscription | None = None

    async def validate_queue(self) -> Project | None:
        """Check the prerequisites in every repository, and return the first one that has work."""
        async with lock_queue_run(self._state_path):
            return next(iter(await self._check_queue()), None)

    async def run_queue(self) -> OperatorState:
        """Run until the queue is complete, stopped or blocked on the user, and return the state."""
        async with lock_queue_run(self._state_path):
            with (
                EventWatcher() as watcher,
                watcher.subscribe(self._state_path.parent) as self._subscription,
            ):
                runnable = await self._check_queue()
                await to_thread.run_sync(self._record_start)
                entries = {entry for changes in runnable.values() for entry in changes}
                return await self._run_projects(entries, self._subscription)

    async def _check_queue(self) -> ChangesByProject:
        state = read_state(self._state_path)
        queue = state.autopilot or require_active_queue(state)
        graph, runnable = await to_thread.run_sync(_plan_queue, state, queue)
        for project, changes in runnable.items():
            await self._prepare_scheduler(project, graph, changes)
        roots = {entry: str(change.project.root) for entry, change in graph.changes.items()}
        self._run = AutopilotRun(dict.fromkeys(queue.change_ids, "") | roots)
        return runnable

    async def _run_projects(self, entries: set[str], subscription: Subscription) -> OperatorState:
        """Run each repository in turn, and terminate the workers of `entries` that are removed."""
        attempted_projects: set[Project] = set()
        while True:
            state = read_state(self._state_path)
            queue = self._get_own_queue(state)
            remaining = set(queue.remaining if queue else ())
            await terminate_queue_workers(self._run, entries - remaining - self._completed_entries)
            entries &= remaining
            if not (queue and remaining):
                return state
            graph, runnable = await to_thread.run_sync(_plan_queue, state, queue)
            project = _select_project(graph, runnable, attempted_projects)
            if project is None:
                return await to_thread.run_sync(self._record_halt, graph)
            if await self._run_project(project, graph, runnable[project], subscription):
                attempted_projects.add(project)
            else:
                attempted_projects.clear()

    async def _run_project(
        self,
        project: Project,
        graph: DependencyGraph,
        changes: dict[str, Change],
        subscription: Subscription,
    ) -> bool:
        """Run the entries of one repository. Return False if one was removed meanwhile."""
        scheduler = await self._prepare_scheduler(project, graph, changes)
        self._retry_roots.discard(str(project.root))

        async def watch_state_file() -> None:
            while self._apply_queue_state(scheduler, changes):
                await subscription.wait_for_event()
                await self._flush_stop_reasons()
            tasks.cancel_scope.cancel()

        has_finished = False
        if self._apply_queue_state(scheduler, changes):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_state_file)
                await scheduler.run_changes()
                has_finished = self._apply_queue_state(scheduler, changes)
                tasks.cancel_scope.cancel()
            await self._flush_stop_reasons()
        return has_finished

    async def _prepare_scheduler(
        self, project: Project, graph: DependencyGraph, changes: dict[str, Change]
    ) -> Scheduler:
        scheduler = await to_thread.run_sync(self._create_scheduler, project, graph, changes)
        await scheduler.check_prerequisites()
        return scheduler

    def _create_scheduler(
        self, project: Project, graph: DependencyGraph, changes: dict[str, Change]
    ) -> Scheduler:
        """Connect to the remote of `project` and plan `changes`. Blocks."""
        entries_by_id = {change.id: entry for entry, change in changes.items()}
        is_automatic = graph.mode is MergeMode.AUTO
        if remote := self._remotes.connect_remote(project):
            base = remote.origin.base
            strategy = PullRequestMerge(
                remote,
                graph,
                merges=is_automatic,
                is_stacked=graph.mode is MergeMode.STACKED,
                resolves_conflicts=True,
                wait_unpaused=self._wait_until_resumed,
            )
        else:
            base = f"refs/heads/{get_target_branch(project, read_config(project))}"
            strategy = None
        options = RunOptions(
            until=Stage.REVIEW_PR if remote else Stage.HYDRATE,
            jobs=self._jobs,
            land=not remote and is_automatic,
            retry=str(project.root) in self._retry_roots,
            base=base,
            depends_on=graph.get_implicit_dependency_ids(project),
        )
        return Scheduler(
            project,
            list(changes.values()),
            options,
            observers=[self._observer, partial(self._handle_event, entries_by_id)],
            strategy=strategy,
            after=partial(self._complete_entry, entries_by_id),
        )

    def _get_own_queue(self, state: OperatorState) -> AutopilotQueue | None:
        """Return the queue in `state`, or None if this run's queue was stopped or replaced."""
        run = state.autopilot_run
        return state.autopilot if run and run.repos == self._run.repos else None

    def _apply_queue_state(self, scheduler: Scheduler, entries: Collection[str]) -> bool:
        """Forward a pause or resume to `scheduler`. Return False if one of `entries` is removed."""
        queue = self._get_own_queue(read_state(self._state_path))
        if queue is None or set(entries) - set(queue.remaining) - self._completed_entries:
            return False
        is_paused = queue.state == "paused"
        scheduler.set_paused(is_paused)
        if is_paused and not self._resume_event:
            self._resume_event = anyio.Event()
            scheduler.event_log.emit_event("notice", "paused until `fab operator autopilot resume`")
        elif self._resume_event and not is_paused:
            self._resume_event.set()
            self._resume_event = None
        return True

    async def _wait_until_resumed(self) -> None:
        while self._resume_event:
            await self._resume_event.wait()

    def _handle_event(self, entries_by_id: Mapping[str, str], event: Event) -> None:
        """Track stop reasons. An observer must not block, so the watcher task writes them."""
        entry = entries_by_id.get(event.get("change", ""), "")
        if event["event"] == "change-stopped":
            self._stop_reasons[entry] = event["reason"]
        elif event["event"] == "change-started":
            self._stop_reasons.pop(entry, None)
        if self._subscription and self._stop_reasons != self._written_stop_reasons:
            self._subscription.notify()

    async def _flush_stop_reasons(self) -> None:
        if self._stop_reasons != self._written_stop_reasons:
            await to_thread.run_sync(self._write_progress, {})

    async def _complete_entry(
        self, entries_by_id: Mapping[str, str], context: ChangeContext
    ) -> None:
        entry = entries_by_id[context.change.id]
        self._completed_entries.add(entry)
        self._stop_reasons.pop(entry, None)
        await to_thread.run_sync(self._write_progress, {entry: context.change.name})

    def _record_start(self) -> None:
        """Store this run. Running a queue that halted itself retries its stopped changes."""
        with edit_state(self._state_path) as state:
            queue, previous_run = state.autopilot, state.autopilot_run
            if queue and set(queue.change_ids) == set(self._run.repos):
                if previous_run and previous_run.is_halted and queue.state:
                    self._retry_roots = set(self._run.repos.values())
                    state.autopilot = queue._replace(state="running")
                state.autopilot_run = self._run

    def _write_progress(self, completed_branches: Mapping[str, str]) -> None:
        """Store the stop reasons, and the branch of each entry that has just completed."""
        with edit_state(self._state_path) as state:
            for entry, branch in completed_branches.items():
                state.branch_map[entry] = BranchMapping(branch, self._run.repos[entry])
                if queue := self._get_own_queue(state):
                    state.autopilot = queue.remove_entry(entry, completed=True)
            # Copied under the lock, so that the last writer stores the latest reasons.
            self._written_stop_reasons = self._stop_reasons.copy()
            if self._get_own_queue(state):
                state.autopilot_run = self._run._replace(stop_reasons=self._written_stop_reasons)

    def _record_halt(self, graph: DependencyGraph) -> OperatorState:
        """Pause the queue, and store why each remaining entry cannot run."""
        with edit_state(self._state_path) as state:
            if (queue := self._get_own_queue(state)) and queue.state:
                stop_reasons = {
                    entry: graph.get_blocking_reason(change)
                    or self._stop_reasons.get(entry, _OTHER_REPOSITORY_REASON)
                    for entry, change in graph.changes.items()
                    if entry in queue.remaining
                }
                state.autopilot = queue._replace(state="paused")
                state.autopilot_run = self._run._replace(stop_reasons=stop_reasons, is_halted=True)
        return state


def _plan_queue(
    state: OperatorState, queue: AutopilotQueue
) -> tuple[DependencyGraph, ChangesByProject]:
    """Return the graph of `queue` and its remaining changes that can run. Blocks."""
    graph = build_dependency_graph(state, queue)
    return graph, graph.group_runnable_changes(queue.remaining)


def _select_project(
    graph: DependencyGraph, runnable: ChangesByProject, excluded: Collection[Project]
) -> Project | None:
    """Return the first project not in `excluded` that waits for no change of another project."""
    for project, changes in runnable.items():
        others = {c for other in runnable if other != project for c in runnable[other].values()}
        predecessors = map(graph.implicit_dependencies.get, changes.values())
        if project not in excluded and others.isdisjoint(predecessors):
            return project
    return None
