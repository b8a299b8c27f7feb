"""Merging a finished change through its pull request: waiting for CI and reviews, then merging.

Whether a change is merged is always asked of the forge, so a kill between a merge and its record
loses nothing.
"""

import math
import os
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio import to_thread

from fab.change.resolve import Change
from fab.execution.context import ChangeContext
from fab.github_client import GitHubError
from fab.merge.approval import require_approval
from fab.merge.conflicts import request_conflict_rework
from fab.merge.pull_request_completion import fast_forward_checkout, record_merge
from fab.merge.pull_request_polling import ChecksFailedError, PullRequestPoller, build_merge_error
from fab.merge.pull_request_publisher import Dependencies, PullRequestPublisher
from fab.merge.pull_request_retry import MAX_ATTEMPTS, sleep_with_backoff
from fab.merge.pull_request_rework import (
    list_new_change_requests,
    request_check_rework,
    request_review_rework,
)
from fab.merge.remote_repository import RemoteRepository
from fab.merge.strategy import MergeOutcome
from fab.ship.checks import fetch_checks
from fab.ship.merge_queue import QueueRemoval
from fab.ship.pull_requests import PullRequest
from fab.worktrees.commit_message import TRAILER
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import ConflictError
from supervisor.system.watcher import acquire_lock
from supervisor.text import truncate_line


class PullRequestMerge:
    """Publishes each change as a pull request and, if `merges`, merges it.

    With `is_stacked`, a pull request is opened against its dependency's branch. With
    `resolves_conflicts`, a change that conflicts goes back to apply and keeps the merge lock, so
    that it cannot conflict again. `wait_unpaused` is awaited before each step on the forge.
    The lock is released during other rework, and while GitHub's queue or requirements are awaited.
    """

    is_remote = True

    def __init__(
        self,
        repository: RemoteRepository,
        dependencies: Dependencies,
        *,
        merges: bool,
        is_stacked: bool,
        resolves_conflicts: bool,
        wait_unpaused: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint,
    ) -> None:
        self.has_failed_checks = False
        self._repository, self._pulls, self._retry = repository, repository.pulls, repository.retry
        self._publisher = PullRequestPublisher(
            repository, dependencies, merges=merges, is_stacked=is_stacked
        )
        self._merges, self._resolves_conflicts = merges, resolves_conflicts
        self._wait_unpaused = wait_unpaused
        self._locks: dict[str, int] = {}

    async def merge_change(self, context: ChangeContext, tree: Worktree) -> MergeOutcome:
        change = Change(tree.checkout, context.change.name)
        await self._wait_unpaused()
        publish = partial(self._publisher.publish_change, context, tree, change)
        if outcome := await self._run_call(context, publish):
            return outcome
        if not self._merges:
            return MergeOutcome.UNMERGED
        try:
            return await self._merge_when_ready(context, tree, change)
        except ChecksFailedError:
            self.has_failed_checks = True
            raise
        except ConflictError as conflict:
            if not (self._resolves_conflicts and tree.exists):
                raise build_merge_error(
                    f"it conflicts in {truncate_line(str(conflict), 120)}; on its branch, run "
                    f"`git merge {conflict.commit[:12]}` and commit"
                ) from None
            arguments = (
                context,
                tree,
                self._repository.get_origin(context).default_branch,
                conflict.commit,
                conflict.paths,
            )
            await to_thread.run_sync(request_conflict_rework, *arguments)
            return MergeOutcome.NEEDS_REWORK

    def release_merge_lock(self, change_id: str) -> None:
        if change_id in self._locks:
            os.close(self._locks.pop(change_id))

    async def _run_call[T](
        self, context: ChangeContext, call: Callable[[], T], max_attempts: int = MAX_ATTEMPTS
    ) -> T:
        on_wait = partial(context.report_waiting, stage="")
        return await self._retry.run_call(call, on_wait, max_attempts=max_attempts)

    async def _merge_when_ready(
        self, context: ChangeContext, tree: Worktree, change: Change
    ) -> MergeOutcome:
        """A head is merged once it has passed CI and is still mergeable, which takes two rounds."""
        run_call, github = partial(self._run_call, context), self._pulls.github
        on_wait = partial(context.report_waiting, stage="")
        poller = PullRequestPoller(self._pulls, change, self._retry, on_wait)
        await self._acquire_merge_lock(tree, change)
        pull, head, refusal_count = await poller.wait_until(), "", 0
        while pull.is_open:
            await self._acquire_merge_lock(tree, change)
            await self._wait_unpaused()
            if list_new_change_requests(context, pull):
                rework = partial(request_review_rework, context, tree, github, pull)
                return await self._start_rework(context, rework)
            passed = head
            prepare = partial(self._publisher.prepare_head, context, tree, change, pull)
            if not (head := await run_call(prepare)):
                return MergeOutcome.NEEDS_REWORK
            base = self._repository.get_origin(context).base
            await to_thread.run_sync(require_approval, context, tree, head, base)
            if not passed == head == pull.head:
                pull = await poller.wait_for_checks(pull.head * (pull.head != head))
                if pull.head == head and (failed := pull.checks.failed):
                    rework = partial(request_check_rework, context, tree, github, pull, failed)
                    return await self._start_rework(context, rework)
                continue
            await self._wait_unpaused()
            error = await self._try_merge(context, change, pull)
            removal, head = None, ""
            if error and not (pull.is_blocked or pull.change_requests):
                await sleep_with_backoff(refusal_count := refusal_count + 1)
                if refusal_count >= MAX_ATTEMPTS:
                    raise error
                pull = await poller.wait_until()
                continue
            pull_before = pull
            if (pull := await poller.wait_until()).is_open:
                # Other changes may merge while this one waits for GitHub or for a reviewer.
                self.release_merge_lock(change.id)
                if error:
                    pull = await poller.wait_while_blocked(pull_before)
                else:
                    pull, dropped = await poller.wait_for_merge(pull_before)
                    removal = dropped and dropped.last_removal
            if removal and pull.is_open:
                is_conflict = "conflict" in (removal.reason or "").lower()
                if not is_conflict or (refusal_count := refusal_count + 1) >= MAX_ATTEMPTS:
                    rework = partial(self._request_queue_rework, context, tree, pull, removal)
                    return await self._start_rework(context, rework)
        await self._acquire_merge_lock(tree, change)
        origin = self._repository.get_origin(context)
        target = await run_call(partial(record_merge, context, origin, pull))
        await run_call(partial(fast_forward_checkout, context, origin, tree, pull, target))
        return MergeOutcome.MERGED

    async def _acquire_merge_lock(self, tree: Worktree, change: Change) -> None:
        if change.id not in self._locks:
            path = tree.checkout.run_dir / "landing.lock"
            self._locks[change.id] = await acquire_lock(path, math.inf)

    async def _try_merge(
        self, context: ChangeContext, change: Change, pull: PullRequest
    ) -> GitHubError | None:
        """Request the merge of `pull`, and return the error if it is refused."""
        try:
            await self._run_call(context, partial(self._request_merge, change, pull), 1)
        except GitHubError as error:
            return error
        return None

    async def _start_rework(
        self, context: ChangeContext, request: Callable[[], None]
    ) -> MergeOutcome:
        context.report_waiting("", "")
        await self._run_call(context, request)
        self.release_merge_lock(context.change.id)
        return MergeOutcome.NEEDS_REWORK

    def _request_queue_rework(
        self, context: ChangeContext, tree: Worktree, pull: PullRequest, removal: QueueRemoval
    ) -> None:
        """Request rework if the merge queue dropped `pull` for a failed check; otherwise stop."""
        github, reason = self._pulls.github, (removal.reason or "no reason given").lower()
        is_tested = removal.commit and "manual" not in reason
        if not (is_tested and (failed := fetch_checks(github, removal.commit).failed)):
            raise build_merge_error(
                f"GitHub's merge queue dropped {pull.url} ({reason}); run again to add it back"
            )
        origin = self._repository.get_origin(context)
        target = origin.fetch_branch(origin.default_branch) or ""
        request_check_rework(context, tree, github, pull, failed, target)

    def _request_merge(self, change: Change, pull: PullRequest) -> None:
        """The id in a squashed commit's subject is what ties it to the memory log."""
        tag = "" if f"({change.id})" in pull.title else f" ({change.id})"
        git = self._repository.origin.git
        body = git.try_run("log", "-1", "--format=%b", pull.head, "--") or ""
        body = body.strip() if f"{TRAILER}:" in body else f"{TRAILER}: {change.id}"
        self._pulls.merge_pull_request(
            pull, self._repository.method, f"{pull.title}{tag} (#{pull.number})", body
        )
