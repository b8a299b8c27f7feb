"""Delivery to an idle real agent CLI, compared with cli-agent-orchestrator ("CAO", from PyPI).

FAB_BENCH_CAO is the bin directory of an environment that holds that package, and FAB_TEST_AGENTS
that of the agent CLIs. Each tool gets a pane of the same size with the same CLI and model, and they
alternate; no call waits for the reply. CAO's server is already running, its settings are the
defaults, and its profile adds no prompt and no MCP server. The first delivery to each pane is
counted but not timed.

fab's method is always `fab pane deliver`. CAO's is `cao session send --async` for Claude Code.
For Codex it is only the HTTP request behind that command, with no start-up time: CAO 2.5.4 can
miss the end of a turn of Codex 0.177, and the command then refuses the pane as busy.
"""

import json
import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from bench.harness import BenchmarkRow, measure_ms
from readiness.input_text import format_prompt_instruction
from tests.support.mock_model import TextReply
from tests.support.real_agents import INTERACTIVE_COMMANDS, RealAgents
from tests.support.sandbox import FAB_EXECUTABLE, Sandbox, wait_until
from tests.support.tmux import TmuxServer

PROVIDERS = {"claude": "claude_code", "codex": "codex"}
BUDGET_PER_AGENT_S = 22
DELIVERY_TIMEOUT_S = 5
REPLY_S = 0.7
REDRAW_S = 0.3
API = "http://127.0.0.1:9889"
# Polls CAO's server, from inside the namespace, until the response contains one of the words.
_POLL = """
import contextlib, sys, time, urllib.request
while True:
    with contextlib.suppress(OSError):
        answer = urllib.request.urlopen(sys.argv[1]).read().decode()
        if any(word in answer for word in sys.argv[2:]):
            break
    time.sleep(0.1)
print(answer)
"""
# `perf_counter` is one clock for every process of the machine.
_POST = """
import sys, time, urllib.request
started = time.perf_counter()
urllib.request.urlopen(sys.argv[1], b"").read()
print(started, time.perf_counter())
"""


@dataclass
class Sender:
    """A delivery method. `deliver` takes a text, and returns the call's start and end times."""

    deliver: Callable[[str], tuple[float, float]]
    texts: list[str] = field(default_factory=list)
    received_ms: list[float] = field(default_factory=list)
    returned_ms: list[float] = field(default_factory=list)

    def send(self, text, arrivals):
        """Deliver, and wait until the agent is idle again."""
        started, returned = self.deliver(text)
        with suppress(AssertionError):
            arrived = wait_until(lambda: arrivals.get(text), DELIVERY_TIMEOUT_S)
            if self.texts:
                self.received_ms.append((arrived - started) * 1000)
                self.returned_ms.append((returned - started) * 1000)
            time.sleep(max(0, arrived + REPLY_S - time.perf_counter()) + REDRAW_S)
        self.texts.append(text)

    def count_misses(self, prompts):
        return sum(prompts.count(text) != 1 for text in self.texts)


def poll_api(sandbox, path, *words):
    """Poll `path` on CAO's server until the response contains one of `words`."""
    return json.loads(sandbox.run("python", "-IS", "-c", _POLL, API + path, *words).stdout)


def deliver_by_command(sandbox, *argv):
    started = time.perf_counter()
    sandbox.run(*argv)
    return started, time.perf_counter()


def deliver_by_cao_command(sandbox, terminal, text):
    poll_api(sandbox, f"/terminals/{terminal['id']}", '"idle"', '"completed"')
    target = ("--terminal", terminal["id"], terminal["tmux_session"])
    return deliver_by_command(sandbox, "cao", "session", "send", "--async", *target, text)


def deliver_by_cao_request(sandbox, terminal, text):
    url = f"{API}/terminals/{terminal['id']}/input?{urlencode({'message': text})}"
    return tuple(map(float, sandbox.run("python", "-IS", "-c", _POST, url).stdout.split()))


DELIVERY_METHODS = {
    "claude": ("CAO's command", deliver_by_cao_command),
    "codex": ("CAO's HTTP API", deliver_by_cao_request),
}


def start_orchestrator(agents, server, installed):
    """Put both tools into the agents' namespace, which has only loopback, and start CAO there."""
    sandbox = agents.sandbox
    for program in (
        FAB_EXECUTABLE,
        *(installed / name for name in ("cao", "cao-server", "python")),
    ):
        agents.write_launcher(program, {})
    # The uid inside the namespace is 1000, and tmux names its socket directory after the uid.
    socket = sandbox.base / "tmux-1000/default"
    if not socket.exists():
        socket.parent.mkdir(mode=0o700)
        socket.symlink_to(server.socket)
    # CAO types into a shell, and a login shell would replace the sandbox's PATH with this
    # machine's.
    server("set-option", "-g", "default-command", "exec sh")
    with (sandbox.base / "cao.log").open("w") as log:
        sandbox.spawn("cao-server", stdout=log, stderr=log)
    poll_api(sandbox, "/health", "ok")


def launch_cao_agent(sandbox, name):
    """Have CAO open the agent in session `cao-NAME`, and return the process that is doing so."""
    model = INTERACTIVE_COMMANDS[name].split()[-1]
    profile = f"---\nname: {name}\ndescription: Bare\nrole: developer\nmodel: {model}\n---\n"
    sandbox.write_file(sandbox.home / f".aws/cli-agent-orchestrator/agent-store/{name}.md", profile)
    launch_args = ("--agents", name, "--provider", PROVIDERS[name], "--session-name", f"cao-{name}")
    return sandbox.spawn("cao", "launch", *launch_args, "--headless", "--auto-approve")


def compare_deliveries(agents, name, pane):
    """Yield rows that compare fab's and CAO's deliveries to the agent `name`."""
    sandbox, arrivals = agents.sandbox, {}

    def build_reply(request):
        arrivals.setdefault(request.prompts[-1], time.perf_counter())
        time.sleep(REPLY_S)
        return TextReply()

    agents.model.script = build_reply
    terminal = poll_api(sandbox, f"/sessions/cao-{name}/terminals", "id")[0]
    label, deliver = DELIVERY_METHODS[name]
    fab_sender = Sender(
        partial(deliver_by_command, sandbox, "fab", "pane", "deliver", pane.id, "--text")
    )
    cao_sender = Sender(partial(deliver, sandbox, terminal))
    deadline = time.monotonic() + BUDGET_PER_AGENT_S
    while len(fab_sender.texts) < 2 or time.monotonic() < deadline:
        for tool, sender in (("fab", fab_sender), ("cao", cao_sender)):
            text = format_prompt_instruction(
                f".fab-dispatch/{tool}-{name}-{len(sender.texts)}/apply-prompt.md"
            )
            sender.send(text, arrivals)
    yield build_comparison_row(
        f"{name}: until the model has it", fab_sender.received_ms, label, cao_sender.received_ms
    )
    yield build_comparison_row(
        f"{name}: until the call returns", fab_sender.returned_ms, label, cao_sender.returned_ms
    )
    prompts = agents.model.prompts
    description = f"{name}: not received exactly once, of {len(fab_sender.texts)}"
    note = f"{label}: {cao_sender.count_misses(prompts)}"
    yield BenchmarkRow(description, [fab_sender.count_misses(prompts)], unit="prompts", note=note)


def build_comparison_row(description, fab_samples, label, cao_samples):
    """Return a row of `fab_samples` whose note compares them with `cao_samples`."""
    row = BenchmarkRow(description, fab_samples)
    row.note = f"{label}: {row.format_samples(cao_samples) or 'nothing arrived'}"
    if fab_samples and cao_samples:
        row.note += (
            f", {statistics.median(cao_samples) / statistics.median(fab_samples):.2g}x fab's time"
        )
    return row


def run_benchmark():
    if unset := [name for name in ("FAB_BENCH_CAO", "FAB_TEST_AGENTS") if not os.environ.get(name)]:
        yield BenchmarkRow(
            "Delivery compared with cli-agent-orchestrator", [], note=f"needs {' and '.join(unset)}"
        )
        return
    with Sandbox() as sandbox, RealAgents(sandbox.create_project()) as agents:
        server = TmuxServer(sandbox, columns=220, rows=50)
        start_orchestrator(agents, server, Path(os.environ["FAB_BENCH_CAO"]).absolute())
        panes = {name: server.open_pane(INTERACTIVE_COMMANDS[name]) for name in PROVIDERS}
        for child in [launch_cao_agent(sandbox, name) for name in PROVIDERS]:
            assert child.wait() == 0, child.stderr.read()
        for name, pane in panes.items():
            yield from compare_deliveries(agents, name, pane)
        fab_samples, cao_samples = (
            [measure_ms(partial(sandbox.run, *subcommand, "--help")) for _ in range(3)]
            for subcommand in (("fab", "pane", "deliver"), ("cao", "session", "send"))
        )
        version = sandbox.run("cao", "--version").stdout.split()[-1]
        yield build_comparison_row(
            "Start-up of the command (`--help`)", fab_samples, f"CAO {version}", cao_samples
        )
