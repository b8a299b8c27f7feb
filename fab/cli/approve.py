"""`fab approve`."""

import shlex
from typing import Annotated

import typer

from fab.change.resolve import resolve_change
from fab.cli.params import ChangeArg
from fab.project import require_project
from fab.run_state.approvals import approve_change
from fab.run_state.model import StopCode
from fab.run_state.store import read_run_state


def approve_landing(
    change: ChangeArg,
    reason: Annotated[str, typer.Option(help="A note that is kept with the approval.")] = "",
) -> None:
    """Allow a finished change to land, under run.require_approval or run.protected_paths.

    The approval covers the reviewed snapshot only. A clean rebase keeps it, and any other edit
    needs a new one. A worker cannot approve.

    Example:
      fab approve ab12 --reason "Checked the migration."
    """
    target = resolve_change(require_project(), change)
    approval = approve_change(target, reason)
    run_state = read_run_state(target.project, target.id)
    was_landing = run_state.stop is None or run_state.stop.code is StopCode.APPROVAL
    if run_state.has_live_owner and run_state.approval_request and was_landing:
        next_step = "the live run lands it"
    elif "--land" in run_state.flags or not run_state.approval_request:
        flags = [*run_state.flags, *["--land"] * ("--land" not in run_state.flags)]
        next_step = f"`{shlex.join(['fab', 'run', target.id, *flags])}` lands it"
    else:
        next_step = "the autopilot merges it when it is run again"
    print(f"approved {target.id} at {approval.commit[:12]}; {next_step}")
