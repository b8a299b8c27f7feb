"""The time that the sandbox adds to a hand-off, which includes one launch and one collection."""

from statistics import median

from bench.harness import TOOLS, BenchmarkRow, select_size
from bench.workers import measure_stage_handoffs

COLUMN_TITLES = ("with a sandbox", "without", "ratio")


def run_benchmark():
    """Alternate the two modes, with stages far enough apart that hand-offs seldom overlap."""
    samples, count = {"required": [], "none": []}, select_size(8, 3)
    for _ in range(select_size(3, 1)):
        for mode, times_ms in samples.items():
            times_ms += measure_stage_handoffs(TOOLS["fab"], count / 2, count, sandbox_mode=mode)
    added_ms = median(samples["required"]) - median(samples["none"])
    note = f"{added_ms:+.1f} ms; goal: 50 ms"
    yield BenchmarkRow("Stage ends → next starts", *samples.values(), note=note)
