"""The checks that a successful result must also pass. One that cannot read its input fails."""

import os
from collections.abc import Iterable
from itertools import islice

from anyio import to_thread

from fab.change.plan_checks import check_applied_plan, find_open_tasks, find_unmet_acceptance
from fab.change.planning import is_spike_change
from fab.change.write_set import find_paths_outside, read_write_set
from fab.execution.context import ChangeContext
from fab.execution.integrity_gate import check_secrets, check_work
from fab.execution.worktree_commands import report_hidden_sources
from fab.run_state.decisions import GateFailure
from fab.run_state.model import ActiveStage
from fab.run_state.results import WorkerResult
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.in_place import is_content_revision
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import find_unresolved_conflicts
from supervisor.errors import BadFileError
from supervisor.text import truncate_line


async def check_apply(
    context: ChangeContext, active_stage: ActiveStage, result: WorkerResult, snapshot: str
) -> GateFailure | None:
    """Check the work of apply. `snapshot` is the worktree's, and empty in place."""
    tree, rework = context.tree, context.state.rework
    if is_spike_change(context.change):
        return _check_report(context) or await check_secrets(context, snapshot)
    try:
        declared = read_write_set(context.change)
    except BadFileError as error:
        return GateFailure("the plan cannot be read", f"Fix this, then finish the work: {error}")
    is_resolving = rework and rework.conflicts and rework.apply_iteration == active_stage.iteration
    if rework and is_resolving and isinstance(tree, Worktree):
        # Release 0.1.0 recorded no tree, and could tell only by the markers.
        kept = result.resolved if rework.conflict_tree else rework.conflicts
        arguments = (tree, rework.conflict_tree or snapshot, snapshot, rework.conflicts, kept)
        if paths := await to_thread.run_sync(lambda: list(find_unresolved_conflicts(*arguments))):
            detail = (
                "These files still hold conflict markers, or were left as they were and are not "
                f"listed under `resolved:` in your result:\n\n{_format_list(paths)}"
            )
            return GateFailure(f"apply left a conflict unresolved in {paths[0]}", detail)

    needs_all = declared.is_declared and is_content_revision(context.state.base_revision)
    paths = await to_thread.run_sync(_list_written, context, snapshot, needs_all)
    if not paths:
        if isinstance(tree, Worktree):
            await to_thread.run_sync(report_hidden_sources, context, tree)
        ignored = (
            f" git ignores {', '.join(context.state.hidden_sources)}."
            if context.state.hidden_sources
            else ""
        )
        return GateFailure(
            "apply changed nothing",
            "The last attempt reported success, but changed no file outside the change's own "
            f"directory.{ignored} Implement the change, or report failure with the reason.",
        )
    if problem := check_applied_plan(context.change):
        return GateFailure(problem.reason, problem.detail)
    if needs_all and (undeclared := find_paths_outside(declared, paths)):
        message = f"wrote outside its declared write set: {truncate_line(', '.join(undeclared))}"
        context.emit_event("warning", message, stage="apply", paths=undeclared)
    return await check_work(context, snapshot)


def check_review(context: ChangeContext, result: WorkerResult) -> GateFailure | None:
    """Check the verdict, the findings and the plan's checkboxes after a review."""
    findings, path = result.findings, str(context.get_dispatch(Stage.REVIEW).result_path)
    if result.is_rejection:
        must_fix = findings.must_fix or [result.summary or "the reviewer gave no reason"]
        detail = f"The review failed. You must fix:\n\n{_format_list(must_fix)}"
        if findings.should_fix:
            detail += (
                f"\n\nFix these too, where it is cheap:\n\n{_format_list(findings.should_fix)}"
            )
        return GateFailure(truncate_line("; ".join(must_fix), 500), detail, path)
    try:
        unmet = [*find_unmet_acceptance(context.change), *find_open_tasks(context.change)]
    except BadFileError as error:
        return GateFailure(
            "the plan cannot be read", f"Fix this, then finish the work: {error}", path
        )
    if unmet:
        detail = f"The reviewer left these items of the plan unmet:\n\n{_format_list(unmet)}"
        return GateFailure(
            truncate_line(f"acceptance not met: {'; '.join(unmet)}", 500), detail, path
        )
    return None


def _check_report(context: ChangeContext) -> GateFailure | None:
    if (path := context.change.report_path).is_file() and path.read_bytes().strip():
        return None
    detail = f"Write the spike's findings to `fab/changes/{context.change.name}/{path.name}`."
    return GateFailure("the spike wrote no report", detail)


def _list_written(context: ChangeContext, snapshot: str, needs_all: bool) -> list[str]:
    """Return the paths that the change has written: with `needs_all`, else only the first."""
    tree = context.tree
    if isinstance(tree, Worktree):
        changed = objects.list_changed_paths(tree.repository, tree.branch.base, snapshot)
        written: Iterable[str] = (os.path.relpath(p, tree.checkout.prefix or ".") for p in changed)
    else:
        written = tree.list_written(context.state.base_revision)
    own = (f"fab/changes/{context.change.name}/", ".fab-")
    return list(islice((p for p in written if not p.startswith(own)), None if needs_all else 1))


def _format_list(texts: Iterable[str]) -> str:
    return "\n".join("- " + text.replace("\n", "\n  ") for text in texts)
