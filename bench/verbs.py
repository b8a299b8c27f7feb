"""The workflow commands as whole processes, and `change list` as a project grows.

The changes are those of the repository in FAB_PEER_REPO, if set, and otherwise generated.
"""

import itertools
import os
import shutil
from pathlib import Path
from statistics import median

from bench.harness import (
    IMPORT_BASELINE,
    TOOLS,
    BenchmarkRow,
    benchmark_command,
    measure_ms,
    select_size,
)
from fab.change.resolve import Change, list_changes, resolve_change
from fab.change.stage_events import fire_event
from fab.change.stages import StageEvent
from fab.config.cascade import load_config
from fab.project import Project
from fab.stage import Stage
from tests.support.sandbox import Sandbox

RUNS = select_size(11, 1)
SIZES = select_size((75, 750, 5000), (75, 750))
PROSE = "A line of the kind that an agent writes, with `code` in it and a reason for it.\n" * 150
ITEMS = "- [x] T001 One step of the work, and the file that it touches <!-- R1 -->\n" * 20


def populate_project(sandbox):
    """Fill a project with 75 changes, and return the newest."""
    sandbox.create_project()
    if source := os.environ.get("FAB_PEER_REPO"):
        shutil.copytree(Path(source, "fab"), sandbox.root / "fab", dirs_exist_ok=True)
    else:
        for index in range(SIZES[0]):
            directory = sandbox.add_change(f"c{index:03}", stage="review-pr")
            sandbox.write_file(
                directory / "intake.md", PROSE + sandbox.read_file(directory / "intake.md")
            )
            sandbox.write_file(
                directory / "plan.md", f"{PROSE}## Tasks\n{ITEMS}## Acceptance\n{ITEMS}"
            )
    return list_changes(Project(sandbox.root))[-1]


def add_changes(project, size):
    existing = list_changes(project)
    for index, model in zip(range(len(existing), size), itertools.cycle(existing)):
        copy = Change(project, f"250101-{index:04}-one-more")
        copy.dir.mkdir()
        # fab caches parsed texts, so identical copies would make it look faster than it is.
        copy.status_path.write_text(f"# {index}\n{model.status_path.read_text()}")


def measure_reversible_command(sandbox, label, args, undo):
    """Time a command that must be undone before it can run again."""
    samples, baseline = {name: [] for name in TOOLS}, []
    for _, (name, tool) in itertools.product(range(RUNS), TOOLS.items()):
        samples[name].append(measure_ms(lambda tool=tool: sandbox.run(tool, *args)))
        undo()
        baseline.append(measure_ms(lambda: sandbox.run(*IMPORT_BASELINE)))
    note = f"{median(samples['fab']) / median(baseline):.2f}x the floor"
    return BenchmarkRow(f"`{label}`", samples["fab"], samples.get("peer"), note=note)


def measure_write_commands(sandbox, change):
    project, config = change.project, load_config(change.project)

    def reset_for_rework():
        fire_event(change, StageEvent.RESET, Stage.REVIEW, config=config)

    def finish_stage():
        fire_event(change, StageEvent.FINISH, Stage.REVIEW, config=config)

    reset_for_rework()
    yield measure_reversible_command(
        sandbox, "status finish", ("status", "finish", change.id, "review"), reset_for_rework
    )
    samples = [
        measure_ms(step)
        for _ in range(select_size(50, 2))
        for step in (finish_stage, reset_for_rework)
    ]
    yield BenchmarkRow("A finish inside `fab run`, git aside", samples[::2])
    archive = ("change", "archive", change.id)

    def undo_archive():
        sandbox.run_git("reset", "-q", "--hard")
        sandbox.run_git("clean", "-qfd", "fab")

    # The ledger takes only a change that is committed.
    sandbox.commit_all()
    sandbox.run_git("update-ref", "refs/remotes/origin/main", "HEAD")
    yield measure_reversible_command(sandbox, "change archive", archive, undo_archive)
    new = ("change", "new", "--slug", "one-more", "--change-id", "zzzz")
    yield measure_reversible_command(
        sandbox, "change new", new, lambda: shutil.rmtree(resolve_change(project, "zzzz").dir)
    )


def measure_ship_commands(sandbox, change):
    sandbox.run_git("update-ref", "refs/remotes/origin/main", "HEAD")
    sandbox.commit_all()
    yield benchmark_command(sandbox, "impact", "origin/main", "HEAD", label="`impact`", runs=RUNS)
    yield benchmark_command(
        sandbox, "pr-meta", change.id, "--type", "feat", label="`pr-meta`", runs=RUNS
    )


def measure_first_listing(sandbox, size):
    """Time `change list` with no status index, as after a clone."""
    environment = {"XDG_CACHE_HOME": str(sandbox.base / f"cache-{size}")}
    samples = (
        [measure_ms(lambda tool=tool: sandbox.run(tool, "change", "list", env=environment))]
        for tool in TOOLS.values()
    )
    return BenchmarkRow(f"`change list`, {size:,} changes, the first time", *samples)


def run_benchmark():
    with Sandbox() as sandbox:
        change = populate_project(sandbox)
        for command_args in (
            "resolve",
            "status current-stage",
            "status plan --json",
            "preflight",
            "score --check-gate",
            "score",
            "log command fab-ff",
            "change switch",
        ):
            yield benchmark_command(
                sandbox, *command_args.split(), change.id, label=f"`{command_args}`", runs=RUNS
            )
        yield from measure_ship_commands(sandbox, change)
        yield from measure_write_commands(sandbox, change)
        for size in SIZES:
            add_changes(change.project, size)
            runs = RUNS if size < 1000 else 3
            yield measure_first_listing(sandbox, size)
            yield benchmark_command(
                sandbox, "change", "list", label=f"`change list`, {size:,} changes", runs=runs
            )
        yield benchmark_command(
            sandbox, "resolve", change.id, label=f"`resolve`, {size:,} changes", runs=RUNS
        )
