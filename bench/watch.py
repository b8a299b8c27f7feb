"""`fab run --watch`: its CPU use when idle, and how soon it takes up each kind of input.

A latency starts when the input's file has been written, so it excludes the start-up of the command
that would write it. The input is taken up when the run next writes that change's run state. The
change has started once its worktree is ready.
"""

import json
import time
from collections import defaultdict

from bench.harness import BenchmarkRow, select_size
from bench.workers import measure_idle_cost
from fab.change.resolve import resolve_change
from fab.project import Project
from fab.run_state.approvals import approve_change
from fab.run_state.questions import record_answer
from fab.run_state.requests import RequestKind, submit_request
from fab.run_state.store import get_run_state_path
from tests.support.sandbox import Sandbox, wait_until
from tests.support.scripted_agent import ScriptedAgent


def wait_for_event(sandbox, change_id, since_s, name):
    """Return the time of the first event about `change_id` after `since_s`, of the type `name`."""
    path = sandbox.root / ".fab-run/events.jsonl"

    def find_event_time():
        lines = path.read_text().split("\n")[:-1] if path.exists() else ()
        times = (
            event["time"]
            for event in map(json.loads, lines)
            if event.get("change") == change_id and event["event"] == name
        )
        return next((time_s for time_s in times if time_s > since_s), None)

    return wait_until(find_event_time, 300)


def read_mtime(path):
    return path.stat().st_mtime if path.exists() else None


def measure_inputs_ms(sandbox, agent, change_id, directory):
    """Yield the latency of each input that one change needs on its way to landing."""
    project = Project(sandbox.root)
    state_path = get_run_state_path(project, change_id)
    agent.set_script(f"{change_id}.apply.1", "write_result 'status: paused' 'question: Which?'")
    agent.set_script(f"{change_id}.apply.2", "write_result 'status: failure' 'reason: No.'")

    def get_change():
        return resolve_change(project, change_id)

    inputs = {
        "A new change": lambda: (sandbox.base / directory.name).rename(directory),
        "An answer": lambda: record_answer(get_change(), "That one."),
        "A retry": lambda: submit_request(project, change_id, RequestKind.RETRY),
        "An approval": lambda: approve_change(get_change()),
    }
    for label, write_input in inputs.items():
        time.sleep(0.3)
        since_s, previous_mtime_s = time.time(), read_mtime(state_path)
        write_input()
        start_s = time.time()
        while read_mtime(state_path) == previous_mtime_s and time.time() < start_s + 60:
            time.sleep(0.001)
        yield f"{label}: taken up", (time.time() - start_s) * 1000
        started_s = wait_for_event(sandbox, change_id, since_s, "change-started")
        yield f"{label}: change started", (started_s - start_s) * 1000
        end_event = "change-finished" if label == "An approval" else "change-stopped"
        wait_for_event(sandbox, change_id, since_s, end_event)


def run_benchmark():
    with Sandbox() as sandbox:
        agent = ScriptedAgent(sandbox.create_project(), run={"require_approval": True})
        for index in range(finished_count := select_size(50, 5)):
            sandbox.add_change(f"{index:04}", "do-it", stage="ship")
        sandbox.commit_all()
        new_changes = {
            f"c{index:03}": sandbox.add_change(f"c{index:03}", "do-it")
            for index in range(select_size(10, 2))
        }
        for directory in new_changes.values():
            directory.rename(sandbox.base / directory.name)
        run = sandbox.spawn("sh", "-c", "exec fab run --all --land --watch >/dev/null")
        wait_until((sandbox.root / ".fab-run/events.jsonl").exists, 60)
        samples = defaultdict(list)
        for change_id, directory in new_changes.items():
            for label, latency_ms in measure_inputs_ms(sandbox, agent, change_id, directory):
                samples[label].append(latency_ms)
        for label, latencies_ms in samples.items():
            yield BenchmarkRow(label, latencies_ms, note="goal: 100 ms" * ("taken up" in label))
        _, cpu_percent = measure_idle_cost([run.pid], select_size(60, 10))
        label = f"Idle CPU among {finished_count} changes"
        yield BenchmarkRow(label, [cpu_percent], unit="%", note="goal: 0.5%")
