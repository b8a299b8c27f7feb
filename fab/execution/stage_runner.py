"""Running one stage until it has passed its gates. No stage event is fired here."""

import re
from typing import NamedTuple

from anyio import to_thread

from fab.agents.roles import AgentProfile
from fab.change import setters
from fab.change.markdown import read_document
from fab.change.status import Status, read_status
from fab.execution import gates
from fab.execution.advisor import consult_advisor
from fab.execution.attempt_evaluation import get_attempt_token, record_stop
from fab.execution.attempt_runner import (
    PromptBuilder,
    has_unprocessed_attempt,
    run_attempts,
)
from fab.execution.change_secrets import redact_summaries
from fab.execution.context import ChangeContext
from fab.execution.enforcement import (
    EnforcedSnapshot,
    enforce_allowlist,
    find_forbidden_edits,
    restore_control_files,
)
from fab.execution.integrity_gate import check_secrets
from fab.execution.lesson_recording import record_failure, store_lessons
from fab.execution.parallel_review import run_reviewers
from fab.execution.prompt_sections import build_sections
from fab.execution.prompts import PromptContext, build_continuation_prompt, build_stage_prompt
from fab.execution.review_history import record_review
from fab.execution.section_context import SectionContext
from fab.execution.stage_inputs import save_inputs
from fab.memory.merge import regenerate_memory_files
from fab.project import Project
from fab.run_state.decisions import GateFailure, decide_passed_review, decide_rework
from fab.run_state.model import ActiveStage, Stop, StopCode, StoppedError
from fab.run_state.results import WorkerResult
from fab.run_state.transitions import (
    ChangeStopped,
    SnapshotReviewed,
    StageStarted,
    SummaryRecorded,
)
from fab.stage import Stage
from fab.worktrees.in_place import get_diff_base
from fab.worktrees.managed import Worktree
from supervisor.record import AttemptRecord
from supervisor.text import truncate_line

DEFAULT_REWORK_BUDGET = 3


class StageResult(NamedTuple):
    """The last attempt of a stage. `snapshot` is the worktree's after it, and empty in place."""

    record: AttemptRecord
    gate_failure: GateFailure | None
    snapshot: str


def read_rework_budget(project: Project) -> int:
    """Return N of `Max cycles: N` under `## Rework Budget` in the project's code-review.md."""
    document = read_document(project.settings_dir / "code-review.md")
    for line in (document.get_section("Rework Budget") if document else None) or ():
        match = re.search(r"max cycles[*_`]*\s*:[*_`\s]*(\d+)", line.text, re.I)
        if match and line.fence is None:
            return int(match[1])
    return DEFAULT_REWORK_BUDGET


async def start_stage(
    context: ChangeContext, stage: Stage, status: Status, snapshot: str = ""
) -> ActiveStage:
    """Record the change's state before a worker of `stage` runs. `snapshot` is the worktree's."""
    tree, base = context.tree, context.state.base_revision
    if isinstance(tree, Worktree):
        revision, base = snapshot, tree.branch.base
    elif tree.by_content:
        revision = await to_thread.run_sync(tree.get_revision)
    else:
        revision = "" if base else tree.get_revision()
    active_stage = ActiveStage(
        stage=stage.value,
        iteration=status.get_iteration_count(stage),
        progress={each.value: state.value for each, state in status.progress.items()},
        revision=revision,
    )
    if not has_unprocessed_attempt(context, stage, active_stage.iteration):
        save_inputs(context.change, in_worktree=isinstance(tree, Worktree))
    # A base revision means that implementation has begun.
    base = context.state.base_revision if stage is Stage.INTAKE else base or revision
    context.commit_transition(StageStarted(active_stage, base))
    return active_stage


async def run_stage(
    context: ChangeContext, active_stage: ActiveStage, custom_prompt: str = ""
) -> StageResult:
    """Dispatch `active_stage` until its worker succeeds and the gates agree.

    `custom_prompt` replaces the kit's. A review that rejects the work has ended too: its failure
    is returned, for apply to answer.
    """
    while True:
        active_stage = context.state.active_stage or active_stage
        result, record, enforced = await _run_worker(context, active_stage, custom_prompt)
        snapshot = enforced.snapshot
        if active_stage.stage == Stage.APPLY:
            if failure := await gates.check_apply(context, active_stage, result, snapshot):
                request_rework(context, failure, record)
                continue
            snapshot = snapshot and context.state.verified_snapshot
            await store_lessons(context, Stage.APPLY)
        elif active_stage.stage == Stage.REVIEW:
            if failure := gates.check_review(context, result):
                record_review(context, active_stage, result, failure.reason)
                return StageResult(record, failure, snapshot)
            reviewed = active_stage.revision if enforced.has_user_edits else snapshot
            transition = decide_passed_review(context.state, get_attempt_token(record), reviewed)
            if isinstance(transition, SnapshotReviewed):
                record_review(context, active_stage, result, "")
            context.commit_decision(transition)
            if not isinstance(transition, SnapshotReviewed):
                continue
            await store_lessons(context, Stage.REVIEW)
        elif active_stage.stage == Stage.HYDRATE and not snapshot:
            return StageResult(record, await check_secrets(context, ""), "")
        elif active_stage.stage == Stage.SHIP and not (
            context.run.is_unattended or result.pr or read_status(context.change).prs
        ):
            message = (
                "the worker reported success, but named no pull request; check that there is one"
            )
            context.emit_event("warning", message, stage=active_stage.stage)
        return StageResult(record, None, snapshot)


def request_rework(
    context: ChangeContext, failure: GateFailure, record: AttemptRecord | None = None
) -> None:
    """Request another apply for `failure` of the attempt `record`, or raise StoppedError."""
    state, budget = context.state, read_rework_budget(context.run.project)
    stage = state.active_stage.stage if state.active_stage else Stage.REVIEW.value
    token = get_attempt_token(record) if record else state.processed_attempt_token
    record_failure(context, failure, Stage(stage) if record else Stage.APPLY, token)
    context.commit_decision(
        decide_rework(state, read_status(context.change), failure, budget, token)
    )
    cycle = context.state.rework_count
    message = f"back to apply ({cycle}/{budget}): {failure.reason}"
    context.emit_event("rework", message, stage=stage, cycle=cycle, reason=failure.reason)


async def _run_worker(
    context: ChangeContext, active_stage: ActiveStage, custom_prompt: str
) -> tuple[WorkerResult, AttemptRecord, EnforcedSnapshot]:
    """Get a successful result, and undo whatever its worker was not allowed to do."""
    build_prompt = await _create_prompt_builder(context, active_stage, custom_prompt)
    run_workers = run_reviewers if active_stage.stage == Stage.REVIEW else run_attempts
    try:
        result, record = await run_workers(context, active_stage, build_prompt)
    except StoppedError:
        await restore_control_files(context, active_stage)
        # A retry starts from the files as they are, in which such edits would go unnoticed.
        if context.state.stop and isinstance(
            stop := await _enforce_stage_allowlist(context, active_stage), Stop
        ):
            context.commit_decision(ChangeStopped(stop))
        raise
    await restore_control_files(context, active_stage)
    if result.status == "success":
        await _apply_result(context, active_stage.stage, result, record)
    enforced = await _enforce_stage_allowlist(context, active_stage)
    if isinstance(enforced, Stop):
        raise record_stop(context, record, enforced)
    if result.status != "success":
        raise record_stop(context, record, _create_worker_stop(context, active_stage.stage, result))
    return result, record, enforced


async def abandon_stage(context: ChangeContext, active_stage: ActiveStage) -> None:
    """Undo what the terminated worker of `active_stage` was not allowed to do."""
    await restore_control_files(context, active_stage)
    await _enforce_stage_allowlist(context, active_stage)


async def _enforce_stage_allowlist(
    context: ChangeContext, active_stage: ActiveStage
) -> EnforcedSnapshot | Stop:
    tree = context.tree
    if isinstance(tree, Worktree):
        return await to_thread.run_sync(enforce_allowlist, context, tree, active_stage)
    save_inputs(context.change, in_worktree=False)
    if not tree.by_content:
        return EnforcedSnapshot("")
    stop = await to_thread.run_sync(find_forbidden_edits, context, tree, active_stage)
    return stop or EnforcedSnapshot("")


async def _create_prompt_builder(
    context: ChangeContext, active_stage: ActiveStage, custom_prompt: str
) -> PromptBuilder:
    stage, config = Stage(active_stage.stage), context.run.config
    inputs = SectionContext(context.change, stage, active_stage.iteration, context.state, config)
    sections = await to_thread.run_sync(build_sections, inputs)
    if diagnosis := await consult_advisor(context, active_stage):
        sections.append(diagnosis)

    def build_prompt(profile: AgentProfile, is_continuation: bool) -> str:
        prompt_context = PromptContext(
            context.change,
            stage,
            read_status(context.change).change_type,
            get_diff_base(context.state.base_revision),
            sections,
            profile.provider.status_line,
            custom_prompt,
            context.state.resolution_start,
            is_published_by_fab=context.run.is_unattended,
        )
        if is_continuation and not custom_prompt:
            return build_continuation_prompt(prompt_context)
        return build_stage_prompt(prompt_context)

    return build_prompt


def _create_worker_stop(context: ChangeContext, stage: str, result: WorkerResult) -> Stop:
    path = str(context.get_dispatch(stage).result_path)
    if result.status == "paused":
        reason = f"the worker asks: {truncate_line(result.question)}"
        return Stop(
            code=StopCode.QUESTION, reason=reason, stage=stage, evidence=result.question, path=path
        )
    explanation = result.reason or result.summary or "no reason given"
    task = f" at {result.failed_task}" if result.failed_task else ""
    reason = truncate_line(f"the worker reported failure{task}: {explanation}", 300)
    return Stop(code=StopCode.WORKER, reason=reason, stage=stage, evidence=explanation, path=path)


async def _apply_result(
    context: ChangeContext, stage: str, result: WorkerResult, record: AttemptRecord
) -> None:
    """Run the `fab` steps that the worker of `stage` may have been unable to run."""
    change, summary = context.change, ""
    if stage in (Stage.APPLY, Stage.HYDRATE):
        # The summary becomes the body of the commit message.
        redacted = await to_thread.run_sync(redact_summaries, context, result.summary)
        summary = truncate_line(redacted, 500)
    if stage == Stage.APPLY and isinstance(context.tree, Worktree):
        context.commit_transition(SummaryRecorded(summary))
    if stage == Stage.HYDRATE:
        if summary and not read_status(change).summary:
            await to_thread.run_sync(setters.set_summary, change, truncate_line(summary))
        if record.host:
            await to_thread.run_sync(regenerate_memory_files, change.project)
    if stage == Stage.SHIP and result.pr.startswith("http"):
        await to_thread.run_sync(setters.add_pr, change, result.pr.split()[0])
