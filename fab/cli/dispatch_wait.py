"""`fab dispatch wait` and `logs`."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from fab.cli.dispatch import (
    list_running_dispatches,
    print_state,
    require_observation,
    serialize_observation,
)
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag, StageArg, complete_change, create_seconds_option
from fab.execution.dispatch_log import log_attempt_end
from fab.project import Project, require_project
from fab.run_state.dispatch_lookup import find_dispatch
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, UsageError
from supervisor.observe import NoDispatchError, Observation
from supervisor.storage import logs as log_files
from supervisor.text import strip_control_characters


def wait_for_workers(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CHANGE STAGE | ID/STAGE", show_default=False, autocompletion=complete_change
        ),
    ] = None,
    timeout: Annotated[
        float, create_seconds_option("Stop waiting after this many seconds; 0 for no limit.")
    ] = 0,
    wait_for_any: Annotated[
        bool, typer.Option("--any", help="Wait for the first of several.")
    ] = False,
    wait_for_all: Annotated[bool, typer.Option("--all", help="Wait for all of several.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Wait until a dispatch is no longer running, and print its state.

    A timeout prints `running` and exits 0. --any and --all print `ID/STAGE STATE` lines, and with
    no names watch every dispatch that is running.

    Example:
      fab dispatch wait ab12 apply --timeout 300
      fab dispatch wait --any ab12/apply cd34/review
    """
    names = names or []
    if wait_for_any and wait_for_all:
        raise UsageError("--any and --all are mutually exclusive")
    if not (wait_for_any or wait_for_all):
        if len(names) != 2:
            raise UsageError("give a change and a stage, or use --any or --all")
        dispatch = find_dispatch(require_project(), *names)
        observation = require_observation(dispatch, "/".join(names))
        print_state(
            _wait_for_exit([dispatch], timeout, True)[0] if observation.is_running else observation,
            as_json,
        )
        return
    if invalid_name := next((name for name in names if name.count("/") != 1), None):
        raise UsageError(f'"{invalid_name}" should be ID/STAGE, such as ab12/apply')
    observations = _wait_for_exit(
        _select_dispatches(require_project(), names), timeout, wait_for_all
    )
    reported = (
        observations
        if wait_for_all
        else [observation for observation in observations if not observation.is_running]
        or observations
    )
    if as_json:
        print_json([serialize_observation(observation) for observation in reported])
    else:
        print(
            "".join(f"{observation.dispatch} {observation.state}\n" for observation in reported),
            end="",
        )


def _select_dispatches(project: Project, names: Sequence[str]) -> list[Dispatch]:
    if not names:
        return list_running_dispatches(project)
    dispatches_by_name = {name: find_dispatch(project, *name.split("/")) for name in names}
    for name, dispatch in dispatches_by_name.items():
        if not dispatch.record_path.exists():
            raise NoDispatchError(name)
    return list(dict.fromkeys(dispatches_by_name.values()))


def _wait_for_exit(
    dispatches: Sequence[Dispatch], timeout_s: float, wait_for_all: bool
) -> list[Observation]:
    import anyio

    from supervisor.dispatch import wait_for_dispatches

    observations = anyio.run(wait_for_dispatches, dispatches, timeout_s or None, wait_for_all)
    for observation in observations:
        log_attempt_end(observation)
    return observations


def print_logs(
    change: ChangeArg,
    stage: StageArg,
    tail: Annotated[int, typer.Option("--tail", help="Only the last N lines.")] = 0,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the worker exits.")
    ] = False,
    attempt: Annotated[
        int | None, typer.Option("--attempt", min=1, help="An earlier attempt's log.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Print JSON events unchanged.")] = False,
) -> None:
    """Print a headless worker's log, with an agent CLI's events in readable form.

    Example:
      fab dispatch logs ab12 apply --tail 20 --follow
    """
    dispatch, display_name = find_dispatch(require_project(), change, stage), f"{change}/{stage}"
    observation = (
        require_observation(dispatch, display_name) if dispatch.record_path.exists() else None
    )
    path = dispatch.log_path
    if attempt and not (observation and observation.record.attempt == attempt):
        path, observation = dispatch.get_archived_path(attempt, ".log"), None
    elif observation and observation.record.mode == "pane":
        from fab.cli.dispatch_pane import print_pane_logs

        print_pane_logs(observation, display_name)
        return
    if not path.exists():
        raise FabError(f"no dispatch log for {display_name}")
    from fab.agents.stream_format import LogFormatter

    formatter = LogFormatter()

    def copy_new_output() -> None:
        for block in log_files.read_blocks(file):
            _write_to_stdout(block if raw else formatter.format_block(block))

    with open(path, "rb") as file:
        if tail > 0:
            log_files.seek_tail(file, tail)
        copy_new_output()
        if follow and observation and observation.is_running:
            import anyio

            from supervisor.dispatch import follow_log

            anyio.run(follow_log, dispatch, copy_new_output)
    _write_to_stdout(formatter.format_block(b"", is_last=True))


def _write_to_stdout(block: bytes) -> None:
    """Write `block` unchanged, or without control characters to a terminal."""
    if os.isatty(sys.stdout.fileno()):
        text = strip_control_characters(block.decode(errors="surrogateescape"))
        block = text.encode(errors="surrogateescape")
    sys.stdout.buffer.write(block)
    sys.stdout.buffer.flush()
