"""One night's queue, with this commit and the released one: `python -m bench overnight REPOSITORY`.

The repository's last commits and some wrong changes go through `fab add` and `fab run --all
--land`, with scripted workers that misbehave, an outage, a usage limit, a flaky test, an edit of
the checkout and two kills. Only `run.stall` differs from its default, by --time-scale. It exits 1
if this commit misses a goal other than the makespan, and 2 if the repository cannot be replayed.
"""

import argparse
import math
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from bench.overnight_measures import COLUMN_TITLES, MAKESPAN_GOAL, measure_night
from bench.overnight_project import (
    add_changes,
    create_project,
    edit_checkout,
    read_history,
    write_worker_settings,
)
from bench.overnight_scenario import (
    DEFECTS,
    FAULT_RATES,
    FLAKY_RATE,
    compute_lower_bound,
    create_scenario,
)
from bench.replay import add_repository_arguments
from bench.replay_history import ReplayError
from tests.stored.release import RELEASED_COMMIT, export_release
from tests.support.sandbox import Sandbox, wait_until

CURRENT_VERSION = "current"
_MAX_PRINTED_CASES = 5


@dataclass
class RunRecord:
    """What the benchmark observed of the `fab run` processes. `start_s` is an epoch time."""

    start_s: int
    makespan_s: float = 0.0
    kill_count: int = 0
    errors: list[str] = field(default_factory=list)


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m bench overnight", description=__doc__)
    add_repository_arguments(parser)
    parser.add_argument("--changes", type=int, default=50, help="with the wrong ones (default 50)")
    parser.add_argument("--wrong", type=int, default=len(DEFECTS), help="wrong changes (default 5)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="a night for each")
    parser.add_argument(
        "--time-scale",
        type=float,
        default=0.02,
        help="the factor for the workers' durations, the downtimes and run.stall (default 0.02)",
    )
    parser.add_argument("--parallel", type=int, default=1, help="nights at a time (default 1)")
    parser.add_argument("--no-release", action="store_true", help=f"skip {RELEASED_COMMIT}")
    args = parser.parse_args(argv)
    if not 0 <= args.wrong < args.changes:
        parser.error("--wrong must be at least 0, and less than --changes")
    if min(args.jobs, args.parallel) < 1 or not 0 < args.time_scale < math.inf:
        parser.error("--jobs, --parallel and --time-scale must be positive")
    return args


def run_queue(sandbox, scenario, jobs, start_s):
    """Run the queue from the epoch time `start_s`, with the scenario's kills and edit."""
    record, stderr_path = RunRecord(start_s), sandbox.base / "stderr.log"
    timeout_s = 600 + 10 * compute_lower_bound(scenario.changes, jobs, scenario.downtimes.values())

    def start_run():
        with stderr_path.open("a") as stderr:
            command = ("fab", "run", "--all", "--land", "--jobs", jobs, "--json")
            return sandbox.spawn(*command, stdout=subprocess.DEVNULL, stderr=stderr)

    def wait_for_exit(time_s):
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, start_s + time_s - time.time()))
        if process.returncode is not None and not record.makespan_s:
            record.makespan_s = time.time() - start_s
        return process.returncode is not None

    time.sleep(max(0, start_s - time.time()))
    process = start_run()
    actions = [(scenario.edit_time_s, "edit"), *((each, "kill") for each in scenario.kill_times_s)]
    for time_s, action in sorted(actions):
        has_exited = wait_for_exit(time_s)
        if action == "edit":
            wait_until(lambda: edit_checkout(sandbox))
        elif not has_exited:
            process.kill()
            process.wait()
            record.kill_count += 1
            process = start_run()
    if not wait_for_exit(timeout_s):
        record.makespan_s = timeout_s
        record.errors.append(f"still running after {timeout_s:.0f} s")
    elif process.returncode not in (0, 1) or "Traceback" in stderr_path.read_text():
        record.errors.append(f"exit {process.returncode}: {stderr_path.read_text()[-2000:]}")
    sandbox.kill_processes()
    return record


def run_night(args, history, seed, release_program):
    """Return the measures of one seed, for `release_program` or, if it is None, this commit."""
    scenario = create_scenario(history.dependencies, args.wrong, seed, args.jobs, args.time_scale)
    has_intake = release_program is None
    with Sandbox() as sandbox:
        if release_program:
            (sandbox.bin / "fab").symlink_to(release_program)
        create_project(sandbox, args, history, scenario)
        ids = add_changes(sandbox, args, history, scenario, has_intake=has_intake)
        start_s = math.ceil(time.time())
        write_worker_settings(sandbox, history, scenario, start_s)
        run = run_queue(sandbox, scenario, args.jobs, start_s)
        measures = measure_night(
            sandbox, history, scenario, ids, run, jobs=args.jobs, has_intake=has_intake
        )
        if args.keep:
            directory = f"{args.keep}/{CURRENT_VERSION if has_intake else RELEASED_COMMIT}-{seed}"
            shutil.copytree(sandbox.base, directory, symlinks=True, dirs_exist_ok=True)
    return measures


def print_details(version, seed, measures):
    counts = ", ".join(f"{count} {name}" for name, count in measures.fault_counts.items())
    print(f"\n{version}, seed {seed}: {counts}")
    for name, cases in measures.failures.items():
        if cases:
            print(f"  {name}: {len(cases)}", *cases[:_MAX_PRINTED_CASES], sep="\n    ")


def run_nights(sandbox, args):
    """Print the report, and return whether this commit had no failure."""
    history = read_history(sandbox, args)
    programs = {CURRENT_VERSION: None}
    if not args.no_release:
        programs[RELEASED_COMMIT] = export_release(sandbox.base / "release")
    rates = ", ".join(f"{name} {rate:.0%}" for name, rate in FAULT_RATES.items())
    print(
        f"{len(history.commits)} commits after {history.base_sha[:8]} and {args.wrong} wrong "
        f"changes; {args.jobs} jobs; time scale {args.time_scale}\n"
        f"Of the commits: {rates}. Of the verifications: flaky {FLAKY_RATE:.0%}.\n\n"
        f"| Version | Seed | {' | '.join(COLUMN_TITLES)} |\n{'|---' * (len(COLUMN_TITLES) + 2)}|",
        flush=True,
    )
    results = {}
    with ThreadPoolExecutor(args.parallel) as executor:
        nights = {
            (version, seed): executor.submit(run_night, args, history, seed, program)
            for seed in args.seeds
            for version, program in programs.items()
        }
        for (version, seed), night in nights.items():
            results[version, seed] = measures = night.result()
            print(f"| {version} | {seed} | {' | '.join(measures.get_cells())} |", flush=True)
    for (version, seed), measures in results.items():
        print_details(version, seed, measures)
    current = [each for (version, _), each in results.items() if version == CURRENT_VERSION]
    fast_count = sum((each.ratio or math.inf) <= MAKESPAN_GOAL for each in current)
    print(f"\nwithin {MAKESPAN_GOAL}x of the lower bound: {fast_count} of {len(current)} seeds")
    return not any(cases for each in current for cases in each.failures.values())


def main(argv):
    args = parse_arguments(argv)
    with Sandbox() as sandbox:
        try:
            return 0 if run_nights(sandbox, args) else 1
        except ReplayError as error:
            print(f"overnight: {error}", file=sys.stderr)
            return 2
