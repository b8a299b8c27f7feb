"""The Python API. Programs import these names from `fab`; docs/api.md documents them."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from fab.agents.modes import DispatchMode
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change, list_changes, resolve_change, resolve_including_archived
from fab.change.status import Status, read_status
from fab.events.log import Event
from fab.execution.launcher import LOCAL_HOST, LaunchOptions, start_worker
from fab.execution.options import RunOptions
from fab.execution.prompts import build_current_prompt
from fab.intake import add as intake
from fab.pipeline import steering
from fab.project import Project, require_project
from fab.run_state import approvals
from fab.run_state.dispatch_lookup import find_dispatch
from fab.run_state.questions import record_answer
from fab.stage import parse_stage
from fab.view import event_reader
from fab.view.change_diff import ChangeDiff, read_change_diff
from fab.view.change_summary import ChangeSummary, read_change_summary
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, UsageError
from supervisor.observe import NoDispatchError, Observation
from supervisor.state import DispatchState
from supervisor.system.watcher import EventWatcher

if TYPE_CHECKING:
    from fab.view.status_reader import StatusReader

__all__ = [
    "ChangeDiff",
    "ChangeSummary",
    "Event",
    "FabError",
    "Outcome",
    "Repository",
    "Status",
    "Worker",
    "open_project",
]


@dataclass(frozen=True)
class Worker:
    """A snapshot of the latest attempt at a stage."""

    change: str
    stage: str
    state: DispatchState
    attempt: int
    exit_code: int | None
    log_path: Path
    result_path: Path


@dataclass(frozen=True)
class Outcome:
    """The result of a run for one change. `branch` names its unmerged work, if any."""

    change: str
    reached: bool
    why: str = ""
    reason: str = ""
    branch: str = ""
    landed: bool = False


@asynccontextmanager
async def open_project(path: str | os.PathLike[str] = ".") -> AsyncIterator[Repository]:
    """Open the project at or above `path`. Workers keep running after the block exits."""
    project = require_project(Path(path).resolve(strict=True))
    with EventWatcher() as watcher:
        yield Repository(project, watcher)


class Repository:
    """An open project. Obtain one from `open_project`.

    A `change` parameter takes an id, a directory name or part of one, as on the command line.
    Cancelling any call leaves workers running.
    """

    def __init__(self, project: Project, watcher: EventWatcher) -> None:
        self.root = project.root
        self._project, self._watcher = project, watcher
        self._resolved_changes: dict[str, Change] = {}
        self._status_reader: StatusReader | None = None
        self._status_reader_lock = anyio.Lock()

    async def changes(self) -> list[str]:
        """Return the ids of the changes that are not archived."""
        return [change.id for change in list_changes(self._project) if change.status_path.exists()]

    async def status(self, change: str) -> Status:
        """Read the status of `change`, from its worktree if it has one."""
        return read_status(get_current_instance(self._resolve_change(change)))

    async def top(self) -> list[dict[str, Any]]:
        """Return the rows that `fab top --json` prints."""
        from fab.view.refresh_loop import read_fresh_snapshot
        from fab.view.status_reader import StatusReader

        async with self._status_reader_lock:
            self._status_reader = self._status_reader or StatusReader(self._project)
            snapshot = await read_fresh_snapshot(self._status_reader)
            return [row.to_json(time.time()) for row in snapshot.rows]

    async def start(
        self,
        change: str,
        stage: str,
        prompt: str | None = None,
        *,
        timeout_s: int = 0,
        stall_s: int = 0,
        host: str = LOCAL_HOST,
    ) -> Worker:
        """Launch a headless worker and return without waiting for it.

        `prompt` defaults to the kit's prompt for `stage`. The worker is terminated after
        `timeout_s` seconds in total or `stall_s` seconds without activity; 0 disables a limit.
        """
        if min(timeout_s, stall_s) < 0 or (timeout_s % 1 or stall_s % 1):
            raise UsageError(
                f"timeout_s={timeout_s} and stall_s={stall_s} must be whole seconds, "
                "or 0 for no limit"
            )
        target, parsed_stage = (
            get_current_instance(self._resolve_change(change)),
            parse_stage(stage),
        )
        prompt_text = build_current_prompt(target, parsed_stage) if prompt is None else prompt
        prompt_bytes = prompt_text.encode(errors="surrogateescape")
        launch_options = LaunchOptions(
            DispatchMode.HEADLESS, timeout_s=int(timeout_s), stall_s=int(stall_s)
        )
        started = await start_worker(
            target, parsed_stage, launch_options, host, prompt=lambda: prompt_bytes, panes=False
        )
        dispatch = Dispatch(target.project.root, target.id, parsed_stage.value)
        return _build_worker(dispatch, DispatchState.RUNNING, started.record.attempt, None)

    async def look(self, change: str, stage: str) -> Worker:
        """Return the current state of the worker of `stage`."""
        dispatch = find_dispatch(self._project, change, stage)
        return _convert_observation(dispatch, await supervise.refresh_observation(dispatch))

    async def wait(self, change: str, stage: str, timeout_s: float | None = None) -> Worker:
        """Wait for the worker of `stage` to exit; after `timeout_s`, return it as running."""
        dispatch = find_dispatch(self._project, change, stage)
        with anyio.move_on_after(timeout_s):
            return _convert_observation(
                dispatch, await supervise.wait_for_dispatch(dispatch, self._watcher)
            )
        return _convert_observation(dispatch, await supervise.refresh_observation(dispatch))

    async def kill(self, change: str, stage: str) -> bool:
        """Terminate the worker of `stage` and its descendants. Return False if none was alive."""
        dispatch = find_dispatch(self._project, change, stage)
        if dispatch.load_record() is None:
            raise NoDispatchError(dispatch)
        return await supervise.kill_dispatch(dispatch)

    async def run(
        self,
        changes: str | Iterable[str] | None = None,
        *,
        until: str = "hydrate",
        jobs: int | None = None,
        in_place: bool = False,
        force: bool = False,
        land: bool = False,
        pane: bool = False,
        hosts: Sequence[str] = (),
        budget_usd: float | None = None,
        best_of: int = 1,
        watch: bool = False,
        on_event: Callable[[Event], None] | None = None,
    ) -> list[Outcome]:
        """Run `changes` as `fab run` does, or as `fab run --all` if `changes` is None.

        The keyword parameters match the options of `fab run`. `on_event` is called on the event
        loop for each event and must not block. With `watch`, the call runs until it is cancelled.
        """
        from fab.change.planning import is_selected
        from fab.pipeline.scheduler import Scheduler

        if best_of < 1 or (jobs is not None and jobs < 1):
            raise UsageError(f"jobs={jobs} and best_of={best_of} must be at least 1")
        refs = [changes] if isinstance(changes, str) else changes
        selected_changes = [
            self._resolve_change(ref) for ref in (await self.changes() if refs is None else refs)
        ]
        flags = (jobs, in_place, force, land, pane, tuple(hosts), budget_usd, best_of, watch)
        is_named = changes is not None
        if not is_named:
            selected_changes = list(filter(is_selected, selected_changes))
        options = RunOptions(parse_stage(until), *flags, retry=is_named, skips_later=not is_named)
        scheduler = Scheduler(
            self._project, selected_changes, options, observers=[on_event] if on_event else []
        )
        await scheduler.check_prerequisites()
        return [
            Outcome(
                outcome.change.id,
                outcome.stop is None,
                outcome.stop.code.value if outcome.stop else "",
                outcome.stop.reason if outcome.stop else "",
                outcome.branch,
                outcome.has_landed,
            )
            for outcome in await scheduler.run_changes()
        ]

    async def answer(self, change: str, text: str) -> None:
        """Record `text` as the answer to a worker's question, as `fab pause resolve` does."""
        await anyio.to_thread.run_sync(record_answer, self._resolve_change(change), text)

    async def add_change(self, text: str, *, size: str | None = None) -> str:
        """Add a change for the request `text`, unless it has one, and return the change's id."""
        added = await anyio.to_thread.run_sync(intake.add_change, self._project, text, size)
        return added.change.id

    async def list_queue(self) -> list[dict[str, Any]]:
        """Return the `changes` that `fab queue list --json` prints."""
        from fab.view.queue_listing import list_queued_changes

        _, rows = await anyio.to_thread.run_sync(list_queued_changes, self._project.checkout)
        return [row._asdict() for row in rows]

    async def retry_change(self, change: str) -> None:
        """Ask a live run, or the next one, to run the stopped `change` again."""
        await anyio.to_thread.run_sync(steering.retry_change, self._resolve_change(change))

    async def cancel_change(self, change: str) -> None:
        """Terminate the workers of `change`, and have runs skip it until it is retried."""
        await anyio.to_thread.run_sync(steering.cancel_change, self._resolve_change(change))

    async def pause_queue(self) -> None:
        """Let no run start a worker until `resume_queue`."""
        pause = partial(steering.set_queue_paused, self._project, is_paused=True)
        await anyio.to_thread.run_sync(pause)

    async def resume_queue(self) -> None:
        """Let runs start workers again."""
        resume = partial(steering.set_queue_paused, self._project, is_paused=False)
        await anyio.to_thread.run_sync(resume)

    async def set_priority(self, change: str, priority: int | None = None) -> int:
        """Set the priority of `change`, by default above all others, and return it."""
        target = self._resolve_change(change)
        return await anyio.to_thread.run_sync(steering.set_priority, target, priority)

    async def revise_change(self, change: str, comment: str) -> None:
        """Send `change` back to apply, with `comment` as a requirement."""
        target = self._resolve_change(change)
        await anyio.to_thread.run_sync(steering.revise_change, target, comment)

    async def approve_change(self, change: str, reason: str = "", *, head: str = "") -> str:
        """Allow `change` to land, and return the approved commit.

        Raises FabError if `head`, from `get_diff`, is given and is no longer that commit.
        """
        arguments = (self._resolve_change(change), reason, head)
        return (await anyio.to_thread.run_sync(approvals.approve_change, *arguments)).commit

    async def get_diff(self, change: str) -> ChangeDiff:
        """Return the reviewed diff of `change`, which may be archived."""
        target = resolve_including_archived(self._project.checkout, change)
        return await anyio.to_thread.run_sync(read_change_diff, target)

    async def get_summary(self, change: str) -> ChangeSummary:
        """Return what `fab report` shows of `change`, which may be archived."""
        target = resolve_including_archived(self._project.checkout, change)
        return await anyio.to_thread.run_sync(read_change_summary, target)

    def events(
        self, since: datetime | str | None = None, *, follow: bool = False
    ) -> AsyncIterator[Event]:
        """Iterate over the events that `fab events` prints, starting at `since`.

        Without `since`, yield every event or, with `follow`, those emitted after this call.
        """
        since_text = since.isoformat() if isinstance(since, datetime) else since
        reader = event_reader.create_event_reader(self._project, since_text, follow)
        return event_reader.stream_events(reader, follow)

    def _resolve_change(self, ref: str) -> Change:
        """Resolve `ref`, caching exact matches because resolving scans the changes directory."""
        change = self._resolved_changes.get(ref)
        if change is None or not change.status_path.exists():
            change = resolve_change(self._project, ref)
            if ref in (change.id, change.name):
                self._resolved_changes[ref] = change
        return change


def _convert_observation(dispatch: Dispatch, observation: Observation | None) -> Worker:
    if observation is None:
        raise NoDispatchError(dispatch)
    return _build_worker(
        dispatch, observation.state, observation.record.attempt, observation.exit_code
    )


def _build_worker(
    dispatch: Dispatch, state: DispatchState, attempt: int, exit_code: int | None
) -> Worker:
    paths = dispatch.log_path, dispatch.result_path
    return Worker(dispatch.change, dispatch.stage, state, attempt, exit_code, *paths)
