"""Headless workers: the latency of `wait`, the time between stages, and idle resource use."""

import json
import os
import random
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from bench.harness import PEER, TOOLS, BenchmarkRow, benchmark_command, select_size
from supervisor.system.watcher import SLOW_TICK_S
from tests.support.sandbox import Sandbox, wait_until

CLOCK = "date +%s%N"
RESULT = 'printf "status: success\\nverdict: pass\\n" >'
# These need `$id` and `$stage`. fab-kit sets no variables, and reads the result in the worktree.
RESULT_PATH = '"${FAB_WORKER_RESULT:-.fab-dispatch/$id/$stage-result.yaml}"'
APPLY = """[ $stage != apply ] || {
    echo work > $id.txt
    printf '## Tasks\\n\\n- [x] T001 Do it\\n' > fab/changes/260101-$id-bench-it/plan.md
}"""
AGENT = f"""
set -- $(sed -n '1s/^# The \\(.*\\) stage of change \\(.*\\)/\\2 \\1/p')
id=$1 stage=$2
{CLOCK} > $BENCH/$id.$stage.began
{APPLY}
read _ < $BENCH/$id.gate
{RESULT} {RESULT_PATH}
{CLOCK} > $BENCH/$id.$stage.ended
"""
# The steps that an orchestrator takes through fab-kit, with no model to wait for.
PEER_LOOP = """
fab=$1 id=$2
$fab status finish $id intake
for stage in apply review hydrate; do
    echo "# The $stage stage of change $id" | $fab dispatch start $id $stage --headless
    $fab dispatch wait $id $stage
    $fab status finish $id $stage
    git add -A && git -c user.name=b -c user.email=b@b commit -qm $stage
done
"""
# fab-kit 2.32 and later ask gig for a role's command. This script answers in gig's place.
GIG_RESULT = {
    "role": "worker",
    "registered": True,
    "cli": "a",
    "command": {"start": ["agent"], "run": ["agent"], "prompt": "stdin"},
    "can": {"run": True, "native": False},
}
GIG = f"echo '{json.dumps({'schema': 1, 'ok': True, 'result': GIG_RESULT})}'"


def set_up_project(sandbox, count, body=AGENT):
    """Create `count` changes whose worker is the shell script `body`, and return their ids."""
    sandbox.create_project()
    sandbox.env["BENCH"] = str(sandbox.base)
    sandbox.env["FAB_RUN_SANDBOX_PATHS"] = f"[{sandbox.base}]"
    sandbox.write_script("agent", body)
    if PEER:
        sandbox.write_script("gig", GIG)
    sandbox.write_config(agent={"workers": "a"}, providers={"a": {"headless_command": "agent"}})
    ids = [f"c{index:03}" for index in range(count)]
    for change in ids:
        sandbox.add_change(change, "bench-it")
        os.mkfifo(sandbox.base / f"{change}.gate")
    sandbox.commit_all()
    return ids


def release_worker(sandbox, change):
    """Unblock the worker of `change`, which is reading its FIFO."""
    (sandbox.base / f"{change}.gate").write_text("go\n")


def read_timestamp_ms(sandbox, name):
    """Wait for a worker to write the timestamp file `name`, and return its value in ms."""
    path = sandbox.base / name
    return int(wait_until(lambda: path.exists() and path.read_text(), 300)) / 1e6


def is_watching_files(pid):
    """Return True if `pid` has an inotify instance, so its start-up is not part of a sample."""
    with suppress(FileNotFoundError):
        return any("inotify" in os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir())
    return False


def measure_wake_latency(tool, runs):
    """Return the times from a worker's exit to the exit of a `wait` that was already running."""
    samples, rng = [], random.Random(1)
    with Sandbox() as sandbox:
        [change] = set_up_project(sandbox, 1)
        for _ in range(runs):
            prompt = f"# The apply stage of change {change}\n"
            sandbox.run(tool, "dispatch", "start", change, "apply", stdin=prompt)
            wait_process = sandbox.spawn(tool, "dispatch", "wait", change, "apply")
            if tool != PEER:
                wait_until(partial(is_watching_files, wait_process.pid), 60)
            time.sleep(0.4 + rng.random() * (2 if tool == PEER else 0.1))
            release_worker(sandbox, change)
            wait_process.wait()
            samples.append(
                time.time_ns() / 1e6 - read_timestamp_ms(sandbox, f"{change}.apply.ended")
            )
            assert wait_process.stdout.read() == "done\n"
    return samples


def measure_stage_handoffs(tool, spread_s, count, sandbox_mode="auto"):
    """Return the times from the end of one stage to the start of the next, for `count` changes.

    All changes finish a stage within `spread_s` seconds of each other.
    """
    rng = random.Random(2)
    with Sandbox() as sandbox:
        ids = set_up_project(sandbox, count)
        sandbox.env["FAB_RUN_SANDBOX"] = sandbox_mode
        if tool == PEER:
            orchestrators = []
            for change in ids:
                sandbox.run_git("worktree", "add", "-q", sandbox.base / change)
                orchestrators.append(
                    sandbox.spawn(
                        "sh", "-c", PEER_LOOP, "-", tool, change, cwd=sandbox.base / change
                    )
                )
        else:
            orchestrators = [sandbox.spawn(tool, "run", "--all", "--jobs", count)]
        for stage in ("apply", "review", "hydrate"):
            for change in ids:
                read_timestamp_ms(sandbox, f"{change}.{stage}.began")
            start = time.monotonic() + 0.3 + rng.random() * 2 * (not spread_s)
            for release_s, change in sorted(
                (start + rng.random() * spread_s, change) for change in ids
            ):
                time.sleep(max(0, release_s - time.monotonic()))
                release_worker(sandbox, change)
        assert not any(orchestrator.wait() for orchestrator in orchestrators)
        return [
            read_timestamp_ms(sandbox, f"{change}.{later}.began")
            - read_timestamp_ms(sandbox, f"{change}.{earlier}.ended")
            for change in ids
            for earlier, later in (("apply", "review"), ("review", "hydrate"))
        ]


def measure_idle_cost(pids, seconds):
    """Return the resident MB of `pids`, and their percent of one core over `seconds`."""
    processes = [psutil.Process(pid) for pid in pids]

    def read_cpu_ns():
        tasks = (f"/proc/{p.pid}/task/{t.id}/schedstat" for p in processes for t in p.threads())
        return sum(int(open(task).read().split()[0]) for task in tasks)

    time.sleep(11)  # Idle threads have exited by then.
    before = read_cpu_ns()
    time.sleep(seconds)
    return sum(p.memory_info().rss for p in processes) / 1e6, (
        read_cpu_ns() - before
    ) / seconds / 1e7


def measure_peer_waits(count):
    """Return the idle cost of one fab-kit `dispatch wait` for each of `count` workers."""
    with Sandbox() as sandbox:
        waits = []
        for change in set_up_project(sandbox, count):
            prompt = f"# The apply stage of change {change}\n"
            sandbox.run(PEER, "dispatch", "start", change, "apply", stdin=prompt)
            waits.append(sandbox.spawn(PEER, "dispatch", "wait", change, "apply"))
        return measure_idle_cost([wait.pid for wait in waits], 6)


def measure_concurrent_workers(count, *flags, peer=False):
    """Yield the start-up time, memory and idle CPU use of a run with `count` workers."""
    with Sandbox() as sandbox:
        ids = set_up_project(sandbox, count)
        start = time.time_ns() / 1e6
        command = "ulimit -n 1024; exec fab run --all --jobs $0 $@ >/dev/null"
        run = sandbox.spawn("sh", "-c", command, count, *flags)
        startup_s = (
            max(read_timestamp_ms(sandbox, f"{change}.apply.began") for change in ids) - start
        ) / 1000
        fab_cost = measure_idle_cost([run.pid], select_size(SLOW_TICK_S, 1))
        peer_cost = measure_peer_waits(count) if peer and PEER else None
        label = f"{count} live workers{''.join(f', `{flag}`' for flag in flags)}"
        yield BenchmarkRow(f"{label}: all up after", [startup_s], unit="s")
        yield BenchmarkRow(
            f"{label}: resident memory", [fab_cost[0]], peer_cost and [peer_cost[0]], "MB"
        )
        yield BenchmarkRow(f"{label}: idle CPU", [fab_cost[1]], peer_cost and [peer_cost[1]], "%")
        yield benchmark_command(
            sandbox, "dispatch", "list", label=f"{label}: `dispatch list`", runs=5, peer=False
        )


def run_benchmark():
    yield BenchmarkRow(
        "Worker ends → `wait` has exited",
        measure_wake_latency(TOOLS["fab"], select_size(40, 3)),
        PEER and measure_wake_latency(PEER, select_size(20, 2)),
    )
    for spread_s, description in ((5, "ending over 5 s"), (0, "all ending at one instant")):
        count = select_size(30, 3)
        samples = (measure_stage_handoffs(tool, spread_s, count) for tool in TOOLS.values())
        yield BenchmarkRow(
            f"Stage ends → next starts, {count} changes in worktrees, {description}", *samples
        )
    with Sandbox() as sandbox:
        [change] = set_up_project(sandbox, 1, f"{RESULT} $FAB_WORKER_RESULT")
        sandbox.run_fab("dispatch", "start", change, "apply")
        yield benchmark_command(sandbox, "dispatch", "status", change, "apply")
        with open(sandbox.root / f".fab-dispatch/{change}/apply.log", "ab") as log:
            log.truncate(2 << 30)
            log.write(b"line\n" * 100)
        tail = ("dispatch", "logs", change, "apply", "--tail", "5")
        yield benchmark_command(
            sandbox, *tail, label="`dispatch logs --tail 5`, 2 GiB log", peer=False
        )
    yield from measure_concurrent_workers(select_size(100, 3), peer=True)
    yield from measure_concurrent_workers(select_size(500, 10), "--in-place")
