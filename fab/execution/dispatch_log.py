"""Recording the start and the end of each attempt in its change's history.

A failed write goes to `warn`, because the history must not fail a dispatch.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from fab.change.resolve import Change, find_exact_matches, list_changes
from fab.project import Project
from supervisor.errors import FabError, describe_error
from supervisor.observe import Observation
from supervisor.record import AttemptRecord
from supervisor.state import DispatchState, TerminationReason

type Warn = Callable[[str], object]


def _print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


async def log_attempt_start(
    change: Change,
    stage: str,
    record: AttemptRecord,
    *,
    warn: Warn = _print_warning,
    kind: str = "",
    effort: str = "",
    is_started: bool = True,
) -> None:
    """Add `kind`, the profile and a run id to the attempt `record`, and log its start.

    `is_started=False` omits the id and the event, for a pane that has no prompt yet.
    Nothing is written if the project's formats have no dispatch events.
    """
    from anyio import to_thread

    from fab.change.dispatch_history import generate_run_id, log_run_start
    from fab.formats import get_formats
    from fab.run_state.dispatch_lookup import get_dispatch
    from supervisor.dispatch import lock_dispatch

    dispatch = get_dispatch(change, stage)
    try:
        if not get_formats(change.project).dispatch_events:
            return
        async with lock_dispatch(dispatch):
            current = dispatch.load_record()
            if current is None or current.token != record.token:
                return
            current = replace(
                current,
                cli=current.metadata.provider or current.cli,
                model=current.metadata.model or current.model,
                effort=effort or current.effort,
                kind=kind or current.kind or "fresh",
                # Derived from the token, so that a repeated delivery is the same run.
                run=(current.token[:8] or generate_run_id()) if is_started else "",
            )
            if is_started:
                await to_thread.run_sync(log_run_start, change, _describe_run(stage, current))
            dispatch.save_record(current)
    except (FabError, OSError) as error:
        warn(f"could not log the start of {dispatch}: {describe_error(error)}")


def log_attempt_end(
    observation: Observation | None, change: Change | None = None, warn: Warn = _print_warning
) -> None:
    """Log the end of the observed attempt, once, if it has a run id and is not running. Blocks.

    `change` defaults to the one with the dispatch's id in the dispatch's tree.
    """
    if observation is None or observation.is_running or not observation.record.run:
        return
    from fab.change.dispatch_history import log_run_end

    dispatch, record = observation.dispatch, observation.record
    is_killed = observation.termination_reason is TerminationReason.KILLED
    state = "killed" if is_killed else observation.state.value
    ended_s = time.time()
    with suppress(OSError):
        is_done = observation.state is DispatchState.DONE
        ended_s = (dispatch.result_path if is_done else dispatch.exit_path).stat().st_mtime
    try:
        changes = [change] if change else list_changes(Project(dispatch.root))
        for match in find_exact_matches(changes, dispatch.change):
            log_run_end(
                match, _describe_run(dispatch.stage, record), state, record.started_s, ended_s
            )
    except (FabError, OSError) as error:
        warn(f"could not log the end of {dispatch}: {describe_error(error)}")


def _describe_run(stage: str, record: AttemptRecord) -> dict[str, str]:
    profile = {"cli": record.cli, "model": record.model, "effort": record.effort}
    return {
        "stage": str(stage),
        "rung": record.mode,
        "kind": record.kind or "fresh",
        "run": record.run,
    } | profile
