"""Shared code of the benchmarks: the tools to compare, timing, and the result table."""

import os
import statistics
import sys
import time
from dataclasses import dataclass

from tests.support.sandbox import FAB_EXECUTABLE

PEER = os.environ.get("FAB_PEER")
TOOLS = {"fab": str(FAB_EXECUTABLE)} | ({"peer": PEER} if PEER else {})
IMPORT_BASELINE = (sys.executable, "-c", "import typer, ruamel.yaml")


def select_size(full, short):
    """Return `short` if FAB_BENCH_SHORT is set, which checks that a benchmark runs, else `full`."""
    return short if os.environ.get("FAB_BENCH_SHORT") else full


@dataclass
class BenchmarkRow:
    """One line of the table. `ours` and `peer` are samples in `unit`."""

    label: str
    ours: list[float]
    peer: list[float] | None = None
    unit: str = "ms"
    note: str = ""

    def get_cells(self):
        """Return the row's cells: label, both tools' figures, speed-up and note."""
        ratio = ""
        if self.peer and statistics.median(self.ours):
            speedup = statistics.median(self.peer) / statistics.median(self.ours)
            ratio = f"{1 / speedup if self.unit.endswith('/s') else speedup:.3g}x"
        return [
            self.label,
            self.format_samples(self.ours),
            self.format_samples(self.peer),
            ratio,
            self.note,
        ]

    def format_samples(self, samples):
        """Format the median of `samples`, with the 99th percentile if there are several."""
        if not samples:
            return ""
        median = f"{statistics.median(samples):,.{2 if max(samples) < 10 else 1}f} {self.unit}"
        if len(samples) == 1:
            return median
        p99 = sorted(samples)[min(len(samples) - 1, int(len(samples) * 0.99))]
        return f"{median} (p99 {p99:,.1f})"


def measure_ms(action):
    """Call `action`, and return the elapsed milliseconds."""
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def benchmark_command(sandbox, *args, label=None, runs=30, peer=True, **options):
    """Time a command `runs` times, alternating with fab-kit and the baseline to cancel drift."""
    commands = {name: (tool, *args) for name, tool in TOOLS.items() if peer or name == "fab"}
    samples = {name: [] for name in (*commands, "floor")}
    for _ in range(select_size(runs, 1) + 1):
        for name, argv in commands.items():
            samples[name].append(measure_ms(lambda argv=argv: sandbox.run(*argv, **options)))
        samples["floor"].append(measure_ms(lambda: sandbox.run(*IMPORT_BASELINE)))
    fab_ms, baseline_ms = (statistics.median(samples[name][1:]) for name in ("fab", "floor"))
    label = label or f"`{' '.join(map(str, args))}`"
    note = f"{fab_ms / baseline_ms:.2f}x the floor"
    return BenchmarkRow(label, samples["fab"][1:], samples.get("peer", [])[1:], note=note)
