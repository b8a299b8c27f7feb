"""Selection of a worker's mode, construction of its launch request, and single launches."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyio import to_thread

from fab.agents.modes import DispatchMode, get_tmux_problem, select_mode
from fab.agents.roles import AgentProfile, resolve_profile
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.config.cascade import Config, load_config
from fab.execution.dispatch_log import log_attempt_end, log_attempt_start
from fab.run_state.dispatch_lookup import get_dispatch
from fab.stage import Stage
from supervisor.dispatch import launch_attempt
from supervisor.errors import FabError
from supervisor.observe import read_observation
from supervisor.record import AttemptMetadata, AttemptRecord
from supervisor.workers.base import LaunchRequest

LOCAL_HOST = "local"


@dataclass(frozen=True)
class LaunchOptions:
    """The command line's launch options. If `mode` is None, `dispatch.mode` selects one."""

    mode: DispatchMode | None = None
    server: str = ""
    session: str = ""
    timeout_s: int = 0
    stall_s: int = 0


class StartedWorker(NamedTuple):
    """A launched attempt. `is_fallback` is True if the preferred mode was unavailable."""

    record: AttemptRecord
    mode_reason: str
    is_fallback: bool


async def choose_mode(
    config: Config, profile: AgentProfile, launch_options: LaunchOptions, *, native: bool
) -> tuple[DispatchMode, str]:
    """Return the mode and the reason for it, which is empty if the options force the mode.

    `native` is whether the caller can run a native subagent.
    """
    if launch_options.mode:
        return launch_options.mode, ""
    preference = config.get("dispatch.mode")
    problem = get_tmux_problem()
    if preference == DispatchMode.PANE and not problem and profile.provider.interactive_command:
        problem = None if await _is_tmux_reachable() else "tmux unreachable"
    return select_mode(preference, profile.provider, tmux_problem=problem, native=native)


def build_launch_request(
    config: Config,
    profile: AgentProfile,
    mode: DispatchMode,
    launch_options: LaunchOptions,
    prompt: bytes | None,
    *,
    host: str = LOCAL_HOST,
    metadata: AttemptMetadata | None = None,
) -> LaunchRequest:
    """Build the request that runs `profile` in `mode` on `host`.

    A `prompt` of None reuses the previous prompt. `metadata` is stored in the attempt's record.
    """
    pane = host_spec = None
    if mode is DispatchMode.PANE:
        pane = _get_pane_options(
            config, server=launch_options.server, session=launch_options.session
        )
    if host != LOCAL_HOST:
        from fab.execution.host_config import get_host

        host_spec = get_host(config, host).spec
    return LaunchRequest(
        command=profile.build_command(headless=pane is None),
        prompt=prompt,
        timeout_s=launch_options.timeout_s,
        stall_s=launch_options.stall_s,
        pane=pane,
        host="" if host == LOCAL_HOST else host,
        host_spec=host_spec,
        metadata=AttemptMetadata(profile.provider.name, profile.model).merge_with(
            metadata or AttemptMetadata()
        ),
    )


async def start_worker(
    change: Change,
    stage: Stage,
    launch_options: LaunchOptions,
    host: str,
    *,
    prompt: Callable[[], bytes] | None,
    panes: bool,
) -> StartedWorker:
    """Launch one worker for the caller to supervise.

    `prompt` is called only after the launch is validated, because it may read a terminal; None
    reuses the previous prompt. `panes` is whether the caller supports pane mode.
    """
    if host != LOCAL_HOST and stage in (Stage.SHIP, Stage.REVIEW_PR):
        raise FabError(f"{stage} commits and pushes, which only this machine can; drop --host")
    config = load_config(change.project)
    profile = resolve_profile(config, stage)
    mode, reason = await choose_mode(config, profile, launch_options, native=True)
    resolution = f'stage "{stage}" resolves to {mode} mode for provider "{profile.provider.name}"'
    if mode is DispatchMode.NATIVE:
        raise FabError(
            f"{resolution}, which needs the calling agent's own subagent tool. Run "
            f"`fab agent {stage} -o yaml` and start a subagent if it prints no `dispatch:`, or "
            "pass --headless"
        )
    if mode is DispatchMode.PANE and not panes:
        raise FabError(
            f"{resolution}, and `fab dispatch start` cannot open a pane. Pass --headless, or run "
            f"`fab dispatch open {change.id} {stage}`, `fab dispatch ready` and "
            "`fab dispatch deliver` in that order"
        )
    # A later `fab run` reads this to determine which iteration of the stage this attempt was for.
    metadata = AttemptMetadata(iteration=read_status(change).get_iteration_count(stage))
    prompt_bytes = prompt() if prompt else None
    request = build_launch_request(
        config, profile, mode, launch_options, prompt_bytes, host=host, metadata=metadata
    )
    dispatch = get_dispatch(change, stage)
    with suppress(FabError):  # The launch reports a damaged record.
        await to_thread.run_sync(log_attempt_end, read_observation(dispatch), change)
    record = await launch_attempt(dispatch, request)
    kind, is_started = "fresh" if prompt else "restart", record.mode == "headless"
    await log_attempt_start(
        change, stage, record, kind=kind, effort=profile.effort, is_started=is_started
    )
    is_fallback = mode != (launch_options.mode or config.get("dispatch.mode"))
    return StartedWorker(record, reason, is_fallback)


async def _is_tmux_reachable() -> bool:
    def probe_server() -> bool:
        # Imported here because a headless launch does not need libtmux, and loading it blocks.
        from readiness.sessions import is_server_reachable

        return is_server_reachable()

    return await to_thread.run_sync(probe_server)


def _get_pane_options(config: Config, *, server: str, session: str) -> dict[str, Any]:
    """Return the pane placement options. The caller's pane id is invalid on a named `server`."""
    caller = os.environ.get("TMUX_PANE", "") if os.environ.get("TMUX") and not server else ""
    sizes = {key: config.get(f"dispatch.{key}") for key in ("column_width", "min_cols", "min_rows")}
    return {"server": server, "session": session, "caller": caller} | sizes
