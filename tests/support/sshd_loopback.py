"""An SSH server on loopback that needs no root. It prints its port, and runs until stdin closes.

As sshd does, it refuses an eleventh session, runs each command in a session of its own, and leaves
commands running when their connection is lost.
"""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import asyncssh

MAX_SESSIONS = 10


class LoopbackSshServer(asyncssh.SSHServer):
    def connection_made(self, connection):
        self.connection, self.session_count, self.peak_session_count = connection, 0, 0

    def begin_auth(self, username):
        self.directory = Path(username)
        self.connection.set_authorized_keys(str(self.directory / "authorized_keys"))
        return True

    def connection_requested(self, host, *_):
        return host == "127.0.0.1"

    def session_requested(self):
        if self.session_count >= MAX_SESSIONS:
            return False
        self.session_count += 1
        if self.session_count > self.peak_session_count:
            self.peak_session_count = self.session_count
            (self.directory / "peak").write_text(str(self.peak_session_count))
        channel = self.connection.create_server_channel(encoding=None)
        return channel, asyncssh.SSHServerProcess(self.run, None, 3, False)

    async def run(self, session):
        env = json.loads((self.directory / "environment").read_text())
        child = await asyncio.create_subprocess_shell(
            f"[ ! -f .profile ] || . ./.profile; {session.command}",
            **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),
            cwd=env["HOME"],
            env=env | dict(session.env),
            start_new_session=True,
        )
        stdin_task = asyncio.create_task(copy_stream(session.stdin, child.stdin))
        stdin_task.add_done_callback(lambda _: child.stdin.close())
        await asyncio.gather(
            copy_stream(child.stdout, session.stdout), copy_stream(child.stderr, session.stderr)
        )
        code = await child.wait()
        self.session_count -= 1
        stdin_task.cancel()
        session.exit(code)


async def copy_stream(source, sink):
    with contextlib.suppress(OSError, asyncssh.Error):
        while data := await source.read(256 * 1024):
            with contextlib.suppress(OSError, asyncssh.Error):
                sink.write(data)
                await sink.drain()


async def main(key):
    server = await asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=LoopbackSshServer,
        server_host_keys=[key],
        gss_host=None,
        config=None,
    )
    print(server.get_port(), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
