"""The Python API, compared with the equivalent commands of fab-kit."""

import asyncio
import os
import shutil
import time
from unittest.mock import patch

import fab
from bench.harness import PEER, BenchmarkRow, measure_ms
from supervisor.dispatch_paths import Dispatch
from tests.support.sandbox import Sandbox

RUNS = 60


def run_benchmark():
    for change_count in (5, 500):
        with Sandbox() as sandbox, patch.dict(os.environ, sandbox.env, clear=True):
            sandbox.create_project()
            idle_provider = {"headless_command": "true"}
            sandbox.write_config(agent={"workers": "idle"}, providers={"idle": idle_provider})
            for index in range(change_count):
                sandbox.add_change(f"c{index:03}", stage="apply")
            sandbox.commit_all()
            # The worker leaves no result, so c002 stops in its worktree and has two copies to read.
            sandbox.run_fab("run", "c002", code=1)
            yield from asyncio.run(measure_api_calls(sandbox, f"{change_count} changes"))


async def measure_api_calls(sandbox, size):
    """Return a row for each API call. `size` describes the project in the rows' labels."""
    async with fab.open_project(sandbox.root) as project:

        async def compare_call(label, call, args=(), clean_up=None):
            fab_samples, peer_samples = [], []
            for _ in range(RUNS):
                start_s = time.perf_counter()
                await call()
                fab_samples.append((time.perf_counter() - start_s) * 1000)
                if clean_up:
                    await clean_up("c000")
            for _ in range(RUNS if PEER and args else 0):
                peer_samples.append(measure_ms(lambda: sandbox.run(PEER, *args, stdin="Work.")))
                if clean_up:
                    await clean_up("c001")
            return BenchmarkRow(f"API: {label}, {size}", fab_samples[1:], peer_samples[1:])

        async def clear_dispatch(change):
            await project.wait(change, "apply")
            shutil.rmtree(Dispatch(sandbox.root, change, "apply").record_path.parent)

        def start_worker():
            return project.start("c000", "apply", "Work.")

        launch_args = ("dispatch", "start", "c001", "apply", "--headless")
        return [
            await compare_call(
                "`status`", lambda: project.status("c000"), ("status", "progress-map", "c000")
            ),
            await compare_call("`status` in a worktree", lambda: project.status("c002")),
            await compare_call("`start`", start_worker, launch_args, clear_dispatch),
            await compare_call(
                "`start` again", start_worker, launch_args, lambda key: project.wait(key, "apply")
            ),
            await compare_call(
                "`look`",
                lambda: project.look("c000", "apply"),
                ("dispatch", "status", "c001", "apply"),
            ),
        ]
