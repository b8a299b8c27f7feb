"""Deliveries to the real agent CLIs: `python -m bench.deliveries [AGENT...]`, as root.

Needs FAB_TEST_AGENTS, and uses the `tmux` and `node` that are first on PATH. Each agent is
restarted for every ten deliveries, the first of which follows the spawn at once. A text counts as
exactly once when the delivery succeeded and the mock model received that text, unchanged, once.
"""

import argparse
import os
import statistics
import sys
import time
from contextlib import suppress

import anyio

from readiness.delivery import deliver_text
from readiness.errors import PaneError
from readiness.input_text import format_prompt_instruction
from supervisor.system.processes import get_process_identity
from supervisor.system.termination import terminate_process_tree
from tests.support.real_agents import INTERACTIVE_COMMANDS, RealAgents
from tests.support.sandbox import Sandbox, wait_until
from tests.support.tmux import TmuxServer, wait_for_pane_ready

COMMANDS = INTERACTIVE_COMMANDS | {"kimi": "kimi", "opencode": "opencode"}
DELIVERIES_PER_SPAWN = 10


def build_delivery_text(index):
    """Return a prompt pointer, a long text (1 in 5), or one with special characters (1 in 10)."""
    line = format_prompt_instruction(f".fab-dispatch/n{index:03}/apply-prompt.md")
    if index % 5 == 2:
        return f"{line} Also {' '.join(f'src/part{part}.py' for part in range(18))}"
    return f'-n {line} "é" 日本語 #{{pid}};' if index % 10 == 5 else line


async def terminate_pane(pane):
    await terminate_process_tree(filter(None, [get_process_identity(pane.pid)]), grace_s=0.5)


async def measure_deliveries(name, count, columns, busy_loop_count):
    """Deliver `count` texts to the agent `name`, in a pane that is `columns` wide."""
    with Sandbox() as sandbox, RealAgents(sandbox.create_project()) as agents:
        server = TmuxServer(sandbox, columns=columns, rows=30)
        if name == "kimi":
            # This agent's trust can be set only through its dialog, so accept the dialog.
            pane = server.open_pane(COMMANDS[name])
            assert "Trust" in (await wait_for_pane_ready(pane)).snippet
            server("send-keys", "-t", pane.id, "Enter")
            await wait_for_pane_ready(pane)
            await terminate_pane(pane)
        for _ in range(busy_loop_count):
            sandbox.spawn("sh", "-c", "while :; do :; done")
        succeeded, first_s, later_s, loads = [], [], [], []
        for index in range(count):
            text, is_first_after_spawn = (
                build_delivery_text(index),
                index % DELIVERIES_PER_SPAWN == 0,
            )
            started = time.perf_counter()
            if is_first_after_spawn:
                pane = server.open_pane(COMMANDS[name], keep_screen=True)
            try:
                await deliver_text(pane, text)
                (first_s if is_first_after_spawn else later_s).append(time.perf_counter() - started)
                succeeded.append(text)
                with suppress(AssertionError):
                    wait_until(lambda text=text: text in agents.model.prompts)
            except PaneError as error:
                print(f"{name} {index}: {error}\n{error.snippet}", file=sys.stderr)
            loads.append(os.getloadavg()[0])
            if (index + 1) % DELIVERIES_PER_SPAWN == 0:
                await terminate_pane(pane)
        received = agents.model.prompts
        if received != succeeded:
            print(f"{name}: {set(received) ^ set(succeeded)}", file=sys.stderr)
        exactly_once_count = sum(received.count(text) == 1 for text in succeeded)
        return [
            name,
            sandbox.run("tmux", "-V").stdout.split()[1],
            f"{exactly_once_count}/{count}",
            count - len(succeeded),
            len(received) - exactly_once_count,
            f"{statistics.median(first_s or [0]):.1f} s",
            f"{statistics.median(later_s or [0]):.2f} s",
            f"{statistics.mean(loads):.1f}",
        ]


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(COMMANDS))
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--columns", type=int, default=40)
    parser.add_argument("--spinners", type=int, default=os.cpu_count(), help="busy loops to add")
    options = parser.parse_args()
    print("| Agent | tmux | Exactly once | Failed | Other prompts | From spawn | Later | Load |")
    print("|---" * 8 + "|")
    for name in options.agents:
        cells = await measure_deliveries(name, options.count, options.columns, options.spinners)
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    anyio.run(main)
