"""What a change does when its verification fails in the same way without it."""

from fab.change.status import read_status
from fab.execution.checkpoints import capture_with_state, save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.user_commands import CommandFailure
from fab.run_state.decisions import GateFailure
from fab.run_state.model import Rework, Stop, StopCode
from fab.run_state.transitions import ReworkUpdated
from fab.stage import Stage
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import merge_work
from supervisor.text import truncate_line


def create_base_stop(commit: str, failure: CommandFailure) -> Stop:
    """Return the stop of a change that waits for a repair of the base `commit`."""
    reason = (
        f"{failure}, and also fails on the base commit {commit[:10]}; repair that branch or "
        "correct run.verify"
    )
    return Stop(code=StopCode.BASE, reason=truncate_line(reason, 400), evidence=failure.output)


def find_newer_base(context: ChangeContext, tree: Worktree) -> str:
    """Return the target's commit if it descends from the change's base, or else "". Blocks."""
    git, base = tree.repository, tree.branch.base
    tip = git("rev-parse", context.upstream)
    return tip if tip != base and git.is_ancestor(base, tip) else ""


def move_to_base(context: ChangeContext, tree: Worktree, tip: str) -> str | GateFailure:
    """Rebase onto `tip`, and return the new snapshot, or the conflicts to resolve. Blocks."""
    git, base = tree.repository, tree.branch.base
    snapshot = capture_with_state(tree)
    merged = merge_work(git, tree.checkout, base, snapshot, tip, tree.change_directory)
    reason = "it conflicts with the repaired base"
    if merged.conflicts:
        iteration = read_status(context.change).get_iteration_count(Stage.APPLY)
        rework = Rework(
            reason=reason,
            detail="",
            apply_iteration=iteration + (context.state.active_stage is None),
            conflicts=tuple(merged.conflicts),
            conflict_tree=merged.tree,
        )
        context.commit_transition(ReworkUpdated(rework))
    tree.write_tree(snapshot, merged.tree, base=tip)
    save_checkpoint(context, tree, merged.tree, "rebase")
    context.emit_event("notice", f"rebased onto {tip[:10]}, because its base fails verification")
    if not merged.conflicts:
        return merged.tree
    listed = "\n".join(f"- {path}" for path in merged.conflicts)
    detail = f"Newer commits were merged into your tree. Resolve the conflicts in:\n\n{listed}"
    return GateFailure(reason, detail)
