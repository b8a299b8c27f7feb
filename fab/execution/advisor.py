"""The read-only worker that diagnoses a change's failures before an escalated apply."""

import os
from contextlib import suppress
from dataclasses import replace

import anyio
from anyio import to_thread

from fab.agents.modes import DispatchMode
from fab.change.resolve import STATE_FILES
from fab.execution.attempt_runner import has_unprocessed_attempt, run_attempts
from fab.execution.context import ChangeContext, WorkerSpec
from fab.execution.enforcement import revert_paths
from fab.execution.escalation import needs_escalation, resolve_advisor_profile
from fab.execution.prompts import build_advisor_prompt
from fab.execution.section_context import quote_text
from fab.execution.worker_pool import list_with_fallback
from fab.run_state.model import ActiveStage
from fab.run_state.results import read_result
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.managed import Worktree
from supervisor.dispatch import kill_dispatch
from supervisor.errors import FabError, describe_error

ADVISOR_STAGE = "advise"
# Includes the wait for a slot, and every retry.
_TIMEOUT_S = 900
_MAX_DIAGNOSIS_LENGTH = 3000


async def consult_advisor(context: ChangeContext, active_stage: ActiveStage) -> str:
    """Return the prompt section with the advisor's diagnosis, or "" if there is none."""
    state, config = context.state, context.run.config
    if not needs_escalation(state, active_stage.stage):
        return ""
    if not (profile := resolve_advisor_profile(config)):
        return ""
    key = f"{active_stage.iteration} {state.rework_count} {state.processed_attempt_token}"
    # An apply that is adopted has the tree to itself, and its restart gets the stored diagnosis.
    if not has_unprocessed_attempt(context, Stage.APPLY, active_stage.iteration):
        profiles = list_with_fallback(config, Stage.APPLY, profile)
        spec = WorkerSpec(ADVISOR_STAGE, profiles, key, context.change.project.root)
        if problem := await _run_read_only(replace(context, worker=spec), active_stage):
            message = f"apply continues without a diagnosis; the advisor failed: {problem}"
            context.emit_event("warning", message, stage=Stage.APPLY)
    dispatch = context.get_dispatch(ADVISOR_STAGE)
    with suppress(FabError, OSError):
        record, result = dispatch.load_record(), read_result(dispatch.result_path, ADVISOR_STAGE)
        is_current = record and record.metadata.idempotency_key == key
        if is_current and result.status == "success" and result.summary:
            return (
                "## An advisor's diagnosis\n\nAn advisor with a fresh context has examined the "
                "failures. Check its diagnosis against the code before you act on it.\n\n"
                + quote_text(result.summary[:_MAX_DIAGNOSIS_LENGTH])
            )
    return ""


async def _run_read_only(context: ChangeContext, active_stage: ActiveStage) -> str:
    """Run the advisor and revert its edits to a worktree. Return the cause if it has failed."""
    tree = context.tree
    start = await to_thread.run_sync(tree.capture) if isinstance(tree, Worktree) else ""
    try:
        problem = await _run_advisor(context, active_stage)
    except (FabError, OSError) as error:
        problem = describe_error(error)
    if problem:
        context.report_waiting("", Stage.APPLY)
        with suppress(FabError, OSError):
            await kill_dispatch(context.get_dispatch(ADVISOR_STAGE))
    if isinstance(tree, Worktree):
        await to_thread.run_sync(_revert_edits, context, tree, start)
    return problem


async def _run_advisor(context: ChangeContext, active_stage: ActiveStage) -> str:
    state, options = context.state, context.run.launch_options
    # A pane could wait for the user.
    timeout_s = min(options.timeout_s or _TIMEOUT_S, _TIMEOUT_S)
    options = replace(options, mode=DispatchMode.HEADLESS, timeout_s=timeout_s)
    context = replace(context, run=replace(context.run, launch_options=options))
    prompt = build_advisor_prompt(context.change, ADVISOR_STAGE, state, active_stage.iteration)
    stage = active_stage.replace_fields(stage=ADVISOR_STAGE, iteration=len(state.failed_gates))
    with anyio.move_on_after(_TIMEOUT_S):
        result, _ = await run_attempts(context, stage, lambda *_: prompt)
        return "" if result.status == "success" else f"its status is {result.status}"
    return f"it did not end within {_TIMEOUT_S} s"


def _revert_edits(context: ChangeContext, tree: Worktree, start: str) -> None:
    snapshot = tree.capture()
    state_paths = {os.path.join(tree.change_directory, name) for name in STATE_FILES}
    changed = objects.list_changed_paths(tree.repository, start, snapshot)
    if paths := [path for path in changed if path not in state_paths]:
        revert_paths(context, tree, ADVISOR_STAGE, start, snapshot, paths)
