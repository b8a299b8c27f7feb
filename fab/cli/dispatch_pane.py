"""`fab dispatch open`, `ready`, `deliver` and `reap`."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import anyio
import typer

from fab.change.resolve import Change
from fab.change.status import read_status
from fab.cli.dispatch import HostOption, ServerOption, require_observation
from fab.cli.output import format_screen_snippet, print_warning
from fab.cli.pane_description import describe_pane
from fab.cli.params import ChangeArg, StageArg, create_seconds_option
from fab.execution.dispatch_log import log_attempt_start
from fab.project import require_project
from fab.run_state.dispatch_lookup import find_dispatch, get_dispatch, resolve_current_instance
from fab.stage import Stage, parse_stage
from readiness.errors import PaneError
from supervisor import pane_delivery
from supervisor.errors import FabError, UsageError
from supervisor.observe import Observation, read_observation
from supervisor.record import AttemptMetadata
from supervisor.state import DispatchState, Liveness
from supervisor.storage import logs
from supervisor.text import strip_control_characters
from supervisor.workers.factory import create_pane_worker


def open_pane(
    change: ChangeArg,
    stage: StageArg,
    server: ServerOption = None,
    host: HostOption = None,
    source_stage: Annotated[
        str | None,
        typer.Option("--reuse-pane", metavar="STAGE", help="Use the pane of this finished stage."),
    ] = None,
) -> None:
    """Open a tmux pane with the stage's agent in it, and store the prompt from standard input.

    The agent receives no input until `fab dispatch deliver`.

    Example:
      fab dispatch prompt ab12 apply | fab dispatch open ab12 apply
    """
    from fab.agents.modes import DispatchMode
    from fab.cli.dispatch_launch import read_prompt
    from fab.execution.launcher import LOCAL_HOST, LaunchOptions, start_worker

    if source_stage is not None and (server, host) != (None, None):
        raise UsageError("--reuse-pane cannot be combined with --server or --host")
    target, parsed_stage = resolve_current_instance(require_project(), change), parse_stage(stage)
    if source_stage is not None:
        _reuse_pane(target, parsed_stage, parse_stage(source_stage), read_prompt())
        return
    launch_options = LaunchOptions(DispatchMode.PANE, server or "")
    with _convert_pane_errors():
        started = anyio.run(
            lambda: start_worker(
                target,
                parsed_stage,
                launch_options,
                host or LOCAL_HOST,
                prompt=read_prompt,
                panes=True,
            )
        )
    print(f"opened {target.id}/{parsed_stage} ({describe_pane(started.record)})")


def _reuse_pane(change: Change, stage: Stage, source_stage: Stage, prompt: bytes) -> None:
    from fab.execution.dispatch_log import log_attempt_end
    from supervisor.pane_reuse import reuse_pane

    source, target = get_dispatch(change, source_stage), get_dispatch(change, stage)
    for dispatch in (source, target):
        log_attempt_end(read_observation(dispatch), change)
    metadata = AttemptMetadata(iteration=read_status(change).get_iteration_count(stage))
    with _convert_pane_errors():
        record = anyio.run(reuse_pane, source, target, prompt, metadata)
    print(f"opened {target} (pane {record.pane}, reusing {source})")


def check_readiness(change: ChangeArg, stage: StageArg) -> None:
    """Print whether a pane worker accepts input: ready, booting or parked. All three exit 0.

    Example:
      fab dispatch ready ab12 apply
    """
    from readiness import readiness_probe
    from readiness.runkit import find_run_kit

    observation = _observe_dispatch(change, stage)
    pane_delivery.require_live_pane(observation)
    pane_delivery.reject_if_stage_running(observation)
    record = observation.record
    run_kit = None if record.host else find_run_kit(print_warning)
    with _convert_pane_errors():
        pane = create_pane_worker(observation.dispatch, record).get_pane()
        report = anyio.run(lambda: readiness_probe.check_readiness(pane, run_kit=run_kit))
    print(report.state)
    if report.state is not readiness_probe.ReadinessState.READY:
        print(f"pane: {record.pane}" + (f"\nserver: {record.server}" if record.server else ""))
        print(format_screen_snippet(report.snippet), end="")


def deliver_prompt(
    change: ChangeArg,
    stage: StageArg,
    prompt_file: Annotated[
        Path | None, typer.Option(help="A prompt to use instead of the stage's, as for rework.")
    ] = None,
    timeout: Annotated[
        float, create_seconds_option("Seconds to wait for an agent that is starting.")
    ] = 30,
) -> None:
    """Send a pane worker the path of its prompt. Exit 0 means it was received exactly once.

    A worker that is done is continued, and its state becomes running again. After an interruption,
    run the same command again: it completes the delivery and sends nothing twice.

    Example:
      fab dispatch deliver ab12 apply
      fab dispatch deliver ab12 apply --prompt-file .fab-dispatch/ab12/apply-continuation.md
    """
    dispatch = _observe_dispatch(change, stage).dispatch
    prompt = dispatch.prompt_path
    target = resolve_current_instance(require_project(), change)
    status = read_status(target)
    metadata = AttemptMetadata(iteration=status.get_iteration_count(parse_stage(stage)))
    if prompt_file:
        # A relative path is tried against the caller's directory first, then the worker's.
        prompt = Path(os.path.abspath(prompt_file))
        prompt = prompt if prompt.exists() else dispatch.root / prompt_file
    with _convert_pane_errors():
        record = anyio.run(
            lambda: pane_delivery.deliver_prompt(
                dispatch, prompt, metadata=metadata, timeout_s=timeout
            )
        )
    kind = "continuation" if prompt_file else ""
    anyio.run(lambda: log_attempt_start(target, stage, record, kind=kind))
    prompt = dispatch.tree_dir / prompt.name if prompt.parent == dispatch.dir else prompt
    display_path = (
        prompt.relative_to(dispatch.root) if prompt.is_relative_to(dispatch.root) else prompt
    )
    print(f"delivered {dispatch} (pane {record.pane}, prompt {display_path})")


def reap_pane(change: ChangeArg, stage: StageArg) -> None:
    """Close the pane of a worker that is done. Otherwise print the reason and exit 0.

    Example:
      fab dispatch reap ab12 apply
    """
    from fab.execution.pane_monitor import reap_finished_pane

    observation, display_name = _observe_dispatch(change, stage), f"{change}/{stage}"
    record = observation.record
    if record.mode != "pane":
        print(f"{display_name} is a headless dispatch; nothing to reap")
    elif observation.state is not DispatchState.DONE:
        print(
            f"{display_name} is {observation.state}; nothing to reap "
            "(`fab dispatch kill` ends one in any state)"
        )
    elif not _is_reaping_enabled():
        print(f"dispatch.reap_done is false; keeping pane {record.pane} for {display_name}")
    elif anyio.run(reap_finished_pane, observation.dispatch):
        print(f"reaped pane {record.pane} for {display_name}")
    else:
        print(f"pane {record.pane} for {display_name} is already gone; nothing to reap")


def print_pane_logs(observation: Observation, display_name: str) -> None:
    """Print the last screen of a closed pane, or raise with the command that reads a live one."""
    dispatch, record = observation.dispatch, observation.record
    if observation.liveness_report.liveness is not Liveness.GONE:
        server = f"-L {shlex.quote(record.server)} " if record.server else ""
        command = record.attach_command or f"fab pane capture {server}{record.pane}"
        raise FabError(
            f"{display_name} is a pane dispatch and keeps no log file (an interactive worker's "
            f"output is tmux scrollback); read it with `{command}`"
        )
    if not (screen := logs.read_tail(dispatch.log_path).rstrip()):
        raise FabError(
            f"pane {record.pane} for {display_name} is gone, and left no screen; run "
            f"`fab dispatch restart {dispatch.change} {dispatch.stage}` to open another"
        )
    print(strip_control_characters(screen))


def _observe_dispatch(change: str, stage: str) -> Observation:
    return require_observation(find_dispatch(require_project(), change, stage), f"{change}/{stage}")


def _is_reaping_enabled() -> bool:
    from fab.config.cascade import load_config

    try:
        return bool(load_config(require_project()).get("dispatch.reap_done"))
    except FabError as error:
        print_warning(f"{error}; assuming dispatch.reap_done: true")
        return True


@contextmanager
def _convert_pane_errors() -> Iterator[None]:
    """Convert PaneError to FabError, because only `fab pane` uses exit codes 2 and 3."""
    try:
        yield
    except PaneError as error:
        print(format_screen_snippet(error.snippet), end="", file=sys.stderr)
        retry_hint = "; the same `fab dispatch deliver` finishes it, and types nothing twice"
        raise FabError(f"{error}{retry_hint if error.enter_pressed else ''}") from None
