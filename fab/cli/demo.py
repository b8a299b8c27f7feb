"""`fab demo`."""

import os
import signal
import tempfile
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from typing import Annotated

import typer

from fab.change.resolve import list_changes, resolve_change
from fab.cli.add import add_requests
from fab.cli.run import run_in_foreground
from fab.demo.sample_features import KILLED_COMMAND, REWORKED_COMMAND, TODO_LIST
from fab.demo.sample_repository import create_sample_repository, isolate_environment
from fab.demo.web_server import run_web_server
from fab.events.log import Event
from fab.execution.options import RunOptions
from fab.pipeline.scheduler import Scheduler
from fab.project import Project
from fab.run_state.dispatch_lookup import find_dispatch


def run_demo(
    pane: Annotated[bool, typer.Option("--pane", help="Run the workers in tmux panes.")] = False,
    web: Annotated[
        bool, typer.Option("--web", help="Also serve `fab web`, where one change awaits approval.")
    ] = False,
    directory: Annotated[
        Path | None, typer.Option("--dir", help="Where to create it. Default: a temporary one.")
    ] = None,
) -> None:
    """Take six sentences to landed commits in a sample program, with `fab add` and `fab run`.

    The agent is scripted, so it needs no account and no network. Everything else is real.

    Example:
      fab demo --pane
      fab demo --web
    """
    root = (directory or Path(tempfile.mkdtemp(prefix="fab-demo-"))).resolve()
    isolate_environment(root / ".fab-demo-home")
    create_sample_repository(root, [f"textkit/{REWORKED_COMMAND}.py"] if web else [])
    with ExitStack() as stack:
        if web:
            print(stack.enter_context(run_web_server(root)), flush=True)
            print("Open that URL. One change will wait there for your approval. Ctrl-C stops.\n")
        _run_sample_changes(root, RunOptions(land=True, pane=pane, watch=web))


def _run_sample_changes(root: Path, options: RunOptions) -> None:
    project = Project(root)
    print(
        f"Created a sample repository in {root}\n"
        "The agent is SCRIPTED: no model, no network. The worktrees, workers, tests and merges\n"
        "are real. One change will fail its first review, and one worker will be killed.\n\n"
        f"$ cat todo.md\n{TODO_LIST}\n$ fab add --from todo.md"
    )
    with chdir(root):
        add_requests(list_paths=["todo.md"])
    killed_id, reworked_id = (
        resolve_change(project, f"add-{command}-command").id
        for command in (KILLED_COMMAND, REWORKED_COMMAND)
    )
    print("\n$ fab run --all", *options.to_flags(), *["--watch"] * options.watch, flush=True)

    def kill_one_worker(event: Event) -> None:
        is_first_attempt = event["event"] == "worker-started" and event["attempt"] == 1
        if is_first_attempt and (event["change"], event["stage"]) == (killed_id, "apply"):
            record = find_dispatch(project, killed_id, "apply").load_record()
            assert record
            with suppress(ProcessLookupError):
                os.killpg(record.pid or record.pane_pid, signal.SIGKILL)
            scheduler.event_log.emit_event(
                "notice", f"the demo killed the worker of {killed_id} with SIGKILL"
            )

    scheduler = Scheduler(project, list_changes(project), options, observers=[kill_one_worker])
    if any(outcome.stop for outcome in run_in_foreground(scheduler)):
        raise typer.Exit(1)
    print(
        f"\nLook around:\n  cd {root}\n  git log --oneline --graph\n"
        f"  python3 -m textkit slug 'Hello, World!'\n  fab report\n  fab diff {reworked_id}\n"
        f"  fab dispatch explain {reworked_id} apply\n  fab clean"
    )
