"""Taking and giving up a run's claim on one change, and cancelling its work."""

from contextlib import suppress

from anyio import to_thread

from fab.execution.attempt_evaluation import evaluate_attempt, get_attempt_token
from fab.execution.context import ChangeContext, RunContext
from fab.execution.stage_runner import abandon_stage
from fab.merge.target import find_base_ref
from fab.pipeline.candidates import kill_candidate_workers, list_candidate_keys
from fab.pipeline.change_runner import create_change_context
from fab.pipeline.planner import PlannedChange
from fab.pipeline.worktree_setup import reset_if_discarded
from fab.project import Project
from fab.run_state.model import Stop, StopCode
from fab.run_state.requests import Request, RequestKind
from fab.run_state.store import RunStateStore, read_run_state
from fab.run_state.transitions import ChangeStopped, CostsRecorded
from fab.stage import Stage
from supervisor import dispatch as supervise
from supervisor.errors import FabError
from supervisor.observe import read_observation
from supervisor.state import TerminationReason


def claim_change(run: RunContext, planned: PlannedChange, *, is_tree_shared: bool) -> ChangeContext:
    """Claim the change, or raise StoppedError if a live process has it. Blocks."""
    project, options, change, branch = run.project, run.options, planned.change, planned.base_branch
    store = RunStateStore(project, change.id, change.name, options.to_flags())
    try:
        base_ref = branch and find_base_ref(project, branch, options.base, lands=options.land)
        reset_if_discarded(project, store)
        return create_change_context(run, change, store, base_ref, is_tree_shared=is_tree_shared)
    except BaseException:
        store.release_claim()
        raise


def read_carried_cost(context: ChangeContext) -> float:
    """Return what an interrupted run has spent on the change and its candidates, in dollars."""
    keys = list_candidate_keys(context.change.id, context.state.candidate_count)
    states = (context.state, *(read_run_state(context.run.project, key) for key in keys))
    return sum(sum(state.attempt_costs.values()) for state in states)


def clear_carried_costs(project: Project, contexts: list[ChangeContext]) -> None:
    """Let the next run's budget count from zero. Each claim may have been released. Blocks."""
    for context in (each for each in contexts if each.state.attempt_costs):
        with suppress(FabError, OSError):
            if context.state.owner_process:
                context.commit_transition(CostsRecorded(None))
            elif read_run_state(project, context.change.id).attempt_costs:
                store = RunStateStore(project, context.change.id, context.change.name)
                store.commit_transition(CostsRecorded(None))
                store.release_claim()


async def cancel_work(context: ChangeContext) -> Stop:
    """Terminate the change's workers, undo what they were not allowed to do, and stop it."""
    await supervise.kill_change_workers(context.tree.project.root, context.change.id)
    await kill_candidate_workers(context)
    active_stage = context.state.active_stage
    stop = Stop(
        code=StopCode.CANCELLED,
        reason="you cancelled it; its work so far is kept",
        stage=active_stage.stage if active_stage else "",
    )
    if active_stage and not context.state.stop:
        with suppress(FabError, OSError):
            await abandon_stage(context, active_stage)
        await _process_killed_attempt(context, Stage(active_stage.stage))
    await to_thread.run_sync(context.commit_transition, ChangeStopped(stop))
    return stop


async def _process_killed_attempt(context: ChangeContext, stage: Stage) -> None:
    """Record the usage of the killed attempt at `stage`, so that a retry starts a new one."""
    with suppress(FabError, OSError):
        observation = read_observation(context.get_dispatch(stage))
        is_killed = observation and observation.termination_reason == TerminationReason.KILLED
        processed_token = context.state.processed_attempt_token
        if observation and is_killed and get_attempt_token(observation.record) != processed_token:
            await evaluate_attempt(context, observation, is_adopted=False)


async def apply_pending_requests(
    context: ChangeContext, requests: list[Request], *, is_explicit: bool
) -> bool:
    """Apply the `requests` of a change that is not running. Return True if it is to be retried."""
    is_requested = False
    for request in requests:
        if request.kind is RequestKind.CANCEL:
            await cancel_work(context)
            is_requested = False
        is_requested |= request.kind in (RequestKind.RETRY, RequestKind.REVISE)
    return is_explicit or is_requested
