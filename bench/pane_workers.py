"""Pane workers: the latency of `wait`, and the time to deliver prompts to twenty panes."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from bench.harness import PEER, TOOLS, BenchmarkRow, measure_ms
from tests.support.sandbox import Sandbox
from tests.support.tmux import TmuxServer, TuiAgent

SAMPLE_COUNT = 4
PANE_COUNT = 20
# fab-kit polls every two seconds, so the events are spread evenly over one polling interval.
PERIOD_S = 2.0


def set_up_project(sandbox, command, count=1):
    """Create `count` changes whose pane worker is `command`. Return the ids and tmux variables."""
    ids = [f"c{index:03}" for index in range(count)]
    sandbox.create_project()
    for change in ids:
        sandbox.add_change(change, f"task-{change}", stage="apply")
    providers = {"scripted": {"interactive_command": command}}
    sandbox.write_config(agent={"workers": "scripted"}, providers=providers)
    sandbox.commit_all()
    return ids, {"TMUX": TmuxServer(sandbox).env["TMUX"]}


def measure_wake_latency(sandbox, tool, env, state, delay_s):
    """Return the ms from a worker reaching `state`, after `delay_s`, to the exit of `wait`."""
    names = ("c000", "apply")
    sandbox.run(tool, "dispatch", "open", *names, stdin="Work.", env=env)
    status = json.loads(sandbox.run(tool, "dispatch", "status", *names, "--json", env=env).stdout)
    wait_process = sandbox.spawn(tool, "dispatch", "wait", *names, env=env)
    time.sleep(delay_s)
    start = time.perf_counter()
    if state == "done":
        sandbox.write_file(".fab-dispatch/c000/apply-result.yaml", "status: success\n")
    else:
        os.kill(status["pane_pid"], signal.SIGKILL)
    output = wait_process.communicate()[0]
    elapsed_ms = (time.perf_counter() - start) * 1000
    assert output == f"{state}\n"
    sandbox.run(tool, "dispatch", "kill", *names, env=env)
    return elapsed_ms


def measure_pane_startup(drive_changes):
    """Return the ms that `drive_changes` takes to open every pane and deliver to it."""
    with Sandbox() as sandbox:
        agent = TuiAgent(sandbox)
        ids, env = set_up_project(sandbox, agent.command, PANE_COUNT)
        elapsed_ms = measure_ms(lambda: drive_changes(sandbox, ids, env))
        assert len(set(agent.submitted)) == len(agent.submitted) == PANE_COUNT
        return elapsed_ms


def drive_with_run(sandbox, ids, env):
    """Start `fab run --pane`, and return once every change's prompt is delivered."""
    options = ("--all", "--pane", "--json", "--in-place", "--jobs", PANE_COUNT)
    events = map(json.loads, sandbox.spawn("fab", "run", *options, env=env).stdout)
    delivered = (event for event in events if event["event"] == "prompt-delivered")
    for _ in ids:
        next(delivered)


def create_peer_driver(concurrency):
    """Return a function that opens and delivers with `concurrency` fab-kit commands at a time."""

    def drive_changes(sandbox, ids, env):
        def run_subcommand(name, change):
            return sandbox.run(
                PEER, "dispatch", name, change, "apply", stdin="Work.", env=env
            ).stdout

        def deliver_prompt(change):
            while run_subcommand("ready", change) != "ready\n":
                time.sleep(0.1)
            run_subcommand("deliver", change)

        with ThreadPoolExecutor(concurrency) as pool:
            list(pool.map(lambda change: run_subcommand("open", change), ids))
            list(pool.map(deliver_prompt, ids))

    return drive_changes


def run_benchmark():
    for state, label in (("done", "result written"), ("orphaned", "pane dies")):
        samples = {}
        for name, tool in TOOLS.items():
            delays_s = [0.6 + PERIOD_S * (n + 0.5) / SAMPLE_COUNT for n in range(SAMPLE_COUNT)]
            with Sandbox() as sandbox:
                _, env = set_up_project(sandbox, "sleep 1000")
                delays_s = delays_s if name == "peer" else [0.6] * 2 * SAMPLE_COUNT
                samples[name] = [
                    measure_wake_latency(sandbox, tool, env, state, delay_s) for delay_s in delays_s
                ]
        yield BenchmarkRow(
            f"Pane worker: {label} → `wait` has exited", samples["fab"], samples.get("peer")
        )
    fab_samples = [measure_pane_startup(drive_with_run) for _ in range(2)]
    for concurrency, description in (
        (1, "one after another"),
        (PANE_COUNT, "all at once, from a script"),
    ):
        peer_samples = [measure_pane_startup(create_peer_driver(concurrency))] if PEER else None
        if peer_samples or concurrency == 1:
            label = f"{PANE_COUNT} panes from open to delivered, one `fab run`"
            yield BenchmarkRow(
                label,
                fab_samples,
                peer_samples,
                note=f"the peer's commands {description}" if peer_samples else "",
            )
