"""`fab run`, `fab report` and `fab top --line` among 5,000 changes, against release 0.1.0.

Each release has a project of its own, and they alternate so that drift cancels out.
"""

from contextlib import ExitStack
from statistics import median

from bench.harness import BenchmarkRow, measure_ms, select_size
from tests.stored.release import export_release
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent

COLUMN_TITLES = ("fab", "fab 0.1.0", "fab's lead")
CHANGE_COUNT = select_size(5000, 50)
RUNS = select_size(5, 1)


def populate_project(sandbox, finished_count):
    """Create `finished_count` finished changes, and one new change for each run."""
    ScriptedAgent(sandbox.create_project())
    for index in range(finished_count):
        sandbox.add_change(f"{index:04}", "do-it", stage="ship")
    for index in range(RUNS + 1):
        sandbox.add_change(f"z{index:03}", "do-it")
    sandbox.commit_all()


def measure_command(projects, *args):
    """Return the first time of each project, and the later times. `args` may contain `{index}`."""
    samples = [[] for _ in projects]
    for index in range(RUNS + 1):
        for times, (sandbox, program) in zip(samples, projects, strict=True):
            argv = (program, *(arg.format(index=index) for arg in args))
            times.append(measure_ms(lambda s=sandbox, a=argv: s.run(*a, timeout_s=600)))
    return [times[0] for times in samples], [times[1:] for times in samples]


def run_benchmark():
    with ExitStack() as stack:
        new, old, empty = (stack.enter_context(Sandbox()) for _ in range(3))
        for sandbox, count in ((new, CHANGE_COUNT), (old, CHANGE_COUNT), (empty, 0)):
            populate_project(sandbox, count)
        projects = ((new, "fab"), (old, export_release(old.base / "release")))
        size = f"{CHANGE_COUNT:,} changes"
        _, (*samples, empty_samples) = measure_command(
            (*projects, (empty, "fab")), "run", "z{index:03}"
        )
        checkout_ms = measure_ms(lambda: new.run_git("worktree", "add", "-q", new.base / "plain"))
        new.run_git("worktree", "remove", new.base / "plain")
        note = (
            f"goal 5x; {median(empty_samples):,.0f} ms with no other changes; "
            f"`git worktree add` alone: {checkout_ms:,.0f} ms"
        )
        yield BenchmarkRow(f"One change's `run`, {size}", *samples, note=note)
        for args, goal in ((("report",), "5x"), (("top", "--line"), "10x")):
            (first_ms, _), samples = measure_command(projects, *args)
            note = f"goal {goal}; {first_ms:,.0f} ms with no index yet"
            yield BenchmarkRow(f"`{' '.join(args)}`, {size}", *samples, note=note)
