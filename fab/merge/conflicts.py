"""Sending a change back to apply because it does not merge, or fails verification once merged."""

import textwrap

from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.run_state.decisions import GateFailure, decide_merge_rework
from fab.worktrees.managed import Worktree
from supervisor.text import truncate_line

_MAX_INTENT_LENGTH = 20_000


def request_conflict_rework(
    context: ChangeContext, tree: Worktree, branch: str, tip: str, conflicts: list[str]
) -> None:
    """Request an apply that resolves `conflicts` with `tip`, the commit of `branch`. Blocks."""
    listed = "\n".join(f"- {path}" for path in conflicts)
    reason = f"it conflicts with {branch} in {truncate_line(', '.join(conflicts), 120)}"
    detail = (
        f"This change conflicts with what has since landed on {branch}. That branch has been "
        "merged into your tree. In the files below, the first side of each conflict marker is "
        f"this change's and the second is that of {branch}. Resolve them so that both sides' "
        f"intent is kept, and do not commit.\n\n{listed}\n\n"
        "git writes no markers where a file is binary, cannot be merged, or was deleted by one "
        f"side: compare it with `git show {tip[:12]}:PATH`. If such a file is right as it is, list "
        "its path under `resolved:` in your result."
    )
    detail += _describe_intents(context, tree, tip, conflicts[:200])
    request_merge_rework(context, reason, detail, tip, is_conflict=True)


def request_failure_rework(
    context: ChangeContext, tree: Worktree, branch: str, tip: str, failure: str, output: str
) -> None:
    """Request an apply that fixes `failure`, which occurs when merged with `tip`. Blocks."""
    reason = truncate_line(f"merged with {branch}, it fails verification: {failure}")
    detail = (
        f"Your tree now has what has since landed on {branch}. In a clean checkout of it, without "
        f"ignored files, {failure}. The end of its output:\n\n{textwrap.indent(output, '    ')}"
    )
    request_merge_rework(context, reason, detail + _describe_intents(context, tree, tip, []), tip)


def request_merge_rework(
    context: ChangeContext, reason: str, detail: str, tip: str, *, is_conflict: bool = False
) -> None:
    """Request an apply on top of `tip`, or raise StoppedError if it has had too many."""
    failure = GateFailure(reason, detail, str(context.tree.project.root))
    status = read_status(context.change)
    context.commit_decision(
        decide_merge_rework(context.state, status, failure, tip, is_conflict=is_conflict)
    )
    context.emit_event("rework", f"back to apply: {reason}", reason=reason)


def _describe_intents(context: ChangeContext, tree: Worktree, tip: str, paths: list[str]) -> str:
    """Quote the messages of the change's commit, and of those up to `tip` that touch `paths`."""
    git, template = tree.repository, "--format=- %h %s%n%w(0,2,2)%b"
    selection = ("--first-parent", "-30", f"{tree.branch.base}..{tip}", "--", *paths)
    sides = {
        "This change's intent": git.try_run("log", "-1", template, context.state.final_commit),
        "The other side's intent (a commit's `Fab-Change` id names a directory in `fab/changes/`, "
        "which has its intake)": git.try_run("--literal-pathspecs", "log", template, *selection),
    }
    return "".join(
        f"\n\n{title}:\n\n{text.strip()[:_MAX_INTENT_LENGTH]}"
        for title, text in sides.items()
        if text
    )
