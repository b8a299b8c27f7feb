"""`fab dispatch kill`, `clean` and `orphans`."""

from collections.abc import Sequence
from typing import Annotated

import anyio
import typer

from fab.cli.dispatch import list_running_dispatches
from fab.cli.output import print_json, print_table
from fab.cli.params import JsonFlag, ReasonOption, complete_change, complete_stage
from fab.execution.dispatch_cleanup import remove_selected_state, select_dispatch_state
from fab.execution.dispatch_log import log_attempt_end
from fab.project import require_project
from fab.run_state.dispatch_lookup import find_dispatch, list_all_dispatches
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, UsageError
from supervisor.observe import read_observation
from supervisor.orphans import find_orphans
from supervisor.system.termination import terminate_process_tree
from supervisor.text import truncate_line

_OptionalChangeArg = Annotated[
    str | None, typer.Argument(show_default=False, autocompletion=complete_change)
]


def kill_workers(
    change: _OptionalChangeArg = None,
    stage: Annotated[
        str | None, typer.Argument(show_default=False, autocompletion=complete_stage)
    ] = None,
    select_all: Annotated[
        bool, typer.Option("--all", help="Every worker that is running.")
    ] = False,
) -> None:
    """Terminate a worker and its descendants with SIGTERM, then SIGKILL, and wait for them.

    Example:
      fab dispatch kill ab12 apply
      fab dispatch kill --all
    """
    if select_all and change is None:
        targets = [
            (str(dispatch), dispatch) for dispatch in list_running_dispatches(require_project())
        ]
        if not targets:
            print("no worker is running")
    elif change is not None and stage is not None and not select_all:
        targets = [(f"{change}/{stage}", find_dispatch(require_project(), change, stage))]
    else:
        raise UsageError("give a change and a stage, or --all")
    anyio.run(_kill_dispatches, targets)


async def _kill_dispatches(targets: Sequence[tuple[str, Dispatch]]) -> None:
    failures: list[FabError] = []

    async def kill_dispatch(display_name: str, dispatch: Dispatch) -> None:
        try:
            if (record := dispatch.load_record()) is None:
                raise FabError(f"no dispatch for {display_name}")
            had_processes = await supervise.kill_dispatch(dispatch)
            await anyio.to_thread.run_sync(log_attempt_end, read_observation(dispatch))
            if had_processes:
                is_local = record.mode == "headless" and not record.host
                label = f"pgid {record.pgid}" if is_local else record.label
                print(f"killed {display_name} ({label})")
            else:
                print(f"dispatch {display_name} already dead ({record.label}); nothing to kill")
        except FabError as error:
            failures.append(error)

    async with anyio.create_task_group() as task_group:
        for target in targets:
            task_group.start_soon(kill_dispatch, *target)
    if failures:
        raise FabError("\n".join(map(str, failures)))


def clean_state(
    change: _OptionalChangeArg = None,
    orphans_only: Annotated[
        bool, typer.Option("--orphans", help="Only the state of changes that no longer exist.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Kill running workers first.")] = False,
    reason: ReasonOption = "",
) -> None:
    """Delete the prompts, logs and results of one change or of all, except running ones.

    Example:
      fab dispatch clean ab12
    """
    selection = select_dispatch_state(require_project(), change, orphans_only=orphans_only)
    if selection.directories:
        remove_selected_state(selection, force=force, reason=reason, on_removed=_print_removed)
    elif orphans_only:
        print("no orphaned dispatch state to clean")
    elif selection.change_id is not None:
        _print_removed(selection.change_id)
    else:
        print("no dispatch state to clean")


def _print_removed(change_id: str) -> None:
    print(f"removed dispatch state for {change_id}")


def list_orphans(
    should_kill: Annotated[bool, typer.Option("--kill", help="Terminate them.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the processes that finished workers left behind.

    They are identified by the token in their environment, never by name.

    Example:
      fab dispatch orphans --kill
    """
    orphans = find_orphans(list_all_dispatches(require_project()))
    if should_kill and orphans:
        anyio.run(terminate_process_tree, [orphan.identity for orphan in orphans])
    rows = [
        (
            orphan.identity.pid,
            orphan.dispatch.change,
            orphan.dispatch.stage,
            orphan.attempt,
            orphan.command,
        )
        for orphan in orphans
    ]
    field_names = ("pid", "change", "stage", "attempt", "command")
    if as_json:
        print_json([dict(zip(field_names, row, strict=True), killed=should_kill) for row in rows])
    elif rows:
        print_table(
            [name.upper() for name in field_names],
            [(*row[:4], truncate_line(row[4], 80)) for row in rows],
        )
        print(
            f"ended {len(rows)}" if should_kill else "end them with `fab dispatch orphans --kill`"
        )
    else:
        print("no orphaned processes")
