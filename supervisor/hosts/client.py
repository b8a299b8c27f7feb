"""The client that runs the subcommands of `sh/host.sh` on a host, installing the scripts first."""

import asyncio
import hashlib
import os
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import anyio
from anyio.lowlevel import RunVar

from supervisor.hosts.errors import HostError, HostUnreachableError
from supervisor.hosts.transport import LocalTransport, ShellSession, Transport
from supervisor.record import HostSpec
from supervisor.text import truncate_line
from supervisor.wrapper import WRAPPER_PATH

# Five with the exit listener: half of sshd's default MaxSessions, as sshd frees sessions late.
MAX_CONCURRENT_CALLS = 4

_BLOCK_BYTES = 256 * 1024
_NOT_INSTALLED_EXIT_CODE = 97
# Whatever a login script prints comes before this line.
_REPLY_MARKER = b"fab-reply\n"
_clients: RunVar[dict[HostSpec, HostClient]] = RunVar("host_clients")


def get_host_client(host_spec: HostSpec) -> HostClient:
    """Return this event loop's client. Clients with the same destination share a connection."""
    clients = _clients.get(None) or {}
    _clients.set(clients)
    if host_spec not in clients:
        clients[host_spec] = HostClient(
            host_spec,
            next(
                (
                    other
                    for spec, other in clients.items()
                    if spec.ssh_destination == host_spec.ssh_destination
                ),
                None,
            ),
        )
    return clients[host_spec]


class HostClient:
    """A client for one `HostSpec`. It shares the connection and call limit of `sibling`."""

    def __init__(self, host_spec: HostSpec, sibling: HostClient | None) -> None:
        self.host_spec = host_spec
        self.name = host_spec.ssh_destination or "this machine"
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._transport: Transport = (
            sibling._transport if sibling else _create_transport(host_spec.ssh_destination)
        )
        self._call_limiter: asyncio.Semaphore = (
            sibling._call_limiter if sibling else asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        )

    async def call_for_text(
        self, *argv: object, stdin: bytes | IO[bytes] = b"", timeout_s: float | None = None
    ) -> str:
        """Run `call_checked` and return the output as text."""
        with await self.call_checked(*argv, stdin=stdin, timeout_s=timeout_s) as reply:
            return os.fsdecode(reply.read())

    async def call_checked(
        self, *argv: object, stdin: bytes | IO[bytes] = b"", timeout_s: float | None = None
    ) -> IO[bytes]:
        """Run a subcommand at most once and return its output. Raises HostError if it fails."""
        exit_code, reply, stderr = await self.run_command(*argv, stdin=stdin, timeout_s=timeout_s)
        if exit_code:
            reply.close()
            raise HostError(f"on {self.name}: {truncate_line(stderr, 600) or f'{argv[0]} failed'}")
        return reply

    async def run_command(
        self, *argv: object, stdin: bytes | IO[bytes] = b"", timeout_s: float | None = None
    ) -> tuple[int, IO[bytes], str]:
        """Run the subcommand `argv` and return its exit code, stdout and stderr."""
        async with self._call_limiter:
            with anyio.move_on_after(timeout_s):
                response = await self._send_request(self._build_request(argv), stdin)
                if response[0] == _NOT_INSTALLED_EXIT_CODE:
                    response[1].close()
                    response = await self._send_request(
                        *_build_install_request(self.host_spec.root)
                    )
                    if not response[0]:
                        response[1].close()
                        response = await self._send_request(self._build_request(argv), stdin)
                return response
        raise HostUnreachableError(f"{self.name} did not answer within {timeout_s:.0f} s")

    @asynccontextmanager
    async def open_stream(self, *argv: object) -> AsyncIterator[ShellSession]:
        """Start a subcommand that runs until its stdin closes. The scripts must be installed."""
        async with self._transport.open_shell() as shell:
            shell.stdin.write(self._build_request(argv))
            yield shell

    def _build_request(self, argv: tuple[object, ...]) -> bytes:
        path = "".join(f"{_quote_remote_path(directory)}:" for directory in self.host_spec.path)
        root = _quote_remote_path(self.host_spec.root)
        script = f"{root}/lib/{_load_scripts()[0]}/host.sh"
        arguments = " ".join(shlex.quote(str(argument)) for argument in argv)
        if "\n" in arguments:
            newline = r"""nl=$(printf '\nx'); nl=${nl%x}; """
            arguments = arguments.replace("\n", "'\"$nl\"'")
        else:
            newline = ""
        return os.fsencode(
            f"[ -f {script} ] || exit {_NOT_INSTALLED_EXIT_CODE}; {newline}"
            f'export PATH={path}"$PATH"; '
            f"echo; echo {_REPLY_MARKER.decode().strip()}; exec sh {script} {arguments}\n"
        )

    async def _send_request(
        self, request: bytes, stdin: bytes | IO[bytes]
    ) -> tuple[int, IO[bytes], str]:
        reply = SpooledTemporaryFile(_BLOCK_BYTES)  # noqa: SIM115
        try:
            async with self._transport.open_shell() as shell:
                input_task = asyncio.create_task(_write_input(shell, request, stdin))
                stderr_task = asyncio.create_task(_read_stderr(shell))
                try:
                    while block := await shell.stdout.read(_BLOCK_BYTES):
                        reply.write(block)
                    stderr, exit_code = await stderr_task, await shell.wait()
                finally:
                    input_task.cancel()
                    stderr_task.cancel()
            if exit_code is None:
                raise HostUnreachableError(f"the connection to {self.name} was lost")
        except BaseException:
            reply.close()
            raise
        reply.seek(0)
        has_marker = _REPLY_MARKER in iter(reply.readline, b"")
        return (
            (exit_code, reply, stderr)
            if has_marker or exit_code
            else (1, reply, stderr or "sh did not start")
        )


async def _write_input(shell: ShellSession, request: bytes, stdin: bytes | IO[bytes]) -> None:
    """Write the request and `stdin`, ignoring errors: a subcommand may exit without reading."""
    with suppress(Exception):
        shell.stdin.write(request)
        if isinstance(stdin, bytes):
            shell.stdin.write(stdin)
        else:
            stdin.seek(0)
            while block := stdin.read(_BLOCK_BYTES):
                shell.stdin.write(block)
                await shell.stdin.drain()
    with suppress(OSError):
        shell.stdin.write_eof()


async def _read_stderr(shell: ShellSession) -> str:
    stderr = b""
    with suppress(Exception):
        while block := await shell.stderr.read(_BLOCK_BYTES):
            stderr = (stderr + block)[-4096:]
    return stderr.decode(errors="replace")


def _create_transport(destination: str) -> Transport:
    if not destination:
        return LocalTransport()
    from supervisor.hosts.ssh import SshTransport

    return SshTransport(destination)


def _quote_remote_path(path: str) -> str:
    """Quote `path` for the host's shell. A relative path starts at the home directory."""
    if path.startswith("/"):
        return shlex.quote(path.rstrip("/") or "/")
    rest = "" if path == "~" else path.removeprefix("~/").rstrip("/")
    return f'"$HOME"/{shlex.quote(rest)}' if rest else '"$HOME"'


def build_write_command(argument: str, data: bytes) -> bytes:
    """Return a shell command that writes `data` to the file that the quoted `argument` names."""
    for plain, escaped in (b"\\", rb"\\"), (b"%", b"%%"), (b"'", rb"\047"), (b"\0", rb"\000"):
        data = data.replace(plain, escaped)
    return b"printf -- '%b' >%b\n" % (data, os.fsencode(argument))


@cache
def _load_scripts() -> tuple[str, bytes]:
    """Return the version hash of the scripts, and the commands that write them."""
    paths = [*sorted(Path(__file__).with_name("sh").glob("*.sh")), WRAPPER_PATH]
    commands = b"".join(build_write_command(path.name, path.read_bytes()) for path in paths)
    return hashlib.sha256(commands).hexdigest()[:12], commands


def _build_install_request(root: str) -> tuple[bytes, bytes]:
    """Return a request and its input. The final rename makes the installation atomic."""
    name, commands = _load_scripts()
    before = (
        f"set -e; umask 077; mkdir -p {_quote_remote_path(root)}; cd {_quote_remote_path(root)}\n"
        f"mkdir -p attempts bells lib/new.$$/{name}; cd lib/new.$$/{name}\n"
    )
    after = (
        f"cd ../..; {{ mv new.$$/{name} . 2>/dev/null || [ -f {name}/host.sh ]; rm -r new.$$; }}\n"
        f"echo; echo {_REPLY_MARKER.decode()}"
    )
    return b"exec sh\n", os.fsencode(before) + commands + after.encode()
