"""Suggests the command to run next for a change."""

import shlex

from fab.project import Project
from fab.run_state.model import RunState, StopCode
from fab.view.rows import ChangeRow, DisplayState


def suggest_next_command(row: ChangeRow, project: Project) -> str:
    """Return the shell command that advances `row`, to be run in the root of `project`.

    Returns "" if there is nothing to do, or if the row's reason already gives the remedy.
    """
    command = _select_command(row)
    checkout = row.stored_state.change.project.checkout if row.stored_state else project
    return (
        f"cd {shlex.quote(str(checkout.root))} && {command}"
        if command and checkout != project
        else command
    )


def _select_command(row: ChangeRow) -> str:
    if row.runtime_state.requests:
        return f"fab guard approve {row.runtime_state.requests[0].id}"
    if row.stored_state is None or row.state is DisplayState.LANDED:
        return ""
    change_id = shlex.quote(row.change)
    run_state, stop = row.stored_state.run_state, row.stored_state.stop
    if row.state is DisplayState.QUESTION:
        return f"fab pause resolve {change_id} --answer TEXT"
    if stop and stop.code is StopCode.APPROVAL and not row.stored_state.is_answered:
        return f"fab approve {change_id}"
    if row.state is DisplayState.BLOCKED:
        return f"fab top  # press Enter on {change_id} for its pane"
    if row.runtime_state.has_owner_process and (not stop or row.stored_state.is_answered):
        return "fab events --follow"
    if row.state is DisplayState.RUNNING and not run_state.active_stage:
        return (
            f"fab dispatch wait {change_id} {row.running_attempts[0].dispatch.stage}"
            if row.running_attempts
            else ""
        )
    if row.state is DisplayState.DONE and row.progress["hydrate"] == "done":
        return f"fab run {change_id} --land" if run_state.final_commit else ""
    if row.state is DisplayState.DONE:
        return f"fab run {change_id}{' --in-place' if run_state.is_in_place else ''}"
    return shlex.join(["fab", *build_rerun_args(row.change, run_state)])


def build_rerun_args(change_id: str, run_state: RunState) -> list[str]:
    """Return the `fab` arguments that run a change again with the flags in `run_state`."""
    return ["run", change_id, *run_state.flags]
