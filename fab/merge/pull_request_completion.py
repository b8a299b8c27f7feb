"""Recording the merge of a pull request, and updating the checkout. Functions block."""

from contextlib import suppress

from fab.execution.context import ChangeContext
from fab.merge.cleanup import remove_merged_worktree
from fab.merge.origin import Origin
from fab.merge.pull_request_polling import build_merge_error
from fab.run_state.model import StoppedError
from fab.run_state.transitions import ChangeMerged
from fab.ship.pull_requests import PullRequest
from fab.worktrees.fast_forward import OperationInProgressError, fast_forward_branch
from fab.worktrees.managed import Worktree


def record_merge(context: ChangeContext, origin: Origin, pull: PullRequest) -> str:
    """Check and record the merge of `pull`, and return the commit of origin's target branch."""
    require_merged(pull)
    branch = origin.default_branch
    target, commit = origin.fetch_branch(branch) or "", pull.merge_commit
    if not origin.git.is_ancestor(commit, target):
        raise build_merge_error(
            f"{pull.url} was merged into {pull.base}, and is not in origin's {branch}"
        )
    if context.state.merge_commit != commit:
        context.commit_transition(ChangeMerged(commit))
        message = f"{pull.url} is merged into {branch}"
        context.emit_event("change-landed", message, branch=branch, commit=commit, pr=pull.url)
    return target


def fast_forward_checkout(
    context: ChangeContext, origin: Origin, tree: Worktree, pull: PullRequest, target: str
) -> None:
    """Move the checkout to `target` if nothing prevents it, and then remove the worktree."""
    git, branch = origin.git, origin.default_branch
    local = git.resolve_commit(ref := f"refs/heads/{branch}")
    if local and local != target and git.is_ancestor(local, target):
        with suppress(StoppedError, OperationInProgressError):
            fast_forward_branch(tree.checkout, ref, local, target)
    # Without its worktree, a checkout that lacks the merge would show the change as not begun.
    if git.is_ancestor(pull.merge_commit, ref):
        head = tree.branch.head
        has_head = head and git.resolve_commit(pull.head) and not git.is_ancestor(head, pull.head)
        remove_merged_worktree(context, tree, pull.head if has_head else head, head)
    elif tree.exists:
        message = f"{tree.project.root} was kept: your {branch} lacks the merge; pull it"
        context.emit_event("warning", message)


def require_merged(pull: PullRequest) -> None:
    """Raise StoppedError if the closed pull request `pull` was not merged."""
    if not pull.merge_commit:
        raise build_merge_error(f"{pull.url} was closed without a merge; reopen it")
