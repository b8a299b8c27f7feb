"""The user's own commands: verification, set-up and hooks.

They run under the same wrapper as workers. Each therefore has its own shell, no input, a log, and a
timeout that holds with no fab process alive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from anyio import to_thread

from fab.change.plan import read_plan
from fab.change.resolve import Change
from fab.config.cascade import Config
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.sandbox.denials import explain_denied_write
from fab.sandbox.policies import build_command_policy
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptMetadata
from supervisor.sandbox.lifecycle import finish_sandbox
from supervisor.state import DispatchState, TerminationReason
from supervisor.storage import logs
from supervisor.system.watcher import EventWatcher
from supervisor.text import truncate_line
from supervisor.workers.base import LaunchRequest


@dataclass(frozen=True)
class CommandFailure:
    """A command that failed. `output` is the end of its log."""

    command: str
    description: str
    log_path: Path
    output: str
    has_timed_out: bool = False

    def __str__(self) -> str:
        return f"`{self.command}` {self.description}"


async def run_command(
    dispatch: Dispatch,
    command: str,
    watcher: EventWatcher,
    *,
    timeout_s: int = 0,
    idempotency_key: str = "",
    environment: Mapping[str, str | None] | None = None,
) -> CommandFailure | None:
    """Run `command` to its end, unless it is running or has passed with this `idempotency_key`."""
    observation = await supervise.refresh_observation(dispatch)
    is_same = (
        observation
        and idempotency_key
        and observation.record.metadata.idempotency_key == idempotency_key
    )
    if not (observation and is_same and (observation.is_running or observation.exit_code == 0)):
        await supervise.kill_dispatch(dispatch)
        metadata = AttemptMetadata(idempotency_key=idempotency_key)
        request = LaunchRequest(
            command, b"", timeout_s=timeout_s, metadata=metadata, environment=environment or {}
        )
        sandbox = await to_thread.run_sync(build_command_policy, dispatch)
        await supervise.launch_attempt(dispatch, replace(request, sandbox=sandbox))
    observation = await supervise.wait_for_dispatch(dispatch, watcher)
    await to_thread.run_sync(finish_sandbox, dispatch)
    if observation.exit_code == 0:
        return None
    if observation.state is DispatchState.ORPHANED:
        # That is no verdict on the work, so no worker is paid to answer it.
        await supervise.kill_dispatch(dispatch)
        reason = truncate_line(
            f"`{command}` was killed, or the disk was too full to record its end"
        )
        raise StoppedError(Stop(code=StopCode.COMMAND, reason=reason, path=str(dispatch.log_path)))
    has_timed_out = observation.termination_reason is TerminationReason.TIMEOUT
    description = (
        f"did not end within {timeout_s} s"
        if has_timed_out
        else f"exited with {observation.exit_code}"
    )
    if explanation := explain_denied_write(dispatch):
        description += f" ({explanation})"
    output = logs.read_last_lines(dispatch.log_path, 80)
    return CommandFailure(command, description, dispatch.log_path, output, has_timed_out)


def list_verification_commands(change: Change, config: Config) -> list[str]:
    """Return the commands of `run.verify`, then those of the plan of `change`, each once."""
    plan = read_plan(change)
    plan_commands = plan.verification_commands if plan else ()
    return list(dict.fromkeys([*(config.get("run.verify") or ()), *plan_commands]))


async def run_verification(
    dispatch: Dispatch,
    commands: Sequence[str],
    config: Config,
    watcher: EventWatcher,
    environment: Mapping[str, str | None] | None = None,
    timeouts_s: Mapping[str, int] | None = None,
) -> CommandFailure | None:
    """Run `commands` until one fails, and terminate whatever they leave running.

    `timeouts_s` replaces `run.verify_timeout` for the commands that it has.
    """
    failure = None
    for command in commands:
        timeout_s = (timeouts_s or {}).get(command) or config.get("run.verify_timeout")
        if failure := await run_command(
            dispatch, command, watcher, timeout_s=timeout_s, environment=environment
        ):
            break
    if commands:
        await supervise.kill_dispatch(dispatch)
    return failure
