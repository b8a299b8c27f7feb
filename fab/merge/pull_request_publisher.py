"""Opening a change's pull request, and keeping its head and base mergeable."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Protocol

from fab.change import setters
from fab.change.closing_reference import format_closing_reference
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.execution.checkpoints import capture_with_state, list_unreviewed_paths, save_final_commit
from fab.execution.context import ChangeContext
from fab.merge.origin import Origin, publish_branch
from fab.merge.pull_request_completion import require_merged
from fab.merge.remote_repository import RemoteRepository
from fab.merge.restack import needs_restack, restack_remote_branch, restack_worktree
from fab.merge.strategy import MergeOutcome
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.store import read_run_state
from fab.run_state.transitions import ChangeReopened
from fab.ship.meta import render_meta_section
from fab.ship.pull_requests import PullRequest
from fab.worktrees.commit_message import format_subject
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError


class Dependencies(Protocol):
    """Which changes a change is built on."""

    def get_dependencies(self, change: Change) -> list[Change]: ...

    def get_transitive_dependencies(self, change: Change) -> list[Change]: ...

    def sort_topologically(self, changes: Sequence[Change]) -> list[Change]: ...


class PullRequestPublisher:
    """Pushes branches and opens pull requests. Methods block.

    With `is_stacked`, a pull request is opened against its dependency's branch. With `merges`, an
    open pull request keeps its base until `prepare_head` retargets it.
    """

    def __init__(
        self,
        repository: RemoteRepository,
        dependencies: Dependencies,
        *,
        merges: bool,
        is_stacked: bool,
    ) -> None:
        self._repository, self._pulls = repository, repository.pulls
        self._dependencies = dependencies
        self._merges, self._is_stacked = merges, is_stacked
        self._get_merged_tip = cache(self._find_merged_tip)

    def publish_change(
        self, context: ChangeContext, tree: Worktree, change: Change
    ) -> MergeOutcome | None:
        """Do what the ship worker left undone. Return None if there is a pull request to merge."""
        origin, pull = self._repository.get_origin(context), self._pulls.find_by_branch(change.name)
        if pull and not pull.is_open:
            require_merged(pull)
            return None
        tip = tree.branch.get_tip()
        if not tip or origin.git.is_ancestor(tip, origin.base):
            return None if pull else MergeOutcome.UNMERGED
        remote, base = origin.fetch_branch(change.name), self._find_base(origin, change)
        copy = context.change if tree.exists else change
        if not tree.exists:
            if not remote or origin.git.is_ancestor(remote, tip):
                origin.push_branch(change.name, tip, remote)
        elif (pull is None or pull.url in read_status(copy).prs) and not publish_branch(
            context, tree, origin, remote
        ):
            return MergeOutcome.NEEDS_REWORK
        if pull is None:
            body = render_meta_section(
                copy, context.run.config, read_status(copy).change_type or "feat"
            )
            body = f"{body}\n\n{format_closing_reference(read_status(copy))}".rstrip()
            url, remote = (
                self._pulls.create_draft(change.name, base, format_subject(copy), body),
                tip,
            )
        else:
            url = pull.url
            if pull.base != base and not self._merges:
                self._pulls.set_base_branch(pull, base)
        if tree.exists and url not in read_status(copy).prs:
            context.commit_transition(ChangeReopened())
            setters.add_pr(copy, url)
            if list_unreviewed_paths(context, tree, snapshot := capture_with_state(tree)):
                return MergeOutcome.NEEDS_REWORK
            save_final_commit(context, tree, snapshot)
            if not publish_branch(context, tree, origin, remote):
                return MergeOutcome.NEEDS_REWORK
        context.emit_event("notice", f"{url} is open against {base}", pr=url)
        return None

    def _find_base(self, origin: Origin, change: Change) -> str:
        dependencies = self._dependencies
        if self._is_stacked:
            for dependency in reversed(
                dependencies.sort_topologically(dependencies.get_dependencies(change))
            ):
                if (pull := self._pulls.find_by_branch(dependency.name)) and pull.is_open:
                    return dependency.name
        return origin.default_branch

    def prepare_head(
        self, context: ChangeContext, tree: Worktree, change: Change, pull: PullRequest
    ) -> str:
        """Make `pull` mergeable, and return its head: empty if it has edits to review first."""
        origin = self._repository.get_origin(context)
        target = origin.fetch_branch(origin.default_branch) or ""
        tips = list(
            filter(
                None,
                map(
                    partial(self._get_merged_tip, origin),
                    self._dependencies.get_transitive_dependencies(change),
                ),
            )
        )
        if (head := origin.fetch_branch(change.name)) is None:
            raise FabError(f"origin has no branch {change.name}; push it")
        if tree.exists:
            if not (context.state.final_commit and publish_branch(context, tree, origin, head)):
                return ""
            head = context.state.final_commit
        if pull.base != origin.default_branch:
            self._pulls.set_base_branch(pull, origin.default_branch)
        if pull.is_draft:
            self._pulls.mark_ready(pull)
        # CI that runs only for the default branch has not seen a stacked one; a push starts it.
        is_unchecked = self._is_stacked and tips and not pull.checks.has_checks
        if not needs_restack(
            origin.git, head, target, is_required=bool(pull.is_behind or is_unchecked)
        ):
            return head
        if not tree.exists:
            return restack_remote_branch(origin, change.name, head, target, tips)
        if not restack_worktree(context, tree, target):
            return ""
        origin.push_branch(change.name, context.state.final_commit, head)
        return context.state.final_commit

    def _find_merged_tip(self, origin: Origin, dependency: Change) -> str | None:
        """Return a dependency's branch, which must have been merged before its dependent."""
        tip = origin.git.resolve_commit(f"refs/heads/{dependency.name}")
        landed = read_run_state(origin.project, dependency.id).merge_commit
        if tip and any(origin.git.is_ancestor(one, origin.base) for one in (tip, landed) if one):
            return tip
        pull = self._pulls.find_by_branch(dependency.name)
        if pull and pull.merge_commit:
            return tip or origin.git.resolve_commit(pull.head)
        if (tip or pull) and not dependency.archive_directory:
            raise StoppedError(
                Stop(
                    code=StopCode.DEPENDENCY,
                    reason=f"it waits for {dependency.id}, which is not merged",
                )
            )
        return None
