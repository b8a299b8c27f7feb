"""Summaries for `fab dispatch list` and `explain`: current states and attempt outcomes."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from fab.stage import STAGES
from supervisor import attempt_archive
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import BadFileError, FabError
from supervisor.health import WorkerHealth, measure_idle_time
from supervisor.observe import read_exit_code, read_observation, read_termination_reason
from supervisor.record import AttemptRecord
from supervisor.storage import logs, yaml
from supervisor.system import processes
from supervisor.text import truncate_line
from supervisor.workers.base import BaseWorker
from supervisor.workers.factory import create_worker

_JSON_KEYS = {"retry_reason": "because", "summary": "said", "log_path": "log"}


@dataclass(frozen=True)
class DispatchRow:
    """The current state of one dispatch. The field names are the JSON keys.

    A record that cannot be read has the state `unreadable`, and the cause as its `note`.
    """

    change: str
    stage: str
    state: str
    worktree: str
    attempt: int = 0
    age_s: int = 0
    health: str | None = None
    idle_s: int | None = None
    note: str = ""
    mode: str = ""
    worker: str = ""
    pid: int | None = None
    pane: str | None = None
    host: str | None = None


@dataclass(frozen=True)
class AttemptSummary:
    """The outcome of one attempt.

    `summary` is the result's question, reason or summary, or else the last log line of a failed
    attempt.
    """

    attempt: int
    started_at: str
    provider: str
    model: str
    mode: str
    worker: str
    retry_reason: str
    outcome: str
    exit: int | None
    duration_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    summary: str
    log_path: str

    def to_json(self) -> dict[str, object]:
        """Return the object that `fab dispatch explain --json` prints for this attempt."""
        return {_JSON_KEYS.get(name, name): value for name, value in vars(self).items()}


async def refresh_workers(
    workers: Iterable[BaseWorker], ignored_errors: tuple[type[Exception], ...] = ()
) -> None:
    """Query the hosts and tmux servers of `workers` concurrently.

    An error in `ignored_errors` leaves that worker's cached status unchanged.
    """
    import anyio

    async def refresh_worker(worker: BaseWorker) -> None:
        with suppress(*ignored_errors):
            await worker.refresh_status()

    async with anyio.create_task_group() as tasks:
        for worker in workers:
            tasks.start_soon(refresh_worker, worker)


def refresh_dispatches(dispatches: Sequence[Dispatch]) -> None:
    """Refresh the workers of `dispatches`. Starts an event loop only if one needs a query."""
    workers = []
    for dispatch in dispatches:
        with suppress(BadFileError):
            record = dispatch.load_record()
            if record and (worker := create_worker(dispatch, record)).needs_refresh:
                workers.append(worker)
    if workers:
        import anyio

        anyio.run(refresh_workers, workers)


def summarize_dispatches(dispatches: Sequence[Dispatch]) -> list[DispatchRow]:
    """Return a row for each of `dispatches`, sorted by change, worktree and stage.

    Verification, setup and hooks have a row only while they run.
    """
    rows, get_process_table = [], cache(processes.ProcessTable)
    for dispatch in dispatches:
        build_row = partial(
            DispatchRow, dispatch.change, dispatch.stage, worktree=str(dispatch.root)
        )
        try:
            observation = read_observation(dispatch)
        except FabError as error:
            rows.append(build_row(state="unreadable", note=str(error)))
            continue
        if observation is None or not (observation.is_running or dispatch.stage in STAGES):
            continue
        record, health, idle_s = observation.record, None, None
        if observation.is_unreachable:
            health = "unreachable"
        elif observation.is_running:
            idle_s = int(measure_idle_time(dispatch, record, get_process_table()))
            health = WorkerHealth.from_idle_time(idle_s).value
        rows.append(
            build_row(
                state=observation.state.value,
                attempt=record.attempt,
                age_s=int(max(0, time.time() - record.started_s)),
                health=health,
                idle_s=idle_s,
                note=observation.liveness_report.detail if observation.is_running else "",
                mode=record.mode,
                worker=record.label,
                pid=record.pid or None,
                pane=record.pane or None,
                host=record.host or None,
            )
        )
    stage_indexes = {stage.value: stage.position for stage in STAGES}
    return sorted(rows, key=lambda row: (row.change, row.worktree, stage_indexes.get(row.stage, 9)))


def list_attempts(dispatch: Dispatch) -> list[AttemptSummary]:
    """Return every attempt of `dispatch`, oldest first."""
    attempts = [
        _summarize_attempt(
            attempt_number, record, partial(dispatch.get_archived_path, attempt_number), ""
        )
        for attempt_number, record in attempt_archive.read_archived_records(dispatch).items()
    ]
    if observation := read_observation(dispatch):
        attempts.append(
            _summarize_attempt(
                len(attempts) + 1, observation.record, dispatch.get_file_path, observation.state
            )
        )
    return attempts


def _read_last_line(log_path: Path) -> str:
    from fab.agents.stream_format import format_log

    return format_log(logs.read_last_lines(log_path)).rstrip().rpartition("\n")[2]


def _summarize_attempt(
    attempt_number: int, record: AttemptRecord, get_path: Callable[[str], Path], state: str
) -> AttemptSummary:
    metadata, log_path = record.metadata, get_path(".log")
    exit_code = read_exit_code(get_path(".exit"))
    summary = truncate_line(_read_last_line(log_path)) if exit_code else ""
    with suppress(OSError, BadFileError):
        result = yaml.load_file(get_path("-result.yaml"))
        texts = (result.get(key) for key in ("question", "reason", "summary"))
        summary = truncate_line(str(next(filter(None, texts), "")))
    if not state:
        if exit_code:
            state = "failed"
        elif exit_code == 0 or record.pane:
            state = "done" if get_path("-result.yaml").exists() else "failed (no-result)"
        else:
            state = "orphaned"
    return AttemptSummary(
        attempt_number,
        record.started_at,
        metadata.provider,
        metadata.model,
        record.mode,
        record.label,
        metadata.retry_reason or "",
        str(metadata.outcome or read_termination_reason(get_path(".ended")) or state),
        exit_code,
        duration_s=metadata.duration_s,
        input_tokens=metadata.input_tokens,
        output_tokens=metadata.output_tokens,
        cost_usd=metadata.cost_usd,
        summary=summary,
        log_path=str(log_path) if log_path.exists() else "",
    )
