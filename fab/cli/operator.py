"""`fab operator`: the launcher, ticks, the state file and monitored changes."""

from typing import Annotated

import typer

from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_warning
from fab.cli.params import JsonFlag, complete_stage
from fab.operator import monitored_changes
from fab.operator.monitored_changes import validate_stage_option
from fab.operator.records import MonitoredChange
from supervisor.errors import FabError, UsageError

group = CommandGroup(
    "Coordinate agents across panes and repositories.\n\n"
    "With no command, open this tmux server's operator window, or switch to the existing one. "
    "The subcommands maintain the operator's state, one file per server.\n\n"
    "Example:\n  fab operator\n  fab operator wait --timeout 180"
)
group.add_subcommand("note", "fab.cli.operator_notes:group")
group.add_subcommand("watch", "fab.cli.operator_watches:group")
group.add_subcommand("autopilot", "fab.cli.operator_autopilot:group")
branch_map = CommandGroup(
    "Remove the branches that `enroll` recorded.\n\nExample:\n  fab operator branch-map rm ab12"
)
group.add_subcommand("branch-map", branch_map)

IdArg = Annotated[str, typer.Argument(metavar="CHANGE_ID", help="The change's id.")]
WorkersOption = Annotated[
    str | None, typer.Option(metavar="PROVIDER", help="The provider of the agent's workers.")
]
StageOption = Annotated[
    str | None, typer.Option(help="The stage it is at now.", autocompletion=complete_stage)
]
StopStageOption = Annotated[
    str | None,
    typer.Option(
        help="The stage after which it is complete. Empty: the last automatic one.",
        autocompletion=complete_stage,
    ),
]
AgentOption = Annotated[str | None, typer.Option(help="The state its agent is in now.")]
QuietFlag = Annotated[
    bool, typer.Option("--quiet", help="With no deltas, print counts, except every tenth tick.")
]


@group.set_callback
def _launch_operator(ctx: typer.Context, workers: WorkersOption = None) -> None:
    if ctx.invoked_subcommand is None:
        from fab.operator.launcher import launch_operator

        print(
            "Launched operator."
            if launch_operator(workers)
            else "Switched to existing operator tab."
        )
    elif workers is not None:
        raise UsageError("--workers is for the launcher alone: fab operator --workers PROVIDER")


@group.command("tick-start")
def start_tick(
    diff: Annotated[bool, typer.Option("--diff", help="Report on the monitored panes.")] = False,
    quiet: QuietFlag = False,
) -> None:
    """Count a tick and, with --diff, report what has changed since the previous one.

    `deltas` lists completion, pane_death, pane_mismatch and agent_exited until you remove the
    entry, and stage_advance and review_fail once. `candidates` are the agents that are waiting or
    idle. `fleet` has a row for each entry.

    Example:
      fab operator tick-start --diff --quiet
    """
    from fab.operator.tick import run_tick

    if quiet and not diff:
        raise FabError("--quiet requires --diff")
    print(run_tick(diff=diff, quiet=quiet, on_warning=print_warning), end="")


@group.command("wait")
def wait_for_tick(
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECS", help="Tick after this long even without changes."),
    ] = None,
    quiet: QuietFlag = False,
) -> None:
    """Wait until a tick has something new to report, then print that tick.

    It returns for an unreported delta, an agent that has become waiting or idle, or a queued change
    that has completed or stopped.

    Example:
      fab operator wait --timeout 180
    """
    import anyio

    from fab.operator.wait import wait_for_deltas

    if timeout is not None and not timeout >= 0:
        raise UsageError("--timeout takes a number of seconds, 0 or more")
    print(anyio.run(wait_for_deltas, timeout, quiet, print_warning), end="")


@group.command("state")
def print_state(
    select_all: Annotated[bool, typer.Option("--all", help="Include resolved notes.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the state file, with the open notes as comments above it.

    Example:
      fab operator state --json
    """
    from fab.operator import notes
    from fab.operator.state import read_or_create_state

    state = (
        read_or_create_state() if select_all else notes.hide_resolved_notes(read_or_create_state())
    )
    if as_json:
        print_json(state.fields)
        return
    if open_notes := notes.list_open_notes(state):
        print(
            f"# OPEN NOTES ({len(open_notes)})",
            *map(notes.format_note_summary, open_notes),
            sep="\n# ",
        )
    print(state.text, end="")


@group.command("enroll")
def enroll_change(
    change_id: IdArg,
    pane: Annotated[str, typer.Option(help="The id of its agent's pane, such as %3.")],
    repo: Annotated[str, typer.Option(help="The path of its repository.")],
    session: Annotated[str, typer.Option(help="The tmux session of that pane.")],
    branch: Annotated[str, typer.Option(help="Its branch.")],
    stage: StageOption = None,
    agent: AgentOption = None,
    stop_stage: StopStageOption = None,
    spawned_by: Annotated[str, typer.Option(help="The watch that it came from.")] = "",
    depends_on: Annotated[
        list[str] | None, typer.Option(metavar="ID,...", help="The changes that it waits for.")
    ] = None,
) -> None:
    """Monitor a change, and record its branch. Enrolling again replaces the entry.

    Example:
      fab operator enroll ab12 --pane %3 --repo "$PWD" --session work --branch 260101-ab12-login
    """
    entry = MonitoredChange(
        *(pane, repo, session, validate_stage_option("--stage", stage) or "", agent or ""),
        stop_stage=validate_stage_option("--stop-stage", stop_stage) or None,
        spawned_by=spawned_by or None,
        depends_on=monitored_changes.split_ids(",".join(depends_on or ())),
        branch=branch,
    )
    monitored_changes.enroll_change(change_id, entry)


@group.command("update")
def update_change(
    change_id: IdArg,
    stage: StageOption = None,
    agent: AgentOption = None,
    stop_stage: StopStageOption = None,
) -> None:
    """Change the given fields of a monitored entry.

    Example:
      fab operator update ab12 --stop-stage hydrate
    """
    stop_stage = validate_stage_option("--stop-stage", stop_stage)
    monitored_changes.update_monitored_change(
        change_id, validate_stage_option("--stage", stage), agent, stop_stage
    )


@group.command("remove")
def remove_change(change_id: IdArg) -> None:
    """Stop monitoring a change. Its branch stays in the branch map, for its dependents.

    Example:
      fab operator remove ab12
    """
    monitored_changes.remove_monitored_change(change_id)


@branch_map.command("rm")
def remove_branch(
    change_id: Annotated[str | None, typer.Argument(help="The change's id.")] = None,
    select_all: Annotated[bool, typer.Option("--all", help="Remove every entry.")] = False,
) -> None:
    """Remove one change's entry from the branch map, or all entries. No git branch is deleted.

    Example:
      fab operator branch-map rm --all
    """
    if change_id is None and not select_all:
        raise FabError("branch-map rm requires a change-id or --all")
    if change_id is not None and select_all:
        raise FabError("pass only one of CHANGE_ID and --all to `fab operator branch-map rm`")
    monitored_changes.remove_branch_mapping(change_id)


@group.command("time")
def print_time(
    interval: Annotated[str, typer.Option(help="Such as 90s, 3m or 1h30m.")] = "",
) -> None:
    """Print the time of day and, with --interval, what it will be after that long.

    Example:
      fab operator time --interval 3m
    """
    from fab.operator.durations import format_time_of_day, parse_duration

    next_line = f"\nnext: {format_time_of_day(parse_duration(interval))}" if interval else ""
    print(f"now: {format_time_of_day()}{next_line}")
