"""1,000 short jobs in chains of three, 20 at a time, with fab, fab-kit, pueue and GNU parallel."""

import shutil
from contextlib import ExitStack
from statistics import median

import psutil

from bench.harness import PEER, BenchmarkRow, measure_ms, select_size
from bench.workers import APPLY, RESULT, RESULT_PATH, set_up_project
from tests.support.sandbox import Sandbox, wait_until

CHAINS, CONCURRENCY, ROUNDS = select_size(334, 20), 20, select_size(3, 1)
JOBS = CHAINS * 3
# Every tool runs this same job, with the change and the stage on its input.
JOB = f"""
read _ _ stage _ _ _ id
echo $stage >> $BENCH/$id.stages
{APPLY}
{RESULT} {RESULT_PATH}
"""
PEER_CHAIN = """
$FAB_PEER status finish $1 intake
for stage in apply review hydrate; do
    echo "# The $stage stage of change $1" | $FAB_PEER dispatch start $1 $stage --headless
    $FAB_PEER dispatch wait $1 $stage
    $FAB_PEER status finish $1 $stage
done >/dev/null
"""
STEP = 'mkdir -p .fab-dispatch/$1; echo "# The $2 stage of change $1" | agent'


def prepare_fab(sandbox, ids):
    return lambda: sandbox.run_fab(
        "run", "--all", "--in-place", "--jobs", CONCURRENCY, timeout_s=900
    )


def prepare_unconfined_fab(sandbox, ids):
    sandbox.env["FAB_RUN_SANDBOX"] = "none"
    return prepare_fab(sandbox, ids)


def prepare_peer(sandbox, ids):
    sandbox.write_script("chain", PEER_CHAIN)
    fan_out = ("xargs", "-P", CONCURRENCY, "-n", 1, "chain")
    options = {"stdin": "\n".join(ids), "env": {"FAB_PEER": PEER}, "timeout_s": 900}
    return lambda: sandbox.run(*fan_out, **options)


def prepare_pueue(sandbox, ids):
    """Fill pueue's queue, which is not timed, and return the function that runs it."""
    for name in ("pueue", "pueued"):
        sandbox.link_program(name)
    sandbox.spawn("pueued")
    wait_until(lambda: sandbox.run("pueue", "parallel", CONCURRENCY, code=None).returncode == 0)
    sandbox.run("pueue", "pause")
    for change in ids:
        after = []
        for stage in ("apply", "review", "hydrate"):
            added = sandbox.run("pueue", "add", "-p", *after, "--", "step", change, stage)
            after = ["--after", added.stdout.strip()]
    return lambda: sandbox.run("sh", "-c", "pueue start && pueue wait -q", timeout_s=900)


def prepare_parallel(sandbox, ids):
    for name in ("parallel", "perl", "echo", "getconf"):
        sandbox.link_program(name)
    chain = "step {} apply && step {} review && step {} hydrate"
    return lambda: sandbox.run("parallel", "-j", CONCURRENCY, chain, stdin="\n".join(ids))


def read_cpu_time():
    times = psutil.cpu_times()
    return times.user + times.system


def measure_round(sandbox, prepare):
    """Return the jobs per second, and the whole machine's CPU time for each job, in ms."""
    ids = set_up_project(sandbox, CHAINS, JOB)
    sandbox.write_script("step", STEP)
    run, before_s = prepare(sandbox, ids), read_cpu_time()
    elapsed_ms, cpu_s = measure_ms(run), read_cpu_time() - before_s
    sandbox.kill_processes()
    assert {sandbox.read_file(sandbox.base / f"{change}.stages") for change in ids} == {
        "apply\nreview\nhydrate\n"
    }
    return JOBS / elapsed_ms * 1000, cpu_s / JOBS * 1000


def run_benchmark():
    """Alternate the tools, so that drift in the machine's speed affects all of them equally."""
    others = {"pueue": prepare_pueue, "parallel": prepare_parallel}
    runners = {"fab": prepare_fab, "unconfined": prepare_unconfined_fab}
    runners |= {"peer": prepare_peer} if PEER else {}
    runners |= {name: runner for name, runner in others.items() if shutil.which(name)}
    # Delete files only at the end: ext4 without a journal creates files slowly after mass
    # deletions.
    with ExitStack() as exit_stack:
        rounds = [
            {
                name: measure_round(exit_stack.enter_context(Sandbox()), change)
                for name, change in runners.items()
            }
            for _ in range(ROUNDS)
        ]
    rates, costs = (
        {name: [median(change[name][column] for change in rounds)] for name in runners}
        for column in (0, 1)
    )
    note = "fab-kit under a shell script" if PEER else ""
    yield BenchmarkRow(
        "`run --in-place --jobs 20`", rates["fab"], rates.get("peer"), "jobs/s", note
    )
    yield BenchmarkRow("The same: CPU for each job", costs["fab"], costs.get("peer"))
    label = "With no sandbox, as the other tools run"
    yield BenchmarkRow(label, rates["unconfined"], rates.get("peer"), "jobs/s")
    yield BenchmarkRow("The same: CPU for each job", costs["unconfined"], costs.get("peer"))
    for name in others:
        note = f"{name} is not on PATH"
        if name in rates:
            [fab_samples], [other_samples] = rates["fab"], rates[name]
            note = (
                f"{fab_samples / other_samples:.2f}x that of {name}, at {other_samples:.0f} jobs/s"
            )
        yield BenchmarkRow(
            f"With the sandbox, compared with {name}", rates["fab"], unit="jobs/s", note=note
        )
