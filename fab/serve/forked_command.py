"""Runs a request in a fork of the server, which may then exit, exec or change any global state."""

import os
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn

from fab.serve.protocol import MAX_OUTPUT_BYTES, CommandResult, Request

_TERMINATION_TIMEOUT_S = 1.0
_POLL_INTERVAL_S = 0.02
_EXIT_POLL_INTERVAL_S = 0.0005


def run_forked(
    request: Request, main: Callable[[], NoReturn], server_fds: list[int]
) -> CommandResult:
    """Call `main` in a child that has the arguments, environment and stdin of `request`.

    The child closes `server_fds`. Its process group is terminated after `request.timeout_s`, or
    if the server is interrupted. Workers and detached runs have other groups, and continue.
    """
    with ExitStack() as stack:
        stdin = stack.enter_context(tempfile.TemporaryFile())
        stdin.write(request.stdin)
        stdin.seek(0)
        read_fds, write_fds = zip(os.pipe(), os.pipe(), strict=True)
        for fd in read_fds:
            stack.callback(os.close, fd)
        try:
            if (pid := os.fork()) == 0:
                _run_child(request, main, [stdin.fileno(), *write_fds], [*server_fds, *read_fds])
        finally:
            for fd in write_fds:
                os.close(fd)
        child = _Child(pid, read_fds)
        try:
            has_exited = child.wait_for_exit(request.timeout_s or float("inf"))
        finally:
            child.terminate_group()
    stdout, stderr = map(bytes, child.outputs.values())
    if not has_exited:
        message = f"ERROR: terminated after timeout_ms={request.timeout_s * 1000:.0f}\n"
        return CommandResult(1, stdout, stderr + message.encode())
    assert child.exit_code is not None
    return CommandResult(child.exit_code, stdout, stderr)


def _run_child(
    request: Request, main: Callable[[], NoReturn], standard_fds: list[int], unused_fds: list[int]
) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for target_fd, fd in enumerate(standard_fds):
            os.dup2(fd, target_fd)
        for fd in (*standard_fds, *unused_fds):
            os.close(fd)
        # The server's stream objects have cached properties of the previous descriptors.
        sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
        sys.stdout = os.fdopen(1, "w", encoding="utf-8", closefd=False)
        sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8", closefd=False)
        for name in os.environ.keys() & request.unset_variables:
            del os.environ[name]
        # The standard library has cached these two from the server's environment.
        tempfile.tempdir = None
        time.tzset()
        sys.argv[1:] = request.args
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Child:
    """A child process, and the output that it has written to the pipes `read_fds`."""

    def __init__(self, pid: int, read_fds: tuple[int, ...]) -> None:
        self.outputs = {fd: bytearray() for fd in read_fds}
        self.exit_code: int | None = None
        self._pid, self._open_fds = pid, list(read_fds)

    def wait_for_exit(self, timeout_s: float) -> bool:
        """Collect output until the child exits. Return False if `timeout_s` passes first.

        It does not wait for end of file, because a background process may have inherited a pipe.
        """
        deadline_s = time.monotonic() + timeout_s
        while time.monotonic() < deadline_s:
            pid, wait_status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                exit_code = os.waitstatus_to_exitcode(wait_status)
                self.exit_code = exit_code if exit_code >= 0 else 128 - exit_code
                self._read_output(0)
                return True
            self._read_output(_POLL_INTERVAL_S if self._open_fds else _EXIT_POLL_INTERVAL_S)
        return False

    def terminate_group(self) -> None:
        """Send SIGTERM and then SIGKILL to the child's process group, unless it has exited."""
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            if self.exit_code is None:
                # The group does not exist until the child has called setsid.
                with suppress(ProcessLookupError, PermissionError):
                    (os.killpg if os.getpgid(self._pid) == self._pid else os.kill)(
                        self._pid, signal_number
                    )
                self.wait_for_exit(_TERMINATION_TIMEOUT_S)

    def _read_output(self, timeout_s: float) -> None:
        """Empty each pipe that becomes readable within `timeout_s`."""
        for fd in select.select(self._open_fds, (), (), timeout_s)[0]:
            if not (data := os.read(fd, 1 << 20)):
                self._open_fds.remove(fd)
            elif len(self.outputs[fd]) < MAX_OUTPUT_BYTES:
                self.outputs[fd] += data
