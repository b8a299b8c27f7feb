"""`fab dispatch list` and `explain`."""

from fab.cli.output import print_json, print_table
from fab.cli.params import ChangeArg, JsonFlag, StageArg
from fab.project import require_project
from fab.run_state.dispatch_lookup import find_dispatch, list_all_dispatches
from fab.view.dispatch_summary import (
    DispatchRow,
    list_attempts,
    refresh_dispatches,
    summarize_dispatches,
)
from supervisor import timestamps
from supervisor.observe import NoDispatchError
from supervisor.text import strip_control_characters


def list_dispatches(as_json: JsonFlag = False) -> None:
    """List the dispatches of every worktree, with their state, age, attempt and health.

    A running worker is `working` if its log grew or it used CPU in the last minute, `quiet` after
    that, and `stale` after ten minutes.

    Example:
      fab dispatch list --json
    """
    dispatches = list_all_dispatches(require_project())
    refresh_dispatches(dispatches)
    rows = summarize_dispatches(dispatches)
    if as_json:
        print_json([vars(row) for row in rows])
    elif not rows:
        print("no dispatches")
    else:
        print_table(
            ("CHANGE", "STAGE", "STATE", "AGE", "ATTEMPT", "HEALTH", "WORKER"),
            [
                (
                    row.change,
                    row.stage,
                    row.state,
                    timestamps.format_duration(row.age_s),
                    row.attempt,
                    _format_health(row),
                    row.worker,
                )
                for row in rows
            ],
        )


def _format_health(row: DispatchRow) -> str:
    detail = row.note.removeprefix(f"{row.health}: ")
    return ": ".join(filter(None, (row.health, detail))) or "-"


def explain_dispatch(change: ChangeArg, stage: StageArg, as_json: JsonFlag = False) -> None:
    """Show the worker, outcome, duration and cost of each attempt at a stage.

    Example:
      fab dispatch explain ab12 apply
    """
    dispatch = find_dispatch(require_project(), change, stage)
    refresh_dispatches([dispatch])
    attempts = list_attempts(dispatch)
    if not attempts:
        raise NoDispatchError(f"{change}/{stage}")
    if as_json:
        print_json([attempt.to_json() for attempt in attempts])
        return
    for attempt in attempts:
        worker_label = " ".join(
            filter(None, (attempt.provider, attempt.model, attempt.mode, f"({attempt.worker})"))
        )
        duration = (
            ""
            if attempt.duration_s is None
            else f" after {timestamps.format_duration(attempt.duration_s)}"
        )
        usage = [
            f"{attempt.input_tokens:,} tokens in" if attempt.input_tokens else "",
            f"{attempt.output_tokens:,} out" if attempt.output_tokens else "",
            f"${attempt.cost_usd:.2f}" if attempt.cost_usd else "",
        ]
        lines = [
            f"started {attempt.started_at}: {worker_label}",
            f"because {attempt.retry_reason}" if attempt.retry_reason else "",
            f"{attempt.outcome}{duration}" + (f", exit {attempt.exit}" if attempt.exit else ""),
            ", ".join(filter(None, usage)),
            attempt.summary,
            f"log: {attempt.log_path}" if attempt.log_path else "",
        ]
        print(
            strip_control_characters(
                "\n  ".join([f"attempt {attempt.attempt}", *filter(None, lines)])
            )
        )
