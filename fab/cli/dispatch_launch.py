"""`fab dispatch start` and `restart`."""

import sys
from typing import Annotated

import anyio
import typer

from fab.agents.modes import DispatchMode
from fab.change.resolve import Change
from fab.cli.dispatch import HeadlessFlag, HostOption, ServerOption, StallOption, TimeoutOption
from fab.cli.params import ChangeArg, StageArg
from fab.execution.launcher import LOCAL_HOST, LaunchOptions, start_worker
from fab.project import require_project
from fab.run_state.dispatch_lookup import get_dispatch, resolve_current_instance
from fab.stage import Stage, parse_stage
from supervisor.errors import FabError, UsageError
from supervisor.storage import files


def start_dispatch(
    change: ChangeArg,
    stage: StageArg,
    timeout: TimeoutOption = None,
    stall: StallOption = None,
    headless: HeadlessFlag = False,
    host: HostOption = None,
    pane: Annotated[bool, typer.Option("--pane", hidden=True)] = False,
    server: Annotated[str | None, typer.Option("--server", "-L", hidden=True)] = None,
) -> None:
    """Launch a headless worker with the prompt on standard input, without waiting for it.

    Example:
      fab dispatch prompt ab12 apply | fab dispatch start ab12 apply --timeout 3600
    """
    if pane or server is not None:
        raise FabError(
            f"{'--pane' if pane else '--server'} applies to pane workers, and "
            "`fab dispatch start` launches headless ones; for a pane, run "
            "`fab dispatch open <change> <stage>`, then `fab dispatch ready` and "
            "`fab dispatch deliver`"
        )
    launch_options = build_launch_options(headless or host is not None, False, timeout, stall, None)
    target = resolve_current_instance(require_project(), change)
    anyio.run(_launch_worker, target, parse_stage(stage), launch_options, host or LOCAL_HOST, True)


def restart_dispatch(
    change: ChangeArg,
    stage: StageArg,
    timeout: TimeoutOption = None,
    stall: StallOption = None,
    pane: Annotated[bool, typer.Option("--pane", help="Open a pane, in any mode.")] = False,
    headless: HeadlessFlag = False,
    server: ServerOption = None,
    host: HostOption = None,
) -> None:
    """Relaunch a stage that is not running, with its previous prompt.

    The mode is selected again, and the host defaults to the last attempt's. That attempt's
    remaining processes are terminated, and its files are kept.

    Example:
      fab dispatch restart ab12 apply
    """
    launch_options = build_launch_options(headless, pane, timeout, stall, server)
    target, parsed_stage = resolve_current_instance(require_project(), change), parse_stage(stage)
    if (
        host is None
        and (last_record := get_dispatch(target, parsed_stage).load_record())
        and last_record.host
    ):
        host = last_record.host
        if not launch_options.mode:
            launch_options = LaunchOptions(DispatchMode(last_record.mode))
    anyio.run(_launch_worker, target, parsed_stage, launch_options, host or LOCAL_HOST, False)


def build_launch_options(
    headless: bool, pane: bool, timeout: int | None, stall: int | None, server: str | None
) -> LaunchOptions:
    """Convert the launch flags. `timeout` or `stall` implies headless mode even if it is 0."""
    headless = headless or timeout is not None or stall is not None
    if pane and headless:
        raise UsageError("--pane cannot be combined with --headless, --timeout or --stall")
    mode = None
    if headless:
        mode = DispatchMode.HEADLESS
    elif pane or server is not None:
        mode = DispatchMode.PANE
    return LaunchOptions(mode, server or "", timeout_s=timeout or 0, stall_s=stall or 0)


def read_prompt() -> bytes:
    """Read a prompt from stdin. Raise FabError if it exceeds `files.MAX_TEXT_BYTES`."""
    prompt = sys.stdin.buffer.read(files.MAX_TEXT_BYTES + 1)
    if len(prompt) > files.MAX_TEXT_BYTES:
        limit_mib = files.MAX_TEXT_BYTES >> 20
        raise FabError(f"the prompt is over the limit of {limit_mib} MiB; point to a file instead")
    return prompt


async def _launch_worker(
    change: Change, stage: Stage, launch_options: LaunchOptions, host: str, is_new_prompt: bool
) -> None:
    prompt = read_prompt if is_new_prompt else None
    record, reason, is_fallback = await start_worker(
        change, stage, launch_options, host, prompt=prompt, panes=not is_new_prompt
    )
    name = f"{change.id}/{stage}"
    if is_fallback:
        print(f"dispatch selection: {reason}", file=sys.stderr)
    if record.mode == "pane":
        from fab.cli.pane_description import describe_pane

        print(f"opened {name} ({', '.join(filter(None, [describe_pane(record), reason]))})")
        print(
            f"note: the pane holds no prompt yet — run `fab dispatch ready {change.id} {stage}`, "
            f"dismiss any dialog it reports, then "
            f" `fab dispatch deliver {change.id} {stage}`",
            file=sys.stderr,
        )
    else:
        worker_label = record.label if record.host else f"pid {record.pid}, pgid {record.pgid}"
        print(f"dispatched {name} ({', '.join(filter(None, [worker_label, reason]))})")
