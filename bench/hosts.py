"""Workers on OpenSSH hosts and under Slurm, all on loopback. Needs root and .ci/install-system."""

import asyncio
import os
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench.harness import BenchmarkRow, measure_ms
from supervisor import dispatch
from supervisor.dispatch_paths import Dispatch
from supervisor.hosts.monitor import get_host_monitor
from supervisor.record import HostSpec
from supervisor.workers.base import LaunchRequest
from tests.support.network import SYSTEM_PATH
from tests.support.sandbox import Sandbox, wait_until
from tests.support.scripted_agent import ScriptedAgent
from tests.support.slurm import SlurmCluster
from tests.support.sshd import OpenSshHost

RUNS = 15
IDLE_S = 10
TIMEOUT_S = 240
TOKENS = [f"{n:024x}" for n in range(10_000)]


def run_benchmark():
    if os.geteuid() or not all(shutil.which(name, path=SYSTEM_PATH) for name in ("sshd", "sbatch")):
        yield BenchmarkRow("hosts", [], note="not measured: needs root and .ci/install-system")
        return
    for measure in (
        measure_single_worker,
        measure_hundred_workers,
        measure_slurm_jobs,
        measure_large_poll,
    ):
        with Sandbox() as sandbox, ExitStack() as stack:
            yield from measure(sandbox.create_project(), stack)


def set_up_project(sandbox, hosts, config, change_count):
    """Create the changes and a scripted agent that can block on the FIFO `gate`."""
    agent = ScriptedAgent(sandbox, hosts=config)
    for host in hosts:
        shutil.copy(sandbox.bin / "scripted", host.bin)
    names = [f"c{n:03}" for n in range(change_count)]
    for name in names:
        sandbox.add_change(name, stage="apply")
    sandbox.commit_all()
    os.mkfifo(agent.control_directory / "gate")
    return agent, names


def measure_single_worker(sandbox, stack):
    """Yield the latency of `wait` and of a launch, for one worker on an SSH host."""
    host = stack.enter_context(OpenSshHost(sandbox))
    agent, (name,) = set_up_project(sandbox, [host], {"box": {"ssh": "box"}}, 1)
    agent.set_script("any.apply", 'make_edits; read -r _ <"$control_dir/gate"; write_success')
    latencies_ms = []
    for _ in range(RUNS):
        sandbox.run_fab("dispatch", "start", name, "apply", "--host", "box", stdin="Go.")
        wait_process = sandbox.spawn("fab", "dispatch", "wait", name, "apply")
        wait_until(lambda: list(host.root.glob("bells/*")))
        time.sleep(0.2)
        with open(agent.control_directory / "gate", "w") as gate:
            latencies_ms.append(
                measure_ms(
                    lambda fifo=gate, process=wait_process: (fifo.close(), process.stdout.read())
                )
            )
        assert wait_process.wait() == 0
        wait_until(lambda: not list(host.root.glob("bells/*")))
    yield BenchmarkRow(
        "worker on a host ends, to `wait` exited", latencies_ms, note="its edits included"
    )

    known_hosts_option = f"UserKnownHostsFile={host.ssh_dir}/known_hosts"
    ssh = (
        shutil.which("ssh"),
        "-F",
        host.ssh_dir / "config",
        "-o",
        known_hosts_option,
        "box",
        "true",
    )
    ssh_samples = [measure_ms(lambda: sandbox.run(*ssh)) for _ in range(RUNS)]
    yield BenchmarkRow("launch on an open connection", time_in_sandbox(sandbox, "time_launches"))
    yield BenchmarkRow("a bare `ssh host true`", ssh_samples)


async def time_launches():
    """Print the milliseconds that each of `RUNS` + 1 launches on the host `box` takes."""
    request = LaunchRequest(
        "exec sleep 600", b"Go.", host="box", host_spec=HostSpec(ssh_destination="box")
    )
    for n in range(RUNS + 1):
        start = time.perf_counter()
        await dispatch.launch_attempt(Dispatch(Path.cwd(), f"d{n}", "apply"), request)
        print((time.perf_counter() - start) * 1000)


def spawn_run(sandbox, names, *hosts):
    """Start `fab run` through apply for the changes `names` on `hosts`."""
    flags = [argument for host in hosts for argument in ("--host", host)]
    with open(sandbox.base / "run.log", "w") as log:
        return sandbox.spawn(
            "fab", "run", *names, *flags, "--until", "apply", stdout=log, stderr=log
        )


def measure_hundred_workers(sandbox, stack):
    """Yield the time, memory and idle CPU use of 100 workers on three hosts."""
    hosts = [stack.enter_context(OpenSshHost(sandbox, name)) for name in ("one", "two", "three")]
    config = {host.name: {"ssh": host.name, "slots": 34} for host in hosts}
    agent, names = set_up_project(sandbox, hosts, config, 100)
    agent.set_script("any.apply", 'make_edits; : <"$control_dir/gate"; write_success')
    run = spawn_run(sandbox, names, *config)
    started_s = (
        measure_ms(lambda: wait_until(lambda: len(agent.list_invocations()) == 100, TIMEOUT_S))
        / 1000
    )
    time.sleep(3)
    process = psutil.Process(run.pid)
    process.cpu_percent()
    time.sleep(IDLE_S)
    idle_percent, memory_mb = process.cpu_percent(), process.memory_info().rss / 1e6
    with open(agent.control_directory / "gate", "w"):
        ended_s = measure_ms(lambda: run.wait(TIMEOUT_S)) / 1000
    assert run.returncode == 0, sandbox.read_file(sandbox.base / "run.log")
    label = "`fab run`, 100 workers on three hosts"
    yield BenchmarkRow(f"{label}: memory", [memory_mb], unit="MB")
    yield BenchmarkRow(f"{label}: idle CPU", [idle_percent], unit="%")
    yield BenchmarkRow(f"{label}: all started", [started_s], unit="s", note="worktrees included")
    yield BenchmarkRow(f"{label}: all end at once, to all collected", [ended_s], unit="s")


def measure_slurm_jobs(sandbox, stack):
    """Yield the time that 200 Slurm jobs take, and assert that each ran once."""
    cluster = stack.enter_context(SlurmCluster())
    host = stack.enter_context(OpenSshHost(sandbox))
    slurm_host = {
        "slurm": {"partition": "cpu"},
        "slots": 200,
        "path": [str(cluster.bin), str(host.bin)],
    }
    agent, names = set_up_project(sandbox, [host], {"grid": slurm_host}, 200)
    run = spawn_run(sandbox, names, "grid")
    elapsed_s = measure_ms(lambda: run.wait(TIMEOUT_S)) / 1000
    assert run.returncode == 0, sandbox.read_file(sandbox.base / "run.log")
    assert sorted(agent.list_invocations()) == [f"{name} apply" for name in names]
    sbatch_count, squeue_count = cluster.count_calls("sbatch") - 1, cluster.count_calls("squeue")
    calls = f"{sbatch_count} `sbatch` and {squeue_count} `squeue` calls"
    yield BenchmarkRow(
        "`fab run`, 200 Slurm jobs on one node",
        [elapsed_s],
        unit="s",
        note=f"each ran once; {calls}",
    )


def measure_large_poll(sandbox, stack):
    """Yield the time of one poll of 10,000 attempts on a host."""
    host = stack.enter_context(OpenSshHost(sandbox))
    for token in TOKENS:
        for name, text in ("claim", "1 1 boot node"), ("pulse", "1 1 0 0"), ("run.log", ""):
            sandbox.write_file(host.root / "attempts" / token / name, text + "\n")
    yield BenchmarkRow(
        "one poll of 10,000 attempts on a host", time_in_sandbox(sandbox, "time_polls")
    )


async def time_polls():
    """Print the milliseconds that each of four polls of `TOKENS` takes."""
    monitor = get_host_monitor(HostSpec(ssh_destination="box"))
    for _ in range(4):
        start = time.perf_counter()
        reports = await asyncio.gather(*map(monitor.poll_attempt, TOKENS))
        print((time.perf_counter() - start) * 1000)
        assert {report.claim for report in reports} == {"elsewhere"}


def time_in_sandbox(sandbox, function):
    """Run this module's `function` in the sandbox, and return its timings.

    The first timing is omitted, because it includes opening the connection.
    """
    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    output = sandbox.run(sys.executable, "-m", "bench.hosts", function, env=env).stdout
    return [float(ms) for ms in output.split()[1:]]


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]]())
