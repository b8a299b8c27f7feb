"""Several reviewers of one snapshot, whose results are merged into the first one's.

The first reviewer has the dispatch `review`, so the run state tracks only its attempts. The others
have `review-2` and so on, and an attempt of theirs counts only with the current idempotency key.
"""

from collections.abc import Sequence
from dataclasses import replace

import anyio

from fab.agents.roles import AgentProfile
from fab.execution.attempt_evaluation import get_attempt_token
from fab.execution.attempt_runner import PromptBuilder, reap_pane, run_attempts
from fab.execution.context import ChangeContext, WorkerSpec
from fab.execution.reviewer_selection import read_author_vendors, select_reviewers
from fab.run_state.model import ActiveStage, StoppedError
from fab.run_state.results import Findings, WorkerResult
from fab.run_state.transitions import ChangeStopped
from fab.stage import Stage
from supervisor.errors import FabError
from supervisor.record import AttemptRecord
from supervisor.storage import files

_ADDITIONAL_REVIEWER_NOTE = (
    "# You are one of several reviewers\n\nThe others work in this tree at the same time. This "
    "note overrides the instructions below: edit no file, not even `plan.md`, which the first "
    "reviewer ticks. Report each acceptance item that is not met as a `must_fix`. Do not read the "
    "others' results. If a test fails on a port, lock or file in use, run it again.\n\n"
)


async def run_reviewers(
    context: ChangeContext, active_stage: ActiveStage, build_prompt: PromptBuilder
) -> tuple[WorkerResult, AttemptRecord]:
    """Return the merged result and the first reviewer's attempt, once every reviewer has ended."""
    config, dispatch = context.run.config, context.get_dispatch(Stage.REVIEW)
    if not (config.get("run.reviewers") or config.get("run.require_other_vendor")):
        return await run_attempts(context, active_stage, build_prompt)
    authors = read_author_vendors(config, context.get_dispatch(Stage.APPLY))
    first, *others = select_reviewers(config, authors)
    token, plan_path = context.state.processed_attempt_token, context.change.plan_path
    key = f"{active_stage.iteration} {active_stage.revision} {token}"
    specs = [WorkerSpec(dispatch.stage, first)] + [
        WorkerSpec(f"{dispatch.stage}-{number}", profiles, key, plan_path)
        for number, profiles in enumerate(others, 2)
    ]
    outcomes: dict[str, tuple[WorkerResult, AttemptRecord]] = {}
    errors: list[Exception] = []
    ticked_plan = b""

    async def run_reviewer(spec: WorkerSpec) -> None:
        nonlocal ticked_plan
        own_context, is_first = replace(context, worker=spec), spec is specs[0]

        def build_own_prompt(profile: AgentProfile, is_continuation: bool) -> str:
            prompt = build_prompt(profile, is_continuation)
            if is_first:
                return prompt
            own_path = own_context.get_dispatch(Stage.REVIEW).tree_result_path
            first_path = dispatch.tree_result_path.relative_to(dispatch.root)
            own_prompt = prompt.replace(str(first_path), str(first_path.with_name(own_path.name)))
            return _ADDITIONAL_REVIEWER_NOTE + own_prompt

        try:
            outcomes[spec.name] = await run_attempts(own_context, active_stage, build_own_prompt)
        except (FabError, OSError) as error:
            errors.append(error)
        if not is_first:
            await reap_pane(own_context, Stage.REVIEW)
        elif plan_path.is_file():
            ticked_plan = plan_path.read_bytes()

    async with anyio.create_task_group() as tasks:
        for spec in specs:
            tasks.start_soon(run_reviewer, spec)
    if ticked_plan and plan_path.is_file() and plan_path.read_bytes() != ticked_plan:
        files.write_atomic(plan_path, ticked_plan)
    if stops := [stop for spec in specs for stop in spec.stops]:
        record = dispatch.load_record()
        context.commit_transition(
            ChangeStopped(stops[0], get_attempt_token(record) if record else "")
        )
        raise StoppedError(stops[0])
    if errors:
        raise errors[0]
    merged = merge_results([outcomes[spec.name][0] for spec in specs])
    first_result, record = outcomes[dispatch.stage]
    if merged.status == "success" and merged != first_result:
        files.write_atomic(dispatch.result_path, merged.to_yaml(), files.PRIVATE_MODE)
    return merged, record


def merge_results(results: Sequence[WorkerResult]) -> WorkerResult:
    """Return the first result that is not a success, or else one with every distinct finding.

    A finding that several reviewers report keeps its highest severity.
    """
    if incomplete := next((each for each in results if each.status != "success"), None):
        return incomplete
    findings: dict[str, list[str]] = {severity: [] for severity in Findings.model_fields}
    seen: set[str] = set()
    for severity, texts in findings.items():
        for result in results:
            reported = getattr(result.findings, severity)
            if severity == "must_fix" and result.is_rejection and not reported:
                reported = [result.summary or "the reviewer gave no reason"]
            for text in reported:
                if (normalized := " ".join(text.casefold().split())) not in seen:
                    seen.add(normalized)
                    texts.append(text)
    verdict = "fail" if findings["must_fix"] else "pass"
    return results[0].model_copy(update={"verdict": verdict, "findings": Findings(**findings)})
