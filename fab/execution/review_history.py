"""Recording each review, and giving the next reviewer its findings and the diff since then."""

from contextlib import suppress

from fab.execution.context import ChangeContext
from fab.execution.section_context import SectionContext, format_code_block, format_list
from fab.run_state.model import ActiveStage, Review
from fab.run_state.results import WorkerResult
from fab.run_state.transitions import ReviewRecorded
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.in_place import InPlace, is_content_revision
from supervisor.git import GitError

_MAX_DIFF_CHARS = 60_000
_SCOPE_RULE = (
    "This section overrides the scope given above.\n\n"
    "1. Check each earlier finding. Report it again, with the same severity, if it is still open. "
    "Omit it if it is fixed.\n"
    "2. Review what has changed since that review, and its effect on the rest.\n"
    "3. Raise a new `must_fix` only about what has changed, or about data loss, security or a "
    "crash. Any other new finding is at most `should_fix`.\n\n"
    "You must still run the verification commands and check the acceptance items."
)


def record_review(
    context: ChangeContext, active_stage: ActiveStage, result: WorkerResult, failure_reason: str
) -> None:
    """Store `result` as the change's last review. `failure_reason` is empty if it passed."""
    findings = result.findings
    review = Review(
        iteration=active_stage.iteration,
        is_passed=not failure_reason,
        summary=result.summary,
        must_fix=tuple(findings.must_fix or filter(None, [failure_reason])),
        should_fix=tuple(findings.should_fix),
        nice_to_have=tuple(findings.nice_to_have),
        snapshot=_get_tree_id(active_stage.revision),
        base=_get_tree_id(context.state.base_revision),
    )
    context.commit_transition(ReviewRecorded(review))


def build_earlier_review_section(context: SectionContext) -> str:
    """List the last review's findings, with the diff since then if it is available."""
    if context.stage is not Stage.REVIEW or not (review := context.state.last_review):
        return ""
    parts = ["## The earlier review", "An earlier version of this change was reviewed."]
    for severity, findings in (("must_fix", review.must_fix), ("should_fix", review.should_fix)):
        parts.append(f"Its `{severity}` findings:\n\n{format_list(findings or ['(none)'])}")
    if (diff := _read_diff_since(context, review)) is None:
        parts.append("Report each of these again if it is still open, and review the whole change.")
    else:
        changes = format_code_block(diff, "diff") if diff else "No file has changed."
        parts += [_SCOPE_RULE, "### The diff since that review", changes]
    return "\n\n".join(parts)


def _get_tree_id(revision: str) -> str:
    return revision.partition(" ")[0] if is_content_revision(revision) else ""


def _read_diff_since(context: SectionContext, review: Review) -> str | None:
    """Return the diff from the snapshot of `review` to the present one, or None if unknown."""
    if not review.snapshot:
        return None
    project, state = context.change.project, context.state
    # git may have pruned the snapshot of an old review.
    with suppress(GitError):
        active_stage, git = state.active_stage, objects.open_repository(project)
        is_current = active_stage and active_stage.stage == Stage.REVIEW
        new = _get_tree_id(
            active_stage.revision
            if active_stage and is_current
            else InPlace(project).get_revision()
        )
        old, base = review.snapshot, _get_tree_id(state.base_revision)
        if not new:
            return None
        if review.is_passed and state.resolution_start:
            old = state.resolution_start
        elif review.base and base and base != review.base:
            # Without this, the diff would include every change that has landed since.
            old = objects.merge_trees(git, review.base, base, old).tree
        excluded = f":(exclude,literal){project.checkout.prefix}fab/changes/{context.change.name}"
        diff = git("diff-tree", "-r", "-M", "--stat=200", "--patch", old, new, "--", excluded)
        if len(diff) > _MAX_DIFF_CHARS:
            return f"{diff[:_MAX_DIFF_CHARS]}\n[truncated; run `git diff {old} {new}` for the rest]"
        return diff
    return None
