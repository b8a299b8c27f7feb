"""Finding stages that are done without evidence."""

from collections.abc import Iterator

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import AuditedChange, Inventory
from fab.change.history import read_history_events
from fab.change.plan import read_plan
from fab.change.stages import StageState
from fab.change.status import SPIKE_TYPE
from fab.stage import STAGES, Stage

_RUN_DRIVER = "fab-run"


def find_missing_evidence(inventory: Inventory) -> Iterator[Finding]:
    """Yield the first stage of each change that is done without evidence."""
    for audited in inventory.changes:
        change_id = audited.change.id
        with inventory.report_read_errors(change_id):
            stage, problem = audited.get_derived_value(_find_unproven_stage)
            if problem:
                remedy = f"`fab status reset {change_id} {stage}`, then `fab run {change_id}`"
                message = f"{stage} is done, but {problem}"
                yield Finding(FindingKind.MISSING_EVIDENCE, change_id, message, remedy)


def _find_unproven_stage(audited: AuditedChange) -> tuple[str, str]:
    """Return the first stage that is done without evidence and what it lacks, or empty strings."""
    checks = {
        Stage.INTAKE: _check_intake,
        Stage.APPLY: _check_apply,
        Stage.REVIEW: _check_review,
        Stage.HYDRATE: _check_hydrate,
    }
    for stage, check_stage in checks.items():
        if audited.status.progress[stage] is StageState.DONE and (problem := check_stage(audited)):
            return stage, problem
    return "", ""


def _check_intake(audited: AuditedChange) -> str:
    return "" if audited.change.intake_path.exists() else "there is no intake.md"


def _check_apply(audited: AuditedChange) -> str:
    if audited.run_state.verified_snapshot or _was_finished_by_run(audited, Stage.APPLY):
        return ""
    if audited.status.change_type == SPIKE_TYPE:
        return ""  # It has no code to verify.
    plan = read_plan(audited.change)
    if plan is None or not plan.tasks:
        return "no run has verified it, and there is no plan with tasks"
    unchecked_count = sum(not task.is_checked for task in plan.tasks)
    return f"its plan has unchecked tasks ({unchecked_count})" if unchecked_count else ""


def _check_review(audited: AuditedChange) -> str:
    change, status, run_state = audited.change, audited.status, audited.run_state
    review = run_state.last_review
    if review and review.iteration == status.get_iteration_count(Stage.REVIEW):
        return "" if review.is_passed else "its last review failed"
    if _was_finished_by_run(audited, Stage.REVIEW):
        return ""
    if all(event.get("result") != "passed" for event in read_history_events(change, "review")):
        return "its history has no passed review"
    # `fab status finish` writes that event itself, so a reviewer must have left something too.
    if any(
        (event.get("stage"), event.get("state")) == (Stage.REVIEW, "done")
        for event in read_history_events(change, "dispatch")
    ):
        return ""
    plan = read_plan(change)
    if plan and plan.acceptance and all(item.is_checked for item in plan.acceptance):
        return ""
    return "no review worker has finished, and its plan's acceptance items are not all checked"


def _check_hydrate(audited: AuditedChange) -> str:
    if audited.status.get_stage_metrics(Stage.HYDRATE).get("completed_at"):
        return ""
    return "" if audited.run_state.final_commit else "no stage event has finished it"


def _was_finished_by_run(audited: AuditedChange, stage: Stage) -> bool:
    """A run finishes `stage` only after its gates, and is then the next stage's driver."""
    return audited.status.get_stage_metrics(STAGES[stage.position + 1]).get("driver") == _RUN_DRIVER
