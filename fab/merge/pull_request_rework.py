"""Sending a change back to apply for a failed check or a request for changes. Functions block."""

from collections.abc import Collection

from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.execution.stage_runner import read_rework_budget
from fab.github_client import GitHubClient
from fab.merge.pull_request_polling import ChecksFailedError, build_merge_error
from fab.run_state.decisions import GateFailure, create_rework
from fab.run_state.model import Stop, StopCode
from fab.run_state.transitions import ChangeRequestsTaken, ReworkRequested
from fab.ship.checks import CheckResult
from fab.ship.feedback import describe_failed_checks, describe_reviews
from fab.ship.pull_requests import PullRequest, Review
from fab.stage import Stage
from fab.worktrees.managed import Worktree
from supervisor.text import truncate_line

# The other results, such as CANCELLED and ACTION_REQUIRED, say nothing about the code.
_CODE_FAILURES = ("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE")


def list_new_change_requests(context: ChangeContext, pull: PullRequest) -> list[Review]:
    """Return the requests for changes on `pull` that no worker has been given."""
    taken = context.state.taken_change_requests
    return [review for review in pull.change_requests if review.key not in taken]


def request_review_rework(
    context: ChangeContext, tree: Worktree, github: GitHubClient, pull: PullRequest
) -> None:
    """Request an apply for the new requests for changes, or raise StoppedError."""
    reviews = list_new_change_requests(context, pull)
    reason = f"{', '.join(review.login for review in reviews)} requested changes on {pull.url}"
    if not _has_rework_left(context, tree):
        raise build_merge_error(reason + _format_rework_count(context))
    detail = "A reviewer of this change's pull request asked for changes. Make them.\n\n"
    _request_rework(context, reason, detail + describe_reviews(github, pull, reviews))
    context.commit_transition(ChangeRequestsTaken(tuple(review.key for review in reviews)))


def request_check_rework(
    context: ChangeContext,
    tree: Worktree,
    github: GitHubClient,
    pull: PullRequest,
    checks: Collection[CheckResult],
    merged_with: str = "",
) -> None:
    """Request an apply for the failed `checks`, or raise ChecksFailedError.

    `merged_with` is the target's commit if they failed in the merge queue. The change is then
    rebased onto it first, so that the worker can reproduce the failure.
    """
    names = ", ".join(f"{check.name}: {check.result.lower()}" for check in sorted(checks))
    location = f"in the merge queue for {pull.url}" if merged_with else f"on {pull.url}"
    reason = f"CI failed {location}: {truncate_line(names, 200)}"
    evidence = describe_failed_checks(github, checks)
    is_code_failure = any(check.result in _CODE_FAILURES for check in checks)
    if not (is_code_failure and _has_rework_left(context, tree)):
        reason += _format_rework_count(context)
        raise ChecksFailedError(Stop(code=StopCode.LANDING, reason=reason, evidence=evidence))
    detail = f"These checks failed {location}. Fix the cause; do not weaken a check.\n\n"
    _request_rework(context, reason, detail + evidence, merged_with)


def _has_rework_left(context: ChangeContext, tree: Worktree) -> bool:
    return tree.exists and context.state.rework_count < read_rework_budget(context.run.project)


def _format_rework_count(context: ChangeContext) -> str:
    count = context.state.rework_count
    return f", after {count} rework{'s' * (count > 1)}" if count else ""


def _request_rework(context: ChangeContext, reason: str, detail: str, target: str = "") -> None:
    state, budget = context.state, read_rework_budget(context.run.project)
    failure = GateFailure(reason, detail, str(context.tree.project.root))
    status = read_status(context.change)
    rework = create_rework(state, status, failure, status.get_iteration_count(Stage.APPLY) + 1)
    rework = rework.replace_fields(review_iteration=0, merge_commit=target)
    context.commit_transition(ReworkRequested(rework, state.processed_attempt_token))
    cycle = context.state.rework_count
    context.emit_event("rework", f"back to apply ({cycle}/{budget}): {reason}", reason=reason)
