"""The intake stage of a change that `fab add` created: its worker, its gate and its proposals."""

from anyio import to_thread

from fab.change import setters
from fab.change.dependencies import add_dependencies
from fab.change.resolve import Change
from fab.change.score import read_intake_score
from fab.change.size import parse_size, set_size
from fab.change.stages import StageEvent
from fab.change.status import CHANGE_TYPES, read_status
from fab.execution.attempt_evaluation import get_attempt_token, record_stop
from fab.execution.attempt_runner import reap_pane
from fab.execution.context import ChangeContext
from fab.execution.intake_gate import find_intake_problem, select_question
from fab.execution.stage_inputs import INTAKE
from fab.execution.stage_runner import run_stage
from fab.pipeline.stage_transitions import fire_stage_event
from fab.run_state.dispatch_lookup import get_dispatch
from fab.run_state.model import ActiveStage, Stop, StopCode
from fab.run_state.results import WorkerResult, read_result
from fab.run_state.transitions import AttemptDiscarded, DirectorySynced, ReviewVoided, StageEnded
from fab.stage import Stage
from fab.worktrees.change_sync import compute_digest, copy_file
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError
from supervisor.record import AttemptRecord
from supervisor.text import truncate_line


class PlanOutdatedError(Exception):
    """The intake determines what the change waits for, so the run must plan it again."""


def needs_intake_worker(change: Change) -> bool:
    """Return True if the checkout's `change` has a request, and no intake by the user.

    In place, a worker's draft is in the checkout too, beside its dispatch record.
    """
    return change.request_path.exists() and (
        not change.intake_path.exists() or get_dispatch(change, Stage.INTAKE).record_path.exists()
    )


async def complete_intake(context: ChangeContext, active_stage: ActiveStage) -> None:
    """Run the worker of `active_stage`, and finish the stage if its intake passes the gate."""
    record = await _run_until_scorable(context, active_stage)
    await reap_pane(context, Stage.INTAKE)
    result = read_result(context.get_dispatch(Stage.INTAKE).result_path, Stage.INTAKE)
    options, score = context.run.options, read_intake_score(context.change)
    if not (score.is_passing or options.force):
        question = result.question or select_question(context.change)
        stop = Stop(
            code=StopCode.QUESTION,
            reason=f"its intake scores {score.score:.1f}, and the gate is {score.threshold:.1f}: "
            + truncate_line(question),
            stage=Stage.INTAKE,
            evidence=question,
            path=str(context.change.intake_path),
        )
        raise record_stop(context, record, stop)
    for warning in await to_thread.run_sync(_apply_proposals, context, result):
        context.emit_event("warning", warning, stage=Stage.INTAKE)
    if isinstance(context.tree, Worktree):
        _copy_to_checkout(context)
    await fire_stage_event(context, StageEvent.FINISH, Stage.INTAKE)
    context.commit_transition(StageEnded())
    if options.until is not Stage.INTAKE:
        raise PlanOutdatedError


async def _run_until_scorable(context: ChangeContext, active_stage: ActiveStage) -> AttemptRecord:
    """Return the attempt that wrote a readable intake. An unreadable one is sent back once."""
    while True:
        record = (await run_stage(context, active_stage)).record
        problem = await to_thread.run_sync(find_intake_problem, context.change, context.run.config)
        if not problem:
            return record
        token = get_attempt_token(record)
        if set((context.state.active_stage or active_stage).void_attempts) - {token}:
            reason = f"the worker reported success, but {truncate_line(problem)}"
            stop = Stop(code=StopCode.WORKER, reason=reason, stage=Stage.INTAKE, evidence=problem)
            raise record_stop(context, record, stop)
        context.commit_transition(ReviewVoided(token))
        context.commit_transition(AttemptDiscarded(token))


def _apply_proposals(context: ChangeContext, result: WorkerResult) -> list[str]:
    """Store the type, size and dependencies in `result`. Return a warning for each invalid one."""
    change, fields, warnings = context.change, read_status(context.change).fields, []
    if result.change_type in CHANGE_TYPES and fields.get("change_type_source") != "explicit":
        setters.set_change_type(change, result.change_type)
    if result.size and not fields.get("size"):
        try:
            set_size(change, parse_size(result.size))
        except FabError as error:
            warnings.append(f"the proposed size was ignored: {error}")
    for reference in result.depends_on:
        try:
            add_dependencies(Change(context.run.project, change.name), [reference])
        except FabError as error:
            warnings.append(truncate_line(f"a proposed dependency was ignored: {error}", 300))
    return warnings


def _copy_to_checkout(context: ChangeContext) -> None:
    """Put the intake where the user reads and edits it, unless the user has written one there."""
    source = context.change.intake_path
    target = Change(context.run.project, context.change.name).intake_path
    digests = {**context.state.synced_digests, INTAKE: compute_digest(source) or ""}
    context.commit_transition(DirectorySynced(digests))
    if target.parent.is_dir() and not target.exists():
        copy_file(source, target)
