"""Committing a change's snapshots, and comparing them with the ones that its evidence names."""

from fab.execution.context import ChangeContext
from fab.run_state.transitions import ChangeFinalized
from fab.worktrees.branch import INTAKE_CHECKPOINT
from fab.worktrees.commit_message import format_commit_message
from fab.worktrees.commits import commit_checkpoint, commit_final, list_work_changes
from fab.worktrees.managed import Worktree
from fab.worktrees.objects import get_signing_error, get_tree
from supervisor.text import truncate_line


def capture_with_state(tree: Worktree) -> str:
    """Return a snapshot of `tree` that has the change's present status and history. Blocks."""
    tree.repair()
    tree.snapshots.record_state_files()
    return tree.capture()


def save_checkpoint(context: ChangeContext, tree: Worktree, snapshot: str, label: str) -> None:
    """Put `snapshot` on the branch, and keep it as the checkpoint `label`. Blocks."""
    commit_checkpoint(tree, snapshot, _format_message(context), label)


def commit_edits(context: ChangeContext, tree: Worktree) -> str:
    """Return the present snapshot, which becomes a checkpoint if the last one differs. Blocks."""
    snapshot = tree.capture()
    if snapshot != get_tree(tree.repository, tree.branch.head) or tree.branch.has_moved():
        save_checkpoint(context, tree, snapshot, f"edits-{snapshot[:10]}")
    return snapshot


def save_final_commit(context: ChangeContext, tree: Worktree, snapshot: str) -> None:
    """Put `snapshot` on the branch as the commit that is landed, pushed or merged. Blocks."""
    had_failed = get_signing_error(tree.repository)
    context.commit_transition(
        ChangeFinalized(commit_final(tree, snapshot, _format_message(context)))
    )
    if (error := get_signing_error(tree.repository)) and not had_failed:
        cause = truncate_line(error.rpartition(" failed in ")[2].partition(": ")[2], 160)
        context.emit_event(
            "warning", f"commits are not signed, since signing needs a prompt or failed: {cause}"
        )


def list_unreviewed_paths(context: ChangeContext, tree: Worktree, snapshot: str) -> list[str]:
    """Return the paths in which `snapshot` differs from what passed review. Blocks.

    A review that the user finished by hand holds for the snapshot that was verified. Without any
    evidence, only what the change started with counts as reviewed.
    """
    run_state, branch = context.state, tree.branch
    initial = branch.get_checkpoint(INTAKE_CHECKPOINT) or branch.base
    return list_work_changes(
        tree, run_state.reviewed_snapshot or run_state.verified_snapshot or initial, snapshot
    )


def _format_message(context: ChangeContext) -> str:
    return format_commit_message(context.change, context.state.summary, context.state.coauthors)
