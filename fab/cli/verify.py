"""`fab verify`."""

import os

import anyio

from fab.change.resolve import Change
from fab.cli.params import OptionalChangeArg
from fab.config.cascade import load_config
from fab.execution.isolation import build_environment_overrides
from fab.execution.user_commands import list_verification_commands, run_command
from fab.project import require_project
from fab.run_state.dispatch_lookup import get_dispatch, resolve_current_instance
from supervisor import dispatch as supervise
from supervisor.errors import FabError
from supervisor.system.watcher import EventWatcher
from supervisor.text import strip_control_characters


def verify_change(change: OptionalChangeArg = None) -> None:
    """Run a change's verification commands in its tree, as `fab run` does after apply.

    They are those of `run.verify` in the configuration, then those under `## Verification` in
    plan.md. Exits 1 if any fails.

    Example:
      fab verify ab12
    """
    anyio.run(_run_verification, resolve_current_instance(require_project(), change))


async def _run_verification(change: Change) -> None:
    config = load_config(change.project.checkout)
    commands, failure_count = list_verification_commands(change, config), 0
    if not commands:
        print("nothing to verify: neither run.verify nor the plan's ## Verification has a command")
        return
    dispatch, timeout_s = get_dispatch(change, "verify-by-hand"), config.get("run.verify_timeout")
    checkout, top_level = change.project.checkout.top_level, change.project.top_level
    environment = build_environment_overrides(checkout, top_level, os.environ)
    with EventWatcher() as watcher:
        try:
            for command in commands:
                failure = await run_command(
                    dispatch, command, watcher, timeout_s=timeout_s, environment=environment
                )
                line = f"FAIL {failure}\n{failure.output}" if failure else f"ok   `{command}`"
                print(strip_control_characters(line).rstrip(), flush=True)
                failure_count += failure is not None
        finally:
            with anyio.CancelScope(shield=True):
                await supervise.kill_dispatch(dispatch)
    if failure_count:
        raise FabError(
            f"{failure_count} of {len(commands)} commands failed; their output is in {dispatch.dir}"
        )
