"""One run: many changes at once, each started when it has a slot and its dependencies are done."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from fab.agents.modes import DispatchMode
from fab.change.resolve import Change
from fab.config.cascade import Config, load_config
from fab.events.log import Event, EventLog, EventObserver
from fab.execution.context import RunContext
from fab.execution.launcher import LOCAL_HOST, LaunchOptions
from fab.execution.options import RunOptions
from fab.execution.worker_pool import WorkerPool
from fab.merge.local import LocalMerge
from fab.merge.strategy import KeepBranch, MergeStrategy
from fab.merge.target import get_target_branch
from fab.pipeline.change_queue import AfterChange, ChangeOutcome, ChangeQueue
from fab.pipeline.change_watcher import ChangeWatcher
from fab.pipeline.claims import clear_carried_costs
from fab.pipeline.planner import PlannedChange, make_plan
from fab.pipeline.prerequisites import (
    check_isolation,
    check_providers,
    check_repository,
    list_warnings,
)
from fab.pipeline.queue_control import QueueControl, create_dependency_stop
from fab.pipeline.request_polling import start_pollers
from fab.project import Project
from fab.run_state import run_registry
from fab.run_state.model import create_stop
from fab.run_state.paths import get_answers_dir, get_approvals_dir
from fab.run_state.queue_settings import QueueSettings, read_queue_settings
from fab.run_state.requests import get_requests_dir
from fab.sandbox.settings import check_sandbox
from fab.stage import STAGES
from fab.worktrees.scratch import remove_scratch_worktrees
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files
from supervisor.system.watcher import EventWatcher, Subscription

# How often the run state of a change that another run has claimed is read.
_FOLLOW_INTERVAL_S = 0.2


class Scheduler:
    """A run of `changes`. Call `check_prerequisites`, then `run_changes`.

    Creating one plans the run with git, and so blocks. Cancelling it leaves the workers running,
    for the next run to adopt. `strategy` merges each finished change, in place of the one that
    `options` select. `after` is awaited when a change has reached its target.
    """

    def __init__(
        self,
        project: Project,
        changes: Sequence[Change],
        options: RunOptions,
        *,
        observers: Iterable[EventObserver] = (),
        strategy: MergeStrategy | None = None,
        after: AfterChange | None = None,
    ) -> None:
        self.project = project if options.in_place else project.checkout
        self.options = options
        self.config = load_config(self.project)
        self.config.get_by_path()
        plan = make_plan(self.project, [Change(self.project, c.name) for c in changes], options)
        self.planned_changes = {planned.change.id: planned for planned in plan}
        self.outcomes: dict[str, ChangeOutcome] = {}
        self.warnings: list[str] = []
        self.event_log = EventLog(self.project, [*observers, self._handle_event])
        slots = _get_host_slots(self.config, options)
        local_jobs = 1 if options.in_place else self.config.get("run.jobs")
        self.jobs: int = options.jobs or sum(slots.values()) or local_jobs
        self._worker_pool = WorkerPool(self.project, self.config, slots, options.budget_usd)
        mode = DispatchMode.PANE if options.pane else None
        timeouts = (self.config.get(key) for key in ("run.timeout", "run.stall"))
        self._launch_options = LaunchOptions(mode, "", "", *timeouts)
        self._strategy: MergeStrategy = strategy or KeepBranch()
        self._after = after
        self._base, self._upstream, self._needs_panes = "HEAD", "HEAD", False
        self._is_paused = False
        self._queue_settings, self._is_settings_file_damaged = (
            QueueSettings.model_construct(),
            False,
        )
        self._subscription = Subscription()

    @property
    def spent_usd(self) -> float:
        return self._worker_pool.spent_usd

    async def check_prerequisites(self) -> None:
        """Raise FabError for whatever would stop every change. Starts and writes nothing."""
        options, plan = self.options, list(self.planned_changes.values())
        if options.watch:
            stages = STAGES[1 : options.until.position + 1]
            plan.append(PlannedChange(Change(self.project, ""), stages, has_work=True))
        has_work = any(planned.has_work for planned in plan)
        if not options.in_place and (has_work or self._strategy.is_remote):
            await to_thread.run_sync(self._check_repository, has_work)
        if has_work and (warning := await to_thread.run_sync(check_sandbox, self.config)):
            self.warnings.append(warning)
        self._queue_settings = read_queue_settings(self.project)
        if self._queue_settings.paused:
            self.warnings.append(
                "the queue is paused, so no worker starts until `fab queue resume`"
            )
        self._needs_panes = await check_providers(
            self.project, self.config, plan, options, self._launch_options
        )

    def set_paused(self, paused: bool = True) -> None:
        """Launch no worker while `paused`. Running workers are not affected."""
        self._is_paused = paused
        self._worker_pool.set_paused(paused or self._reload_queue_settings().paused)
        self._subscription.notify()

    async def run_changes(self) -> list[ChangeOutcome]:
        """Run every change to its target or to a stop, and return the outcomes by name."""
        project = self.project
        files.create_private_directory(project.run_dir)
        getters = (get_answers_dir, get_approvals_dir, get_requests_dir, run_registry.get_runs_dir)
        for directory in (watched := [get_directory(project) for get_directory in getters]):
            directory.mkdir(exist_ok=True)
        await self._open_pane_session()
        with EventWatcher() as watcher, watcher.subscribe(watched) as self._subscription:
            run = RunContext(
                project,
                self.config,
                self.options,
                self._launch_options,
                self._worker_pool,
                self.event_log,
                watcher,
                base=self._base,
                upstream=self._upstream,
            )
            self._report_start()
            await self._run_queue(run)
        if isinstance(self._strategy, LocalMerge):
            await to_thread.run_sync(self._strategy.remove_withdrawn_entries)
        await to_thread.run_sync(remove_scratch_worktrees, project)
        outcomes = sorted(self.outcomes.values(), key=lambda outcome: outcome.change.name)
        self._report_end(outcomes)
        return outcomes

    async def _run_queue(self, run: RunContext) -> None:
        tasks, plan = anyio.create_task_group(), list(self.planned_changes.values())
        wake = self._subscription.notify
        queue = ChangeQueue(run, tasks, self.jobs, self._strategy, self._after, wake)
        self.planned_changes, self.outcomes = queue.plan, queue.outcomes
        try:
            async with tasks:
                if isinstance(self._strategy, LocalMerge):
                    await tasks.start(self._strategy.serve_queue, run)
                await queue.admit_changes(plan, is_explicit=self.options.retry)
                await self._schedule_changes(queue, tasks)
                tasks.cancel_scope.cancel()
            await to_thread.run_sync(clear_carried_costs, self.project, [*queue.contexts.values()])
        except* FabError as errors:
            raise errors.exceptions[0] from None
        except* FileNotFoundError as errors:
            raise FabError(create_stop(errors).reason) from None
        finally:
            self._worker_pool.registration.withdraw_usage()
            for key in queue.contexts:
                queue.release_claim(key)

    async def _schedule_changes(self, queue: ChangeQueue, tasks: TaskGroup) -> None:
        options, pool = self.options, self._worker_pool
        control = QueueControl(queue, self._plan_changes)
        self.event_log.observers.append(control.handle_event)
        change_watcher = ChangeWatcher(queue, tasks, self._subscription.notify)
        if takes_new_changes := options.watch and not options.retry:
            tasks.start_soon(change_watcher.watch_new_changes)
            start_pollers(queue.run, tasks)
        while True:
            await control.update_queue()
            if options.watch and (changes := change_watcher.take_changes()):
                await control.admit_changes(changes)
            settings = self._reload_queue_settings()
            queue.set_priorities(settings.priorities)
            pool.set_paused(self._is_paused or settings.paused)
            async with pool.registration.lock_usage():
                other_runs = pool.registration.list_other_runs()
                if not pool.is_paused:
                    queue.start_runnable_changes(other_runs)
                pool.registration.publish_usage(
                    job_count=len(queue.slots.holders),
                    changes=tuple(queue.plan[key].change.name for key in queue.active),
                    is_watching=takes_new_changes,
                )
            is_startable = queue.outdated or any(
                not queue.find_blocker(key) for key in queue.waiting
            )
            if not (queue.active or queue.claimed_elsewhere or is_startable or options.watch):
                break
            timeout_s = (
                run_registry.POLL_INTERVAL_S
                if other_runs and (queue.waiting or queue.active)
                else None
            )
            await self._subscription.wait_for_event(
                _FOLLOW_INTERVAL_S if queue.claimed_elsewhere else timeout_s
            )
        for key in list(queue.waiting):
            queue.record_outcome(key, create_dependency_stop(queue.find_blocker(key)))

    def _reload_queue_settings(self) -> QueueSettings:
        """Return the queue's settings, or the last valid ones while their file is damaged."""
        try:
            self._queue_settings = read_queue_settings(self.project)
        except BadFileError as error:
            if not self._is_settings_file_damaged:
                self.event_log.emit_event("warning", f"keeping the last queue settings: {error}")
            self._is_settings_file_damaged = True
        else:
            self._is_settings_file_damaged = False
        return self._queue_settings

    async def _plan_changes(self, changes: Sequence[Change]) -> list[PlannedChange]:
        """Plan `changes`, which join the run or are taken up again."""
        arguments = (self.project, changes, self.options, list(self.planned_changes))
        return await to_thread.run_sync(make_plan, *arguments)

    def _check_repository(self, has_work: bool) -> None:
        project, options, target = self.project, self.options, ""
        # The commit itself, since the user may switch branch while changes wait for a slot.
        self._base = check_repository(project, options.base or "HEAD")
        if options.land:
            target = get_target_branch(project, self.config)
            self._strategy = LocalMerge(project, target)
        if options.base:
            self._base = self._upstream = options.base
        elif options.land or self.config.get("run.base_branch"):
            branch = target or get_target_branch(project, self.config)
            self._base = self._upstream = f"refs/heads/{branch}"
        if has_work:
            check_isolation(project, self.config)
            self.warnings = list(list_warnings(project, self._base, target))

    async def _open_pane_session(self) -> None:
        """Give pane workers a tmux session, if fab itself runs outside tmux."""
        is_local = LOCAL_HOST in (self.options.hosts or [LOCAL_HOST])
        if self._needs_panes and self.options.pane and is_local and not os.environ.get("TMUX"):
            from fab.execution.pane_monitor import open_detached_session

            session, message = await open_detached_session(self.project)
            self._launch_options = replace(self._launch_options, session=session)
            self.event_log.emit_event("notice", message)

    def _report_start(self) -> None:
        keys = [key for key, each in self.planned_changes.items() if each.has_work or each.stop]
        count, until = "1 change" if len(keys) == 1 else f"{len(keys)} changes", self.options.until
        message = f"taking {count} to {until}, {self.jobs} at a time"
        self.event_log.emit_event(
            "run-started", message, pid=os.getpid(), changes=keys, until=until, jobs=self.jobs
        )
        for warning in self.warnings:
            self.event_log.emit_event("warning", warning)

    def _report_end(self, outcomes: Sequence[ChangeOutcome]) -> None:
        stopped = [outcome.change.id for outcome in outcomes if outcome.stop]
        reached = [outcome.change.id for outcome in outcomes if not outcome.stop]
        message = f"{len(reached)} reached {self.options.until}, {len(stopped)} stopped"
        cost = round(self.spent_usd, 4) or None
        self.event_log.emit_event(
            "run-finished", message, reached=reached, stopped=stopped, cost_usd=cost
        )

    def _handle_event(self, event: Event) -> None:
        if event["event"] == "waiting":
            self._subscription.notify()


def _get_host_slots(config: Config, options: RunOptions) -> dict[str, int]:
    slots = {}
    for name in options.hosts:
        if name == LOCAL_HOST:
            slots[name] = config.get("run.jobs")
        else:
            from fab.execution.host_config import get_host

            slots[name] = get_host(config, name).slots
    return slots
