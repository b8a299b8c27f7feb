"""The operator: a tick over many panes, the latency and CPU use of `wait`, and a long queue."""

import os
import signal
import time
from pathlib import Path
from unittest.mock import patch

import psutil

from bench.harness import FAB_EXECUTABLE, PEER, BenchmarkRow, measure_ms
from fab.operator.records import MonitoredChange
from fab.operator.state import edit_state, get_state_path
from tests.support.autopilot_queue import QueueFixture
from tests.support.sandbox import Sandbox
from tests.support.tmux import TmuxServer

SETTLE_S = 1.0


class MonitoredPanes:
    """Enrolled panes, each on a change in a git worktree of its own."""

    def __init__(self, sandbox):
        self.sandbox, self.server, self.pids = sandbox.create_project(), TmuxServer(sandbox), []
        sandbox.env |= self.server.env
        with patch.dict(os.environ, sandbox.env, clear=True):
            self.path = get_state_path()

    def add_panes(self, size):
        with edit_state(self.path) as state:
            for index in range(len(self.pids), size):
                change, tree = f"c{index:03}", self.sandbox.base / f"c{index:03}"
                self.sandbox.run_git("worktree", "add", "-q", "--detach", tree)
                self.prepare_status_file(change, "apply").rename(self.get_status_path(change))
                (tree / ".fab-status.yaml").symlink_to(
                    self.get_status_path(change).relative_to(tree)
                )
                pane = self.server.open_pane("sleep 100000", cwd=tree)
                self.pids.append(pane.pid)
                state.monitored[change] = MonitoredChange(
                    pane.id, str(self.sandbox.root), "main", "apply"
                )

    def prepare_status_file(self, change, stage):
        """Write a status file that can later be renamed over the current one."""
        self.get_status_path(change).parent.mkdir(exist_ok=True)
        return self.sandbox.add_change(change, "x", stage) / ".status.yaml"

    def get_status_path(self, change):
        return Path(f"{self.sandbox.base}/{change}/fab/changes/260101-{change}-x/.status.yaml")

    def measure_tick(self, peer_runs):
        fab_samples, peer = [], []
        for _ in range(5):
            fab_samples.append(
                measure_ms(lambda: self.sandbox.run_fab("operator", "tick-start", "--diff"))
            )
            if PEER and len(peer) < peer_runs:
                peer.append(
                    measure_ms(lambda: self.sandbox.run(PEER, "pane", "map", "--all-sessions"))
                )
        label = f"`operator tick-start --diff`, {len(self.pids)} panes"
        return BenchmarkRow(label, fab_samples, peer, note="the peer's `pane map`")

    def measure_wake_latency(self, cause, expected):
        wait_process = self.sandbox.spawn(FAB_EXECUTABLE, "operator", "wait")
        time.sleep(SETTLE_S)
        start = time.perf_counter()
        cause()
        report, errors = wait_process.communicate()
        elapsed_ms = (time.perf_counter() - start) * 1000
        assert expected in report, report + errors
        return elapsed_ms

    def measure_stage_wake_latency(self, index):
        change = f"c{index:03}"
        new = self.prepare_status_file(change, "review")
        return self.measure_wake_latency(
            lambda: new.rename(self.get_status_path(change)), "stage_advance"
        )

    def measure_exit_wake_latency(self, index):
        expected = f"pane_death\n      change: c{index:03}"
        return self.measure_wake_latency(
            lambda: os.kill(self.pids[index], signal.SIGKILL), expected
        )

    def measure_idle_cpu(self, seconds=10):
        wait_process = self.sandbox.spawn(FAB_EXECUTABLE, "operator", "wait")
        time.sleep(SETTLE_S * 1.5)
        processes = psutil.Process(wait_process.pid), psutil.Process(self.server.pid)
        before = sum(sum(process.cpu_times()[:4]) for process in processes)
        time.sleep(seconds)
        cpu_used = sum(sum(process.cpu_times()[:4]) for process in processes) - before
        wait_process.kill()
        return cpu_used / seconds * 100


def measure_dependency_chains(mode):
    """Time the autopilot on ten chains of four changes, each with three one-second stages."""
    with Sandbox() as sandbox:
        queue = QueueFixture(sandbox.create_project())
        for stage in ("apply", "review", "hydrate"):
            queue.agent.set_script(f"any.{stage}", "sleep 1 & make_edits; wait; write_success")
        chain_steps = [(chain, link) for link in range(4) for chain in range(10)]
        queue.start_queue(
            *(f"c{c}l{n}:c{c}l{n - 1}" if n else f"c{c}l0" for c, n in chain_steps), mode=mode
        )
        elapsed_s = measure_ms(lambda: queue("run", "--jobs", "10")) / 1000
        assert len(queue.state.autopilot.completed) == 40
    label = f"`autopilot run`, 40 changes in 10 chains, {mode}, no origin"
    return BenchmarkRow(
        label, [elapsed_s], unit="s", note=f"{elapsed_s / 12:.2f}x the critical path"
    )


def run_benchmark():
    yield measure_dependency_chains("cherry-pick-ladder")
    with Sandbox() as sandbox:
        monitored_panes = MonitoredPanes(sandbox)
        monitored_panes.add_panes(100)
        yield monitored_panes.measure_tick(peer_runs=5)
        label = "`operator wait`, 100 panes"
        yield BenchmarkRow(
            f"{label}: a stage changes",
            [monitored_panes.measure_stage_wake_latency(n) for n in range(5)],
        )
        yield BenchmarkRow(
            f"{label}: a pane dies",
            [monitored_panes.measure_exit_wake_latency(n) for n in range(5)],
        )
        note = "with its tmux clients and the server"
        yield BenchmarkRow(
            f"{label}: idle", [monitored_panes.measure_idle_cpu()], unit="% CPU", note=note
        )
        monitored_panes.add_panes(500)
        yield monitored_panes.measure_tick(peer_runs=1)
