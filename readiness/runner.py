"""Command execution on the machine that runs tmux. The async modules use no other path to it."""

import subprocess
import time
from collections.abc import Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from anyio import CapacityLimiter


@dataclass(frozen=True)
class CommandOutput:
    """The exit code and decoded output of a finished command."""

    exit_code: int
    stdout: str
    stderr: str


class Runner(Protocol):
    """An executor of commands on one machine."""

    async def run(self, argv: Sequence[str], stdin: str, timeout_s: float) -> CommandOutput:
        """Run `argv` to completion, with `stdin` and the output encoded as UTF-8.

        Raises TimeoutError after `timeout_s`, and another OSError if it cannot be started.
        """
        ...


class LocalRunner:
    """A local runner with its own thread limit, so that other blocking calls cannot starve it."""

    _thread_limiter: CapacityLimiter | None = None

    async def run(self, argv: Sequence[str], stdin: str, timeout_s: float) -> CommandOutput:
        """Run `argv` in a worker thread. See `Runner.run`."""
        from anyio import CapacityLimiter, to_thread

        self._thread_limiter = self._thread_limiter or CapacityLimiter(16)
        return await to_thread.run_sync(
            _run_process, argv, stdin, timeout_s, limiter=self._thread_limiter
        )


class BlockingRunner:
    """A local runner that never suspends, so that `run_blocking` needs no event loop."""

    async def run(self, argv: Sequence[str], stdin: str, timeout_s: float) -> CommandOutput:
        """Run `argv` in the calling thread. See `Runner.run`."""
        return _run_process(argv, stdin, timeout_s)


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a `coroutine` that awaits only a `BlockingRunner`, without importing asyncio."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("this call suspends, so it needs an event loop")


async def sleep_with_runner(runner: Runner, seconds: float) -> None:
    """Sleep for `seconds`: synchronously for a `BlockingRunner`, otherwise in the event loop."""
    if isinstance(runner, BlockingRunner):
        time.sleep(max(seconds, 0))
    else:
        import anyio

        await anyio.sleep(max(seconds, 0))


def shield_from_cancellation(runner: Runner) -> AbstractContextManager[object]:
    """Return a context in which commands of `runner` run even if the task is cancelled."""
    if isinstance(runner, BlockingRunner):
        return nullcontext()
    import anyio

    return anyio.CancelScope(shield=True)


def _run_process(argv: Sequence[str], stdin: str, timeout_s: float) -> CommandOutput:
    data = stdin.encode(errors="surrogateescape")
    try:
        completed = subprocess.run(argv, input=data, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    stdout, stderr = (
        raw.decode(errors="surrogateescape") for raw in (completed.stdout, completed.stderr)
    )
    return CommandOutput(completed.returncode, stdout, stderr)
