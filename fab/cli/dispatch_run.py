"""`fab dispatch run` and `prompt`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fab.cli.dispatch import HeadlessFlag, HostOption, ServerOption, StallOption, TimeoutOption
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag, StageArg
from fab.execution.prompts import build_current_prompt
from fab.project import require_project
from fab.run_state.dispatch_lookup import resolve_current_instance
from fab.run_state.model import StopCode, StoppedError
from fab.stage import parse_stage
from supervisor.errors import FabError
from supervisor.storage import files, yaml
from supervisor.text import strip_control_characters


def run_dispatch(
    change: ChangeArg,
    stage: StageArg,
    timeout: TimeoutOption = None,
    stall: StallOption = None,
    pane: Annotated[bool, typer.Option("--pane", help="Use a tmux pane, in any mode.")] = False,
    headless: HeadlessFlag = False,
    server: ServerOption = None,
    host: HostOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Launch a stage's worker, wait, recover, check the gates, and print its result.

    The prompt is the kit's, unless one is piped in. No stage transition is made. Exits 0 for a
    successful result, whatever a review's verdict. Run it again after an interruption, and it
    adopts the worker.

    Example:
      fab dispatch run ab12 apply </dev/null && fab status finish ab12 apply
    """
    import anyio

    from fab.cli.dispatch_launch import build_launch_options, read_prompt
    from fab.cli.run_display import format_event_line
    from fab.config.cascade import load_config
    from fab.events.log import Event
    from fab.execution.launcher import LOCAL_HOST
    from fab.pipeline.single_stage import run_single_stage

    launch_options = build_launch_options(headless, pane, timeout, stall, server)
    target, parsed_stage = resolve_current_instance(require_project(), change), parse_stage(stage)
    config = load_config(target.project.checkout)
    launch_options = replace(
        launch_options,
        timeout_s=config.get("run.timeout") if timeout is None else timeout,
        stall_s=config.get("run.stall") if stall is None else stall,
    )
    prompt_text = "" if sys.stdin.isatty() else read_prompt().decode(errors="surrogateescape")

    def print_event(event: Event) -> None:
        if event["event"] != "change-stopped":
            print(format_event_line(event), file=sys.stderr, flush=True)

    async def run_stage() -> Path:
        return await run_single_stage(
            target,
            parsed_stage,
            launch_options,
            prompt=prompt_text if prompt_text.strip() else "",
            host=host or LOCAL_HOST,
            observers=[print_event],
        )

    try:
        _print_result(anyio.run(run_stage), as_json)
    except StoppedError as stopped:
        stop = stopped.stop
        has_result = stop.path.endswith("-result.yaml")
        if has_result and stop.code in (StopCode.WORKER, StopCode.QUESTION):
            _print_result(Path(stop.path), as_json)
        lines = (
            f"{target.id}/{parsed_stage}: {stop.reason}",
            stop.evidence,
            stop.path and f"({stop.path})",
        )
        raise FabError("\n".join(filter(None, lines))) from None


def _print_result(path: Path, as_json: bool) -> None:
    if as_json:
        print_json(yaml.load_file(path))
    else:
        print(strip_control_characters(files.read_text(path)).rstrip())


def print_prompt(
    change: ChangeArg,
    stage: StageArg,
    rework: Annotated[
        Path | None, typer.Option("--rework", help="A file of findings for the worker to fix.")
    ] = None,
) -> None:
    """Print the prompt that a stage's worker would get.

    Example:
      fab dispatch prompt ab12 review
    """
    target, parsed_stage = resolve_current_instance(require_project(), change), parse_stage(stage)
    print(
        build_current_prompt(target, parsed_stage, files.read_text(rework) if rework else None),
        end="",
    )
