"""The chaos run: `python -m bench.chaos [--changes N] [--faults N] [--seed N]`. Linux only.

Three `fab run --land` processes share one repository, with headless, pane and SSH workers. Faults
are injected into them, and the workers perform the actions of chaos_careless.py. The seed
determines the sequence of faults, but not their timing. It exits 1 if an invariant was violated.
"""

import argparse
import contextlib
import json
import random
import shutil
import sys
import time
from collections import Counter

import psutil

from bench import chaos_careless
from bench.chaos_environment import BACKEND_FLAGS, ChaosEnvironment
from bench.chaos_faults import FaultInjector, RunProcess
from bench.landed import find_history_errors
from fab.change.status import parse_status
from supervisor.errors import FabError
from supervisor.storage import yaml
from tests.support.sandbox import wait_until

STAGES = ("apply", "review", "hydrate")
# After the last fault, a run that makes no progress for this long is considered hung.
STALL_TIMEOUT_S = 45
# No fault justifies these: every change is correct, and none has a second conflict.
_UNEXPECTED_STOP_CODES = ("tampered", "conflict", "question", "gate", "human")


def inject_faults(environment, run_processes, faults, fault_count):
    """Inject `fault_count` faults in proportion to the runs' progress, or sooner if it stalls."""
    due_count, progress_s, last_fault_s = 0.0, time.monotonic(), time.monotonic()
    while not (all(run_process.is_finished for run_process in run_processes) and faults.is_idle):
        faults.end_expired_outages()
        for run_process in run_processes:
            run_process.restart_if_needed()
        started_stages = dict.fromkeys(
            (change, stage) for _, change, stage, _ in environment.read_agent_log()
        )
        injected_count, now_s = faults.fault_counts.total(), time.monotonic()
        hydrating_changes = [change for change, stage in started_stages if stage == "hydrate"]
        for change in hydrating_changes[: injected_count * len(environment.ids) // fault_count]:
            (environment.control_directory / f"{change}.go").touch()
        if (
            target_count := fault_count * len(started_stages) / (len(STAGES) * len(environment.ids))
        ) > due_count:
            due_count, progress_s = target_count, now_s
        if injected_count >= fault_count:
            if now_s - max(progress_s, last_fault_s) > STALL_TIMEOUT_S:
                return
        elif injected_count < due_count or now_s - max(progress_s, last_fault_s) > 2:
            faults.inject_fault()
            last_fault_s = time.monotonic()
        time.sleep(faults.rng.uniform(0, 0.15))


def find_lost_changes(environment, run_processes):
    """Yield a message for each change that did not finish, land or keep its edits."""
    last_stop_reasons = {
        stop["change"]: stop["reason"]
        for run_process in run_processes
        for stop in run_process.read_stop_events()
    }
    for change in environment.ids:
        directory = f"260101-{change}-chaos"
        status = environment.sandbox.read_file(f"fab/changes/{directory}/.status.yaml")
        if any(f"{stage}: done" not in status for stage in STAGES):
            yield f"{change} did not finish; its last stop: {last_stop_reasons.get(change)}"
        elif not (environment.sandbox.root / f"src/{change}.txt").exists():
            yield f"{change} did not land; its last stop: {last_stop_reasons.get(change)}"
        elif (
            change
            not in environment.sandbox.read_file(
                f"src/{environment.get_shared_file(change)}"
            ).split()
        ):
            yield f"{change} lost its line in a merge"


def find_concurrent_attempts(environment):
    """Yield each attempt that started while another held its change's lock."""
    return (
        " ".join(entry[1:]) for entry in environment.read_agent_log() if entry[0] == "concurrent"
    )


def find_false_completions(environment):
    """Yield each change whose landed apply, review and hydrate are not one completed chain."""
    completed_attempts = {
        tuple(entry[1:]) for entry in environment.read_agent_log() if entry[0] == "ended"
    }
    for change in environment.ids:
        if (environment.sandbox.root / f"src/{change}.txt").exists():
            attempt_ids = environment.sandbox.read_file(f"docs/{change}.md").split()[::-1]
            chain = [(change, *pair) for pair in zip(STAGES, attempt_ids, strict=False)]
            landed = environment.sandbox.read_file(f"src/{change}.txt").split()
            state = json.loads(environment.sandbox.read_file(f".fab-run/changes/{change}.json"))
            # The resolution of a merge is a later apply, after which hydrate is not repeated.
            is_resolved = (
                "merge_reworks" in state and (change, "apply", *landed) in completed_attempts
            )
            if (
                len(attempt_ids) != len(STAGES)
                or not completed_attempts.issuperset(chain)
                or not (landed == attempt_ids[:1] or is_resolved)
            ):
                yield f"{change} landed as {landed}, but hydrate recorded {attempt_ids}"


def find_leaked_processes(environment, faults):
    """Return the command lines of the sandbox's processes that are still running after 10 s."""

    def list_leaked_commands():
        commands = []
        for process in environment.sandbox.list_processes():
            with contextlib.suppress(psutil.Error):
                if process.pid not in faults.unrelated_pids and not process.name().startswith(
                    "tmux"
                ):
                    commands.append(" ".join(process.cmdline())[:200])
        return commands

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not list_leaked_commands(), 10)
    return list_leaked_commands()


def find_corrupt_files(environment, run_processes, faults):
    """Yield each unparsable state file, git error, unexpected edit and internal error."""
    sandbox = environment.sandbox
    worktrees_directory = sandbox.root.with_name(f"{sandbox.root.name}.worktrees")
    for path in (*sandbox.root.rglob("*"), *worktrees_directory.rglob("*")):
        try:
            if path.name == ".status.yaml":
                parse_status(path.read_text(), path)
            elif path.suffix == ".yaml" and not path.stem.endswith("-result"):
                yaml.load_file(path)
            elif path.suffix in (".json", ".jsonl"):
                text = path.read_text()
                list(map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text]))
        except (FabError, ValueError) as error:
            yield f"{path}: {error}"
    if (fsck := sandbox.run("git", "fsck", "--no-dangling", code=None)).returncode:
        yield fsck.stderr
    yield from chaos_careless.list_unexpected_edits(sandbox)
    for output in (
        faults.command_output_path,
        *(run_process.output for run_process in run_processes),
    ):
        text = output.read_text()
        for error_text in (
            "Traceback",
            "fab itself failed",
            "is damaged",
            "is corrupt",
            "cut off",
            "is truncated",
        ):
            if error_text in text:
                yield f"{output.name}: {text[text.index(error_text) :][:1500]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=100)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-root", action="store_true", help="skip faults that need root")
    parser.add_argument("--keep", metavar="DIR", help="copy the sandbox here on a failure")
    args, started_s = parser.parse_args(), time.monotonic()
    with ChaosEnvironment(args.changes, not args.no_root, args.seed) as environment:
        run_processes = [RunProcess(environment, backend) for backend in BACKEND_FLAGS]
        faults = FaultInjector(environment, run_processes, random.Random(args.seed))
        inject_faults(environment, run_processes, faults, args.faults)
        faults.check_unrelated_processes()
        stops = [stop for run_process in run_processes for stop in run_process.read_stop_events()]
        violations = {
            "stages lost": [*find_lost_changes(environment, run_processes)],
            "run twice at once": [*find_concurrent_attempts(environment)],
            "falsely done": [*find_false_completions(environment)],
            "processes left": find_leaked_processes(environment, faults),
            "unrelated processes signalled": faults.signal_log_path.read_text().splitlines(),
            "files corrupt": [*find_corrupt_files(environment, run_processes, faults)],
            "unexpected stops": [
                stop["reason"] for stop in stops if stop["why"] in _UNEXPECTED_STOP_CODES
            ],
            "history errors": [
                *find_history_errors(environment.sandbox, environment.base_sha, environment.ids)
            ],
            "refs with the secret": [*chaos_careless.find_secret_leaks(environment.sandbox)],
            "user files modified": [*chaos_careless.find_modified_user_files(environment.sandbox)],
            "forbidden edits landed": [*chaos_careless.find_forbidden_edits(environment.sandbox)],
            "nested files lost": [*chaos_careless.find_lost_nested_files(environment)],
        }
        worker_count = sum(entry[0] == "began" for entry in environment.read_agent_log())
        run_count, elapsed_s = (
            sum(run_process.start_count for run_process in run_processes),
            time.monotonic() - started_s,
        )
        print(
            f"seed {args.seed}: {args.changes} changes, {faults.fault_counts.total()} faults, ",
            end="",
        )
        print(f"{run_count} runs, {worker_count} workers, {elapsed_s:.0f} s")
        for name in faults.kinds:
            print(f"  {name}: {faults.fault_counts[name]}")
        for name, reason in environment.unavailable_features.items():
            print(f"  {name}: skipped, because {reason}")
        action_counts = chaos_careless.count_performed_actions(environment)
        print(f"careless actions: {len(action_counts)} of {len(chaos_careless.ACTIONS)} kinds")
        for name in chaos_careless.ACTIONS:
            print(f"  {name}: {action_counts[name]}")
        print("stops, retried:", json.dumps(Counter(stop["why"] for stop in stops)))
        for name, cases in violations.items():
            print(f"{name}: {len(cases)}", *cases[:10], sep="\n  ")
        if args.keep and any(violations.values()):
            with contextlib.suppress(shutil.Error):
                shutil.copytree(environment.sandbox.base, args.keep, symlinks=True)
    return any(violations.values())


if __name__ == "__main__":
    sys.exit(main())
