"""The transport interface, which opens a shell that runs one request line, and its local form.

The request is never an argument, so `ps` does not show it and the login shell does not parse it.
"""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

SHELL_COMMAND = """sh -c 'IFS= read -r request && eval "$request"'"""

# What a login would have set, what Slurm needs to find its cluster, and the defaults of sbatch.
_LOGIN_VARIABLE = re.compile(r"HOME|LANG|LOGNAME|PATH|SHELL|USER|SLURM_CONF(_SERVER)?|SBATCH_\w+")


@dataclass(frozen=True)
class ShellSession:
    """A shell's asyncio or asyncssh streams. `wait` returns the exit code, or None if lost."""

    stdin: Any
    stdout: Any
    stderr: Any
    wait: Callable[[], Awaitable[int | None]]


class Transport(Protocol):
    """A source of shells on one host."""

    def open_shell(self) -> AbstractAsyncContextManager[ShellSession]:
        """Open a shell. Raises HostUnreachableError, also if the connection is lost later."""
        ...


class LocalTransport:
    """The `Transport` to this machine, for a cluster that accepts jobs from it."""

    @asynccontextmanager
    async def open_shell(self) -> AsyncIterator[ShellSession]:
        """Open a shell that has only the variables of a login."""
        loop = asyncio.get_running_loop()
        child, streams = await loop.subprocess_shell(
            lambda: asyncio.subprocess.SubprocessStreamProtocol(256 * 1024, loop),
            f"exec {SHELL_COMMAND}",
            env={name: os.environ[name] for name in filter(_LOGIN_VARIABLE.fullmatch, os.environ)},
            start_new_session=True,
        )
        process = asyncio.subprocess.Process(child, streams, loop)
        try:
            yield ShellSession(process.stdin, process.stdout, process.stderr, process.wait)
        finally:
            # Only the pipes, as when an SSH channel closes: the command is left to finish.
            for pipe in filter(None, map(child.get_pipe_transport, range(3))):
                pipe.close()


def format_ssh_destination(destination: str) -> str:
    """Quote `destination` for the `ssh` command, which accepts a port only in a URL."""
    bare = destination.removeprefix("ssh://")
    return shlex.quote(f"ssh://{bare}" if re.search(r"^[^:]*:\d+$|\]:\d+$", bare) else bare)
