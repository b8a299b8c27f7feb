"""`fab dispatch`: its subcommand table, shared options and `status`."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_warning
from fab.cli.params import ChangeArg, JsonFlag, StageArg
from fab.execution.dispatch_log import log_attempt_end
from fab.project import Project, require_project
from fab.run_state.dispatch_lookup import find_dispatch, list_all_dispatches
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import LivenessUnknownError
from supervisor.observe import NoDispatchError, Observation, read_observation
from supervisor.workers.factory import create_worker

group = CommandGroup(
    "Start, monitor and kill the worker of one stage.\n\n"
    "Example:\n  fab dispatch start ab12 apply < prompt.md\n  fab dispatch wait ab12 apply"
)
for _name, _target in {
    "start": "dispatch_launch:start_dispatch",
    "restart": "dispatch_launch:restart_dispatch",
    "run": "dispatch_run:run_dispatch",
    "resolve": "agent:resolve_dispatch",
    "prompt": "dispatch_run:print_prompt",
    "wait": "dispatch_wait:wait_for_workers",
    "logs": "dispatch_wait:print_logs",
    "kill": "dispatch_cleanup:kill_workers",
    "clean": "dispatch_cleanup:clean_state",
    "orphans": "dispatch_cleanup:list_orphans",
    "list": "dispatch_list:list_dispatches",
    "explain": "dispatch_list:explain_dispatch",
    "open": "dispatch_pane:open_pane",
    "ready": "dispatch_pane:check_readiness",
    "deliver": "dispatch_pane:deliver_prompt",
    "reap": "dispatch_pane:reap_pane",
    "hosts": "dispatch_hosts:show_hosts",
    "send": "dispatch_hosts:send_result",
}.items():
    group.add_subcommand(_name, f"fab.cli.{_target}")

ServerOption = Annotated[
    str | None, typer.Option("--server", "-L", help="The tmux server, as in `tmux -L NAME`.")
]
HostOption = Annotated[
    str | None, typer.Option("--host", help="Run on this host from the `hosts` configuration.")
]
TimeoutOption = Annotated[
    int | None, typer.Option("--timeout", min=0, help="Kill the worker after this many seconds.")
]
StallOption = Annotated[
    int | None,
    typer.Option("--stall", min=0, help="Kill the worker after this many idle seconds."),
]
HeadlessFlag = Annotated[bool, typer.Option("--headless", help="Launch headless, in any mode.")]


@group.command("status")
def print_status(change: ChangeArg, stage: StageArg, as_json: JsonFlag = False) -> None:
    """Print a dispatch's state: running, done, failed, failed (no-result) or orphaned.

    Example:
      fab dispatch status ab12 apply --json
    """
    dispatch = find_dispatch(require_project(), change, stage)
    print_state(require_observation(dispatch, f"{change}/{stage}"), as_json)


def require_observation(dispatch: Dispatch, display_name: str) -> Observation:
    """Observe `dispatch`, or raise NoDispatchError with `display_name` if it has no record.

    An event loop is started only if the worker's status needs a refresh.
    """
    if (record := dispatch.load_record()) and (
        worker := create_worker(dispatch, record)
    ).needs_refresh:
        import anyio

        anyio.run(worker.refresh_status)
    observation = read_observation(dispatch)
    if observation is None:
        raise NoDispatchError(display_name)
    log_attempt_end(observation)
    return observation


def list_running_dispatches(project: Project) -> list[Dispatch]:
    """Return the running dispatches in every worktree of `project`."""
    return [
        dispatch
        for dispatch in list_all_dispatches(project)
        if (observation := read_observation(dispatch)) and observation.is_running
    ]


def print_state(observation: Observation, as_json: bool) -> None:
    """Print the state in `observation`. Raise if a local worker's liveness is unknown."""
    # An unreachable host is not an error: outages are common, and its worker keeps running.
    if observation.is_unreachable and not observation.record.host:
        raise LivenessUnknownError(
            f"cannot tell whether {observation.dispatch} runs: {observation.liveness_report.detail}"
        )
    if as_json:
        print_json(serialize_observation(observation))
    else:
        print(observation.state)
        if observation.is_unreachable:
            print_warning(observation.liveness_report.detail)


def serialize_observation(observation: Observation) -> dict[str, object]:
    """Return the JSON object for `observation`, omitting fields that have no value."""
    record = observation.record
    common_fields = {
        "change": observation.dispatch.change,
        "stage": observation.dispatch.stage,
        "state": observation.state,
    }
    if record.mode == "pane":
        names = ("pane", "window", "server", "pane_pid")
        mode_fields = {name: vars(record)[name] or None for name in names} | {
            "delivered": record.is_delivered
        }
    else:
        mode_fields = {
            "pid": record.pid or None,
            "pgid": record.pgid or None,
            "exit": observation.exit_code,
        }
    fields = common_fields | {"mode": record.mode} | mode_fields
    fields |= {"host": record.host or None, "note": observation.liveness_report.detail or None}
    return {key: value for key, value in fields.items() if value is not None}
