"""`fab top`, `fab events` and `fab report` over 500 changes and a year of events."""

import json
import time

import psutil

from bench.harness import BenchmarkRow, benchmark_command, measure_ms
from tests.support.sandbox import Sandbox, wait_until
from tests.support.scripted_agent import ScriptedAgent
from tests.support.tmux import TmuxServer

CHANGES, WORKERS, EVENTS = 500, 10, 500_000
IDLE_S = 20


def run_benchmark():
    with Sandbox() as sandbox:
        sandbox.create_project()
        agent = ScriptedAgent(sandbox)
        agent.set_script("any.apply", "exec sleep 600")
        for index in range(CHANGES):
            sandbox.add_change(f"c{index:03}", stage="apply")
        sandbox.commit_all()
        write_event_history(sandbox)
        for index in range(WORKERS):
            sandbox.run_fab(
                "dispatch", "start", f"c{index:03}", "apply", "--headless", stdin="Work."
            )
        size = f"{CHANGES} changes"
        yield benchmark_command(
            sandbox, "top", "--json", label=f"`top --json`, {size}", runs=5, peer=False
        )
        yield benchmark_command(
            sandbox, "top", "--line", label=f"`top --line`, {size}", runs=5, peer=False
        )
        label = f"`events --since 1h`, of {EVENTS:,}"
        yield benchmark_command(sandbox, "events", "--since", "1h", label=label, runs=5, peer=False)
        page = ("report", "--html", sandbox.base / "report.html")
        yield benchmark_command(
            sandbox, *page, label=f"`report --html`, {size}", runs=2, peer=False
        )
        yield from measure_live_display(sandbox)


def write_event_history(sandbox):
    now = time.time()
    times = (now - (EVENTS - index) * 365 * 86400 / EVENTS for index in range(EVENTS))
    lines = (
        json.dumps({"time": timestamp, "event": "notice", "message": "x" * 150})
        for timestamp in times
    )
    sandbox.write_file(".fab-run/events.jsonl", "\n".join(lines) + "\n")


def measure_live_display(sandbox):
    server = TmuxServer(sandbox, columns=120, rows=40)
    pane = server.open_pane("fab top")
    server.wait_for_text(pane.id, f"{WORKERS} running")
    process = psutil.Process(pane.pid)
    time.sleep(2)
    before_s = sum(process.cpu_times()[:4])
    time.sleep(IDLE_S)
    cpu_percent = (sum(process.cpu_times()[:4]) - before_s) / IDLE_S * 100
    label = f"`top` at rest, {CHANGES} changes, {WORKERS} running"
    yield BenchmarkRow(
        label, [cpu_percent], unit="% CPU", note=f"{process.memory_info().rss >> 20} MB"
    )
    samples = []
    for index in range(1, 9):
        sandbox.write_file(f"fab/changes/260101-c{CHANGES - index}-add-thing/.status.yaml", "{")
        samples.append(
            measure_ms(
                lambda n=index: wait_until(lambda: f"{n} need" in server.capture_screen(pane.id))
            )
        )
        time.sleep(0.5)
    yield BenchmarkRow(f"A file changes → `top` shows it, {CHANGES} changes", samples)
