"""Polling of a host's attempts every `TICK_S` seconds, plus exit notifications from its FIFO."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from anyio.lowlevel import RunVar

from supervisor.errors import FabError
from supervisor.hosts.client import get_host_client
from supervisor.hosts.status_report import HostReport, RemoteProcessState, parse_reports
from supervisor.record import HostSpec

TICK_S = 2.0
# Clusters ask that their controller be polled sparingly.
QUEUE_TICK_S = 10.0
_POLL_TIMEOUT_S = 60.0

type PollResult = HostReport | FabError
_monitors: RunVar[dict[HostSpec, HostMonitor]] = RunVar("host_monitors")


def get_host_monitor(host_spec: HostSpec) -> HostMonitor:
    """Return this event loop's monitor for `host_spec`."""
    monitors = _monitors.get(None) or {}
    _monitors.set(monitors)
    if host_spec not in monitors:
        monitors[host_spec] = HostMonitor(host_spec)
    return monitors[host_spec]


class HostMonitor:
    """The poller that all attempts on one host share."""

    def __init__(self, host_spec: HostSpec) -> None:
        self._client = get_host_client(host_spec)
        self._uses_slurm = host_spec.sbatch_options is not None
        self._listeners: dict[str, list[Callable[[PollResult], None]]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._poll_requested = asyncio.Event()
        self._host_reached = asyncio.Event()
        self._next_poll: tuple[set[str], asyncio.Task[dict[str, PollResult]]] | None = None
        self._poll_lock = asyncio.Lock()

    @property
    def watched_count(self) -> int:
        """The number of attempts that have a listener."""
        return len(self._listeners)

    async def poll_attempt(self, token: str) -> PollResult:
        """Return a report that is no older than this call. Concurrent calls share a round trip."""
        if self._next_poll is None:
            tokens: set[str] = set()
            self._next_poll = tokens, asyncio.create_task(self._run_shared_poll(tokens))
        self._next_poll[0].add(token)
        return (await asyncio.shield(self._next_poll[1]))[token]

    @contextmanager
    def watch_attempt(self, token: str, listener: Callable[[PollResult], None]) -> Iterator[None]:
        """Call `listener` with each poll result for `token` while the context is active."""
        self._listeners.setdefault(token, []).append(listener)
        self._poll_requested.set()
        if not self._tasks:
            self._tasks.append(asyncio.create_task(self._poll_periodically()))
            # A FIFO on shared storage carries nothing from one node to another.
            if not self._uses_slurm:
                self._tasks.append(asyncio.create_task(self._read_exit_notifications()))
        try:
            yield
        finally:
            self._listeners[token].remove(listener)
            if not self._listeners[token]:
                del self._listeners[token]
            while self._tasks and not self._listeners:
                self._tasks.pop().cancel()

    async def _run_shared_poll(self, tokens: set[str]) -> dict[str, PollResult]:
        async with self._poll_lock:
            self._next_poll = None
            return await self._poll_attempts(tokens, queue=self._uses_slurm)

    async def _poll_attempts(self, tokens: set[str], *, queue: bool) -> dict[str, PollResult]:
        scope = "queue" if queue else "files"
        try:
            reports = parse_reports(
                await self._client.call_for_text(
                    "report_attempts", scope, *tokens, timeout_s=_POLL_TIMEOUT_S
                )
            )
            return {token: reports[token] for token in tokens}
        except FabError as error:
            return dict.fromkeys(tokens, error)
        except (OSError, KeyError, ValueError) as error:
            return dict.fromkeys(tokens, FabError(f"could not read the host's answer: {error!r}"))

    async def _poll_periodically(self) -> None:
        queue_due = time.monotonic()
        while True:
            self._poll_requested.clear()
            if queue := self._uses_slurm and time.monotonic() >= queue_due:
                queue_due = time.monotonic() + QUEUE_TICK_S
            for token, poll_result in (
                await self._poll_attempts(set(self._listeners), queue=queue)
            ).items():
                if isinstance(poll_result, HostReport):
                    self._host_reached.set()
                self._notify_listeners(token, poll_result)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._poll_requested.wait(), TICK_S)

    async def _read_exit_notifications(self) -> None:
        """Report exits without waiting for a poll. If this fails, the next poll reports them."""
        while True:
            await self._host_reached.wait()
            with suppress(FabError, OSError, ValueError):
                async with self._client.open_stream("listen_for_exits") as shell:
                    while line := await shell.stdout.readline():
                        if line == b"listening\n":
                            self._poll_requested.set()
                        self._notify_listeners(
                            line.decode(errors="replace").strip(),
                            HostReport(RemoteProcessState.EXITED),
                        )
            self._host_reached.clear()

    def _notify_listeners(self, token: str, poll_result: PollResult) -> None:
        for listener in self._listeners.get(token, ()):
            listener(poll_result)
