"""Stopping a change before it lands until the user has approved its work."""

from collections.abc import Sequence

from fab.change import globs
from fab.config.docs_roots import build_generated_filter
from fab.execution.context import ChangeContext
from fab.run_state.approvals import Approval, read_approval
from fab.run_state.model import CommitRange, Stop, StopCode, StoppedError
from fab.run_state.transitions import ApprovalRequested
from fab.worktrees import objects
from fab.worktrees.change_sync import is_state_file
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import merge_work
from supervisor.git import GitError
from supervisor.text import truncate_line

_MAX_LISTED_PATHS = 100


def require_approval(context: ChangeContext, tree: Worktree, commit: str, target: str = "") -> None:
    """Raise StoppedError if landing `commit` needs an approval that it lacks. Blocks.

    `target` is the branch that a commit without a worktree is compared with.
    """
    config, git, prefix = context.run.config, tree.repository, tree.checkout.prefix
    patterns = config.get("run.protected_paths")
    if not (patterns or config.get("run.require_approval")):
        return
    base = tree.branch.base if tree.exists else git("merge-base", commit, target)
    changed = objects.list_changed_paths(git, base, commit) if patterns else []
    work_paths = (path for path in changed if not path.startswith(tree.change_directory))
    protected = find_protected_paths(patterns or (), [p.removeprefix(prefix) for p in work_paths])
    if not (protected or config.get("run.require_approval")):
        return
    request, approval = CommitRange(base, commit), read_approval(tree.checkout, context.state)
    if approval and _is_same_work(tree, approval, request):
        return
    listed = [path.encode(errors="replace").decode() for path in protected[:_MAX_LISTED_PATHS]]
    cause = (
        f"it changes {truncate_line(', '.join(listed), 160)} (run.protected_paths)"
        if protected
        else "run.require_approval is set"
    )
    reason = f"it needs your approval{' again, after an edit' if approval else ''}: {cause}"
    context.commit_transition(ApprovalRequested(request))
    raise StoppedError(Stop(code=StopCode.APPROVAL, reason=reason, evidence="\n".join(listed)))


def find_protected_paths(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Return the `paths` that match `patterns`, which are .gitignore lines with optional braces."""
    if not paths:
        return []
    from pathspec import GitIgnoreSpec

    try:
        lines = [line for pattern in patterns for line in globs.expand_braces(pattern.strip())]
        spec = GitIgnoreSpec.from_lines(line[1:] if line[:2] == "./" else line for line in lines)
    except ValueError as error:
        reason = f"run.protected_paths has an invalid pattern ({error}); correct it"
        raise StoppedError(Stop(code=StopCode.ERROR, reason=reason)) from None
    return [path for path in paths if spec.match_file(path)]


def _is_same_work(tree: Worktree, approval: Approval, request: CommitRange) -> bool:
    """Return whether `request` is the approved work, rebased without a conflict or an edit."""
    git, prefix = tree.repository, tree.checkout.prefix
    if approval.commit == request.commit:
        return True
    try:
        is_rebased = git.resolve_commit(approval.base) != request.base
        sides = (approval.base, approval.commit, request.base)
        merged = merge_work(git, tree.checkout, *sides, tree.change_directory)
    except GitError:
        # git has pruned the approved commit.
        return False
    is_generated = build_generated_filter(tree.checkout)
    return not merged.conflicts and all(
        (path.startswith(tree.change_directory) and is_state_file(path))
        or (is_rebased and is_generated(path.removeprefix(prefix)))
        for path in objects.list_changed_paths(git, merged.tree, request.commit)
    )
