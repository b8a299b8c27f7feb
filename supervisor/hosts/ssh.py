"""The SSH transport: one connection per destination, reopened whenever it is found closed."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncssh

from supervisor.hosts.errors import HostUnreachableError
from supervisor.hosts.ssh_config import build_connect_options
from supervisor.hosts.ssh_identities import IdentityClient
from supervisor.hosts.transport import SHELL_COMMAND, ShellSession, format_ssh_destination

_SESSION_TIMEOUT_S = 60.0
_MAX_JUMPS = 8


class SshTransport:
    """The `Transport` to an SSH `destination`."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self._connect_task: asyncio.Task[asyncssh.SSHClientConnection | str] | None = None

    @asynccontextmanager
    async def open_shell(self) -> AsyncIterator[ShellSession]:
        """Open a shell in a new session. Raises HostUnreachableError."""
        try:
            process = await self._open_process()

            async def wait() -> int | None:
                await process.wait_closed()
                return process.returncode

            try:
                yield ShellSession(process.stdin, process.stdout, process.stderr, wait)
            finally:
                process.close()
        except (asyncssh.Error, ConnectionError, TimeoutError) as error:
            raise HostUnreachableError(
                f"the connection to {self.destination} was lost: {error}"
            ) from None

    async def _open_process(self) -> asyncssh.SSHClientProcess[bytes]:
        """Open a session, with retries: sshd frees sessions late, and connections can go stale."""
        deadline = time.monotonic() + _SESSION_TIMEOUT_S
        has_reconnected = False
        while True:
            connection = await self._get_connection()
            try:
                return await connection.create_process(
                    SHELL_COMMAND, encoding=None, request_pty=False
                )
            except asyncssh.Error, ConnectionError:
                if connection.is_closed():
                    if has_reconnected:
                        raise
                    has_reconnected = True
                elif time.monotonic() > deadline:
                    raise HostUnreachableError(
                        f"{self.destination} refuses sessions; its MaxSessions must be 2 or more"
                    ) from None
            await asyncio.sleep(0.02)

    async def _get_connection(self) -> asyncssh.SSHClientConnection:
        """Return the connection. Concurrent callers share one connection attempt and its error."""
        task = self._connect_task
        if not task or (
            task.done() and (isinstance(result := task.result(), str) or result.is_closed())
        ):
            task = self._connect_task = asyncio.create_task(_open_connection(self.destination))
        connection = await asyncio.shield(task)
        if isinstance(connection, str):
            raise HostUnreachableError(connection)
        return connection


async def _open_connection(
    destination: str, via: str = "", depth: int = 0
) -> asyncssh.SSHClientConnection | str:
    """Return a connection or an error message. Jump hosts are connected and verified likewise."""
    user, _, address = destination.removeprefix("ssh://").rpartition("@")
    parts = re.fullmatch(r"([^:]+|\[.+\]):(\d+)", address)
    host = (parts[1] if parts else address).strip("[]")
    port = int(parts[2]) if parts else None
    test_command = f"`ssh {format_ssh_destination(destination)} true`"
    jump = None
    try:
        target, host_keys = await asyncio.to_thread(build_connect_options, host, port, user)
        # A worker runs unattended with every permission, so it gets neither SSH agent nor display.
        target |= {"agent_forwarding": False, "x11_forwarding": False}
        target |= {"client_keys": None, "client_factory": IdentityClient}
        if hops := via or target["tunnel"]:
            if depth == _MAX_JUMPS:
                return f"ProxyJump for {host} exceeds {depth} hops; check ~/.ssh/config for a cycle"
            earlier_hops, _, last_hop = str(hops).rpartition(",")
            if isinstance(
                jump_result := await _open_connection(last_hop.strip(), earlier_hops, depth + 1),
                str,
            ):
                return jump_result
            target["tunnel"] = jump = jump_result
        connection = await asyncssh.connect(**target)
        key = connection.get_server_host_key()
        if key and not await asyncio.to_thread(host_keys.accept_key, key):
            connection.close()
            return f"the host key of {host} is marked @revoked in known_hosts; replace the key"
        connection.set_tunnel(jump)
        jump = None
        return connection
    except asyncssh.HostKeyNotVerifiable:
        options = await asyncio.to_thread(lambda: asyncssh.SSHClientConnectionOptions(**target))
        return _describe_host_key_error(options, test_command)
    except asyncssh.KeyExchangeFailed as error:
        return (
            f"{destination}: {error.reason}; its host key may have changed, so try {test_command}"
        )
    except asyncssh.PermissionDenied:
        return f"{destination} rejected your keys; add one with `ssh-add`, then try {test_command}"
    except TimeoutError:
        return f"{destination} did not answer in time"
    except (OSError, ValueError, asyncssh.Error) as error:
        return f"cannot connect to {destination}: {error}; try {test_command}"
    finally:
        if jump:
            jump.close()


def _describe_host_key_error(
    options: asyncssh.SSHClientConnectionOptions, test_command: str
) -> str:
    name = options.host_key_alias or options.host
    port = None if options.port == 22 else options.port
    if any(asyncssh.match_known_hosts(options.known_hosts, name, "", port)):
        entry = f"'[{name}]:{port}'" if port else name
        return (
            f"the host key of {name} has changed, which may be an attack; if you know why, "
            f"run `ssh-keygen -R {entry}`, then {test_command} and check the new fingerprint"
        )
    return (
        f"the host key of {name} is unknown; run {test_command}, "
        "check the fingerprint and accept it"
    )
