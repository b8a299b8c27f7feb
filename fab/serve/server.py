"""The request loop."""

import io
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import NoReturn, Protocol

from fab.serve import protocol
from fab.serve.forked_command import run_forked
from fab.serve.protocol import CommandResult, Request


class CommandLine(Protocol):
    """The commands that the server runs."""

    def prepare_query(self, args: Sequence[str]) -> Callable[[], int] | None:
        """Return a function that runs `args` and returns the exit code, or None to need a fork.

        The function only reads files and prints: it uses no environment variable, stdin or
        subprocess, and fills no cache whose key omits an input.
        """

    def run_main(self) -> NoReturn:
        """Run the command in `sys.argv`, and exit."""


def serve_stdio(command_line: CommandLine) -> None:
    """Answer the requests on stdin, one at a time, until end of file."""
    # Commands inherit descriptors 0 and 1, so the protocol moves to private ones.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as responses:
        with open(os.devnull) as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        directory_fd = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        server_fds = [requests.fileno(), responses.fileno(), directory_fd]
        # As an exception, SIGTERM also terminates the command that is running.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        responses.write(protocol.format_greeting())
        responses.flush()
        for line in protocol.read_lines(requests):
            try:
                request = protocol.parse_request(line)
            except protocol.InvalidRequestError as error:
                request_id, result = 0, _create_failure(2, str(error))
            else:
                request_id, result = request.id, _run_request(request, command_line, server_fds)
                os.fchdir(directory_fd)
            responses.write(protocol.format_response(request_id, result))
            responses.flush()


def _run_request(
    request: Request, command_line: CommandLine, server_fds: list[int]
) -> CommandResult:
    if next((arg for arg in request.args if not arg.startswith("-")), "") == "serve":
        return _create_failure(2, "serve cannot be invoked recursively")
    try:
        os.chdir(request.directory or ".")
    except (OSError, ValueError) as error:
        cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else str(error)
        return _create_failure(1, f"chdir {request.directory}: {cause.lower()}")
    try:
        if query := command_line.prepare_query(request.args):
            return _run_query(query)
        return run_forked(request, command_line.run_main, server_fds)
    except Exception:
        return _create_failure(1, traceback.format_exc())


def _run_query(query: Callable[[], int]) -> CommandResult:
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        exit_code = query()
    outputs = (stream.getvalue().encode(errors="surrogateescape") for stream in (stdout, stderr))
    return CommandResult(exit_code, *outputs)


def _create_failure(exit_code: int, message: str) -> CommandResult:
    return CommandResult(exit_code, stderr=message.encode(errors="backslashreplace"))
