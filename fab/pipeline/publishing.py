"""The steps of ship and review-pr that need credentials, which a run takes for its workers."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread

from fab.change import setters
from fab.change.base_branch import resolve_base_branch
from fab.change.closing_reference import format_closing_reference
from fab.change.status import read_status
from fab.execution.checkpoints import list_unreviewed_paths
from fab.execution.context import ChangeContext
from fab.github_client import GitHubClient, GitHubError
from fab.integrity.text_secrets import TextScanner
from fab.merge.origin import Origin, get_tracking_ref
from fab.pipeline.pull_request_feedback import fetch_feedback, post_replies
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.results import WorkerResult, read_result
from fab.ship.meta import render_meta_section
from fab.ship.pull_requests import PullRequestClient
from fab.stage import Stage
from fab.worktrees.commit_message import format_commit_message, format_subject
from fab.worktrees.commits import commit_final
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError
from supervisor.git import GitError
from supervisor.storage import files
from supervisor.text import truncate_line

_REVIEW_TIMEOUT_S, _REVIEW_POLL_INTERVAL_S = 600, 30
_MAX_TITLE_LENGTH = 250


async def prepare_feedback(context: ChangeContext) -> None:
    """Write the file that the review-pr worker reads, after waiting for a requested review."""
    dispatch, text = context.get_dispatch(Stage.REVIEW_PR), "{}\n"
    if urls := read_status(context.change).prs:
        try:
            text = await _wait_for_feedback(context, urls[-1])
        except GitHubError as error:
            _report_failure(context, Stage.REVIEW_PR, error)
    dispatch.prepare_tree_directory()
    dispatch.tree_dir.mkdir(0o700, parents=True, exist_ok=True)
    files.write_atomic(dispatch.tree_dir / "review-pr-feedback.json", text, sync=False)


async def publish_result(context: ChangeContext, stage: Stage) -> None:
    """Publish the text of the ship or review-pr worker. Can be repeated after a kill or a stop."""
    publish: Callable[[ChangeContext, WorkerResult], None] = (
        _open_pull_request if stage is Stage.SHIP else _answer_reviews
    )
    result = read_result(context.get_dispatch(stage).result_path, stage)
    try:
        await to_thread.run_sync(publish, context, result)
    except (GitError, GitHubError) as error:
        _report_failure(context, stage, error)


def _report_failure(context: ChangeContext, stage: Stage, error: FabError) -> None:
    """Stop the change, unless its merge strategy publishes it too, which has retries."""
    reason = truncate_line(f"{stage} could not reach the pull request: {error}", 400)
    if not context.run.upstream.startswith(get_tracking_ref("")):
        stop = Stop(code=StopCode.LANDING, reason=reason, stage=stage, evidence=str(error))
        raise StoppedError(stop) from None
    context.emit_event("warning", reason, stage=stage)


def _open_pull_request(context: ChangeContext, result: WorkerResult) -> None:
    if result.pr.startswith("http"):
        return
    change, project, status = context.change, context.run.project, read_status(context.change)
    if Origin(project).git.try_run("remote", "get-url", "origin") is None:
        message = "the repository has no remote named origin, so no pull request was opened"
        context.emit_event("warning", message, stage=Stage.SHIP)
        return
    preferred = status.fields.get("base_branch") or context.run.config.get("run.base_branch")
    base = resolve_base_branch(project.root, str(preferred or ""))
    if not (branch := _push_branch(context, Origin(project, base))):
        return
    client = PullRequestClient(GitHubClient(project.root))
    pull = client.find_by_branch(branch)
    if pull and not pull.is_open and pull.url not in status.prs:
        pull = None
    if pull:
        setters.add_pr(change, pull.url)
        return
    issues = [str(issue) for issue in status.fields.get("issues") or ()]
    meta = render_meta_section(change, context.run.config, status.change_type or "feat", issues)
    redact = TextScanner(project, context.run.config).redact_secrets
    title = truncate_line(redact(result.title or format_subject(change)), _MAX_TITLE_LENGTH)
    sections = (meta, result.body or result.summary, format_closing_reference(status))
    body = redact("\n\n".join(filter(None, sections))) + "\n"
    setters.add_pr(change, client.create_draft(branch, base, title, body))


def _push_branch(context: ChangeContext, origin: Origin) -> str:
    """Return the pushed branch, or an empty string if others' commits must be reviewed first."""
    if isinstance(tree := context.tree, Worktree):
        state, remote = context.state, origin.fetch_branch(tree.name)
        if remote and not tree.branch.has_included(remote):
            text = f"origin's {tree.name} has commits that are not reviewed, so it is not pushed"
            context.emit_event("warning", text, stage=Stage.SHIP)
            return ""
        assert state.active_stage
        message = format_commit_message(context.change, state.summary, state.coauthors)
        # The snapshot that ship started from is the one that passed review.
        origin.push_branch(
            tree.name, commit_final(tree, state.active_stage.revision, message), remote
        )
        return tree.name
    branch = origin.git("branch", "--show-current")
    if context.change.name not in branch:
        raise GitError(f'the branch "{branch}" is not named after {context.change.name}; switch it')
    origin.push_branch(branch, "HEAD", None)
    return branch


def _answer_reviews(context: ChangeContext, result: WorkerResult) -> None:
    tree, project, urls = context.tree, context.run.project, read_status(context.change).prs
    if not urls:
        return
    if not isinstance(tree, Worktree):
        _push_branch(context, Origin(project))
    elif list_unreviewed_paths(context, tree, tree.capture()):
        # The fixes go through review and ship first. This stage then runs again, and replies.
        return
    if result.replies or result.body:
        redact = TextScanner(project, context.run.config).redact_secrets
        replies = {reply.id: redact(reply.text) for reply in result.replies}
        post_replies(GitHubClient(project.root), urls[-1], replies, redact(result.body))


async def _wait_for_feedback(context: ChangeContext, url: str) -> str:
    github = GitHubClient(context.run.project.root)
    fetch = partial(to_thread.run_sync, fetch_feedback, github, url)
    feedback, deadline_s = await fetch(), time.monotonic() + _REVIEW_TIMEOUT_S
    if feedback.is_awaiting_review and await to_thread.run_sync(_request_review, context, url):
        context.report_waiting(f"waiting for Copilot's review of {url}", Stage.REVIEW_PR)
        while feedback.is_awaiting_review and time.monotonic() < deadline_s:
            await anyio.sleep(_REVIEW_POLL_INTERVAL_S)
            feedback = await fetch()
        if feedback.is_awaiting_review:
            context.emit_event("warning", f"no review of {url} arrived within 10 minutes")
    return feedback.to_json()


def _request_review(context: ChangeContext, url: str) -> bool:
    """Ask Copilot for a review, unless code-review.md forbids it. Return True if it is pending."""
    project = context.run.project
    with suppress(FileNotFoundError):
        rules = files.read_text(project.settings_dir / "code-review.md")
        if re.search(
            r"(?im)^[-*\s]*`?copilot`?\s*:\s*`?false", re.sub(r"(?s)<!--.*?-->", "", rules)
        ):
            return False
    github = GitHubClient(project.root)
    with suppress(GitHubError):
        github("pr", "edit", url, "--add-reviewer", "@copilot")
        path = f"repos/{{owner}}/{{repo}}/pulls/{url.rpartition('/')[2]}/requested_reviewers"
        return "copilot" in github("api", path).lower()
    return False
