"""`fab run` and the dispatch commands on inputs ten times the usual size."""

import json

from bench.harness import BenchmarkRow, benchmark_command, measure_ms, select_size
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent


def measure_large_repository(files):
    """Yield the latencies of a run in a repository with `files` files."""
    with Sandbox() as sandbox:
        ScriptedAgent(sandbox.create_project())
        for index in range(files):
            sandbox.write_file(f"lib/{index % 200}/{index}.txt", f"{index}\n" * 20)
        for change in ("ab12", "cd34", "ef56"):
            sandbox.add_change(change, "do-it")
        sandbox.commit_all()
        clone_ms = measure_ms(
            lambda: sandbox.run_git("worktree", "add", "-q", sandbox.base / "plain")
        )
        lines = sandbox.get_output("run", "--all", "--land", "--jobs", 1, "--json").splitlines()
        events = [json.loads(line) for line in lines]

    def measure_gaps_ms(is_start, end_event):
        starts = (n for n, event in enumerate(events) if is_start(event))
        return [
            (
                next(event for event in events[n:] if event["event"] == end_event)["time"]
                - events[n]["time"]
            )
            * 1000
            for n in starts
        ]

    def match_stage_end(*stages):
        return lambda event: event["event"] == "worker-ended" and event["stage"] in stages

    label = f"{files:,} files"
    startup_ms = measure_gaps_ms(lambda event: event["event"] == "run-started", "worker-started")
    note = f"`git worktree add` alone: {clone_ms:,.0f} ms"
    yield BenchmarkRow(f"{label}: `run` to the first worker", startup_ms, note=note)
    yield BenchmarkRow(
        f"{label}: stage to stage",
        measure_gaps_ms(match_stage_end("apply", "review"), "worker-started"),
    )
    yield BenchmarkRow(
        f"{label}: hydrate ends → landed",
        measure_gaps_ms(match_stage_end("hydrate"), "change-landed"),
    )


def measure_many_changes(count):
    """Yield the times of commands in a project with `count` changes."""
    with Sandbox() as sandbox:
        ScriptedAgent(sandbox.create_project())
        for index in range(count):
            sandbox.add_change(f"{index:04}", "do-it", stage="ship" if index else "apply")
        # A year of an event every ten minutes.
        line = '{"cmd":"fab-status","event":"command","ts":"2026-01-01T00:00:00Z"}\n'
        sandbox.write_file("fab/changes/260101-0000-do-it/.history.jsonl", line * 52_560)
        sandbox.commit_all()
        sandbox.run_fab("run", "0000", "--in-place", "--until", "apply")
        for args in (
            ("run", "--all", "--in-place", "--dry-run"),
            ("dispatch", "prompt", "0000", "review"),
            ("dispatch", "explain", "0000", "apply"),
            ("dispatch", "orphans"),
            ("pause", "list"),
            ("verify", "0000"),
            ("top", "--line"),
            ("report",),
        ):
            yield benchmark_command(
                sandbox, *args, label=f"{count:,} changes: `{' '.join(args)}`", runs=7, peer=False
            )
        for name in ("status", "wait", "logs", "kill"):
            args = ("dispatch", name, "0000", "apply")
            yield benchmark_command(
                sandbox, *args, label=f"{count:,} changes: `dispatch {name}`", runs=7
            )
        sandbox.add_change("zzzz", "do-it")
        sandbox.commit_all()
        run_ms = measure_ms(lambda: sandbox.run_fab("run", "zzzz", timeout_s=300))
        yield BenchmarkRow(f"{count:,} changes: one change's `run`, in a worktree", [run_ms])
        finished_ids = (f"{index:04}" for index in range(1, count))
        archive = ("batch", "archive", "--quiet", *finished_ids)
        archive_ms = measure_ms(lambda: sandbox.run_fab(*archive, timeout_s=900))
        yield BenchmarkRow(f"{count:,} changes: `batch archive`, per change", [archive_ms / count])


def run_benchmark():
    for files in select_size((2_000, 20_000), (200,)):
        yield from measure_large_repository(files)
    for count in select_size((50, 5_000), (50,)):
        yield from measure_many_changes(count)
