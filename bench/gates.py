"""The time that fab's gates add to a hand-off, from the events of a run without verification."""

import json
from collections import defaultdict

from bench.harness import BenchmarkRow, select_size
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent

CHANGES = select_size(10, 2)


def measure_gates_ms(sandbox):
    """Return each stage's times from `worker-ended` to `stage-finished`."""
    samples, end_times = defaultdict(list), {}
    for event in map(
        json.loads, sandbox.get_output("run", "--all", "--jobs", 1, "--json").splitlines()
    ):
        key = event.get("change"), event.get("stage")
        if event["event"] == "worker-ended":
            end_times[key] = event["time"]
        elif event["event"] == "stage-finished" and key in end_times:
            samples[event["stage"]].append((event["time"] - end_times[key]) * 1000)
    return samples


def run_benchmark():
    for files in select_size((200, 2_000, 20_000), (200,)):
        with Sandbox() as sandbox:
            ScriptedAgent(sandbox.create_project())
            for index in range(files):
                sandbox.write_file(f"lib/{index % 200}/{index}.txt", f"{index}\n" * 20)
            for index in range(CHANGES if files < 10_000 else 3):
                sandbox.add_change(f"c{index:03}", "do-it")
            sandbox.commit_all()
            for stage, samples in measure_gates_ms(sandbox).items():
                yield BenchmarkRow(f"Gates after {stage}, {files:,} files", samples)
