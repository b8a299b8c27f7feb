"""Setting up a repository and keeping it in sync. The peer's workflow binary does neither."""

from bench.harness import BenchmarkRow, benchmark_command, measure_ms
from tests.support.sandbox import Sandbox

EVERY_TARGET = {"FAB_AGENTS": "claude opencode"}


def measure_first_init(files, runs):
    with Sandbox() as sandbox:
        sandbox.run_git("init", "-q")
        for index in range(files):
            sandbox.write_file(f"part{index % 20}/area{index % 500}/file{index}.py", "")
        sandbox.commit_all()
        samples = []
        for _ in range(runs):
            samples.append(measure_ms(lambda: sandbox.run_fab("init", env=EVERY_TARGET)))
            sandbox.run_git("clean", "-qfdx")
        return BenchmarkRow(
            f"`init`, three skill directories, {files:,} files in the repository", samples
        )


def run_benchmark():
    yield measure_first_init(10, runs=15)
    yield measure_first_init(50_000, runs=5)
    with Sandbox() as sandbox:
        sandbox.run_git("init", "-q")
        sandbox.run_fab("init", env=EVERY_TARGET)
        for command in ("sync", "upgrade-repo", "doctor"):
            yield benchmark_command(sandbox, command, runs=15, peer=False, env=EVERY_TARGET)
