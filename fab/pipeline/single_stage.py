"""One stage with a run's recovery and gates, for a caller that makes the transitions itself."""

from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread

from fab.change.resolve import Change
from fab.change.status import read_status
from fab.config.cascade import load_config
from fab.events.log import EventLog, EventObserver
from fab.execution.attempt_evaluation import get_attempt_token
from fab.execution.attempt_runner import read_last_attempt, reap_pane
from fab.execution.context import ChangeContext, RunContext, report_stop
from fab.execution.launcher import LOCAL_HOST, LaunchOptions
from fab.execution.options import RunOptions
from fab.execution.stage_runner import run_stage, start_stage
from fab.execution.worker_pool import WorkerPool
from fab.pipeline.planner import PlannedChange
from fab.pipeline.prerequisites import check_providers
from fab.run_state.decisions import can_resume, create_rework
from fab.run_state.dispatch_lookup import get_dispatch
from fab.run_state.model import StoppedError, create_stop
from fab.run_state.questions import clear_stop
from fab.run_state.results import read_result
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import RunStarted, SingleStageEnded, StageEnded
from fab.stage import Stage
from fab.worktrees.in_place import InPlace
from fab.worktrees.managed import Worktree
from supervisor.storage import files
from supervisor.system.watcher import EventWatcher


async def run_single_stage(
    change: Change,
    stage: Stage,
    launch_options: LaunchOptions,
    *,
    prompt: str = "",
    host: str = LOCAL_HOST,
    observers: Iterable[EventObserver] = (),
) -> Path:
    """Return the result file of a stage that has passed its gates, or raise StoppedError."""
    project, checkout = change.project, change.project.checkout
    config, options = load_config(checkout), RunOptions(in_place=True, hosts=(host,), retry=True)
    await check_providers(
        project, config, [PlannedChange(change, (stage,))], options, launch_options
    )
    flags = ["--in-place"] if project == checkout else None
    store = await to_thread.run_sync(RunStateStore, project, change.id, change.name, flags)
    event_log = EventLog(project, observers)
    try:
        tree = await to_thread.run_sync(_open_tree, change)
        if project == checkout:
            store.commit_transition(RunStarted(is_in_place=True))
        clear_stop(project, store, is_explicit=True)
        with EventWatcher() as watcher:
            worker_pool = WorkerPool(project, config, {host: 1})
            run = RunContext(
                checkout, config, options, launch_options, worker_pool, event_log, watcher, False
            )
            await _run_stage(ChangeContext(run, change, tree, store), stage, prompt)
    except (StoppedError, ExceptionGroup) as error:
        report_stop(event_log, change, store, stop := create_stop(error))
        raise StoppedError(stop) from None
    finally:
        store.release_claim()
    return get_dispatch(change, stage).result_path


def _open_tree(change: Change) -> InPlace | Worktree:
    """A worktree that no run has worked in, as those of `fab batch`, is the user's own tree."""
    project = change.project
    if project != project.checkout:
        tree = Worktree(project.checkout, change.name)
        if tree.project == project and tree.branch.base:
            return tree
    return InPlace(project)


async def _run_stage(context: ChangeContext, stage: Stage, prompt: str) -> None:
    status = read_status(context.change)
    active_stage, attempt = context.state.active_stage, await read_last_attempt(context)
    if active_stage and not (
        active_stage.stage == stage and can_resume(context.state, status, attempt)
    ):
        context.commit_transition(StageEnded())
        active_stage = None
    if active_stage is None:
        tree = context.tree
        snapshot = await to_thread.run_sync(tree.capture) if isinstance(tree, Worktree) else ""
        active_stage = await start_stage(context, stage, status, snapshot)
    record, gate_failure, _ = await run_stage(context, active_stage, prompt)
    rework = context.state.rework
    if gate_failure:
        _fail_verdict(context.get_dispatch(stage).result_path, gate_failure.reason)
        iteration = status.get_iteration_count(Stage.APPLY) + 1
        rework = create_rework(context.state, status, gate_failure, iteration)
    context.commit_transition(SingleStageEnded(get_attempt_token(record), rework))
    if stage is not Stage.APPLY:
        await reap_pane(context, stage)
    if stage is Stage.REVIEW and not gate_failure:
        await reap_pane(context, Stage.APPLY)


def _fail_verdict(path: Path, reason: str) -> None:
    """The caller reads the result, so one that a gate has overruled must not say `pass`."""
    result = read_result(path, Stage.REVIEW)
    if not result.is_rejection:
        files.write_atomic(path, result.reject_review(reason).to_yaml())
