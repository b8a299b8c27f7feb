"""A private tmux server inside a sandbox. Import the `tmux_server` fixture to use it."""

import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from readiness.input_lock import lock_pane_input
from readiness.pane_creation import open_pane
from readiness.readiness_probe import DEFAULT_TIMEOUTS, wait_until_ready
from readiness.runner import BlockingRunner, run_blocking
from readiness.sessions import create_server_handle
from readiness.tmux import Tmux
from tests.support.sandbox import wait_until


class TuiAgent:
    """The command line of a scripted TUI with `quirks` (see `tui.py`), and its event log."""

    def __init__(self, sandbox, *quirks):
        self.log = sandbox.write_file(sandbox.base / f"tui-{os.urandom(4).hex()}.log", "")
        program = Path(__file__).with_name("tui.py")
        self.command = shlex.join(["python3", "-IS", str(program), str(self.log), *quirks])

    def read_events(self, kind):
        lines = self.log.read_text().split("\n")[:-1]
        return [value for name, value in map(json.loads, lines) if name == kind]

    @property
    def submitted(self):
        return self.read_events("submit")


class TmuxServer:
    """A server in the sandbox, with session `main` and an idle pane, `initial_pane_id`.

    `tmux` is its `readiness` client and `handle` its libtmux server. A command run with `env`
    behaves as if it were in the initial pane. The server is terminated with the sandbox.
    """

    def __init__(self, sandbox, name="default", columns=200, rows=50):
        self.sandbox, self.name = sandbox, name
        self.socket = str(sandbox.base / f"tmux-{os.getuid()}" / name)
        self.tmux = Tmux(socket=self.socket)
        self.handle = create_server_handle(self.socket)
        self.size_args = ("-x", str(columns), "-y", str(rows))
        self.start()

    def start(self):
        """Start the server. libtmux cannot, because the server needs the sandbox's environment."""
        new_session = (
            "new-session",
            "-d",
            "-s",
            "main",
            *self.size_args,
            "-P",
            "-F",
            "#{pane_id} #{pid}",
        )
        self.initial_pane_id, pid = self("-f", "/dev/null", *new_session, "sleep", "100000").split()
        self.pid = int(pid)
        self.env = {"TMUX": f"{self.socket},{pid},0", "TMUX_PANE": self.initial_pane_id}

    def restart(self):
        """Replace the server with a new one, which reuses the same pane ids."""
        self.stop()
        self.start()

    def stop(self):
        """Kill the server and wait until its socket refuses connections."""
        self.handle.kill()
        wait_until(lambda: "no server" in "".join(self.handle.cmd("list-sessions").stderr))

    def __call__(self, *args, **options):
        """Run a tmux command and return its output."""
        result = self.sandbox.run("tmux", "-u", "-L", self.name, *args, **options)
        return result.stdout.removesuffix("\n")

    def open_pane(self, command, cwd=None, env=None, **options):
        """Run a shell command in a new window, and return its `readiness.pane.Pane`."""
        open_call = open_pane(
            Tmux(BlockingRunner(), socket=self.socket),
            command,
            cwd=str(cwd or self.sandbox.root),
            environment=self.sandbox.env | (env or {}),
            **({"placement": ("new-window", "-d")} | options),
        )
        return replace(run_blocking(open_call), tmux=self.tmux)

    def open_agent(self, *quirks, wrap="{}", ready=True, **options):
        """Open a scripted TUI. With `ready`, wait for its first frame and mark it as probed."""
        agent = TuiAgent(self.sandbox, *quirks)
        agent.pane = self.open_pane(wrap.format(agent.command), **options)
        agent.id = agent.pane.id
        if ready:
            wait_until(lambda: self.capture_screen(agent.id))
            self("set-option", "-p", "-t", agent.id, "@fab_ready", agent.pane.pid)
        return agent

    def get_variable(self, pane_id, variable):
        return self("display-message", "-p", "-t", pane_id, f"#{{{variable}}}")

    def capture_screen(self, pane_id):
        return self("capture-pane", "-p", "-t", pane_id).rstrip()

    def wait_for_text(self, pane_id, text):
        wait_until(lambda: text in self.capture_screen(pane_id))

    def list_pane_ids(self):
        return [pane.pane_id for pane in self.handle.panes]


@pytest.fixture
def tmux_server(sandbox):
    return TmuxServer(sandbox)


async def wait_for_pane_ready(pane, timeout_s=60.0, timeouts=DEFAULT_TIMEOUTS):
    """Run the readiness probe that precedes a delivery, without delivering."""
    async with lock_pane_input(pane, timeouts) as pane_input:
        return await wait_until_ready(pane_input, timeout_s)
