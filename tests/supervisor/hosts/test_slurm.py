"""Behaviour that is specific to Slurm jobs."""

import asyncio
import subprocess

import pytest

from supervisor.errors import FabError
from supervisor.hosts.check import find_host_problems
from supervisor.state import DispatchState, TerminationReason
from tests.support.sandbox import wait_until
from tests.support.sshd import wait_until_host_clean

pytestmark = pytest.mark.system


async def test_jobs_use_login_host_and_share_one_squeue_call(create_backend, cluster):
    backend = create_backend("login")
    backends = [backend.with_change(f"c{n}") for n in range(8)]
    await asyncio.gather(
        *(
            backend.launch_blocked_worker("uname -n; wait_barrier; write_success")
            for backend in backends
        )
    )
    before = cluster.count_calls("squeue")
    assert all(
        observation.is_running
        for observation in await asyncio.gather(
            *(backend.refresh_observation() for backend in backends)
        )
    )
    assert cluster.count_calls("squeue") == before + 1
    for backend in backends:
        backend.release_worker()
    assert {
        observation.state
        for observation in await asyncio.gather(*(s.wait_for_worker() for s in backends))
    } == {DispatchState.DONE}
    assert {backend.log_text for backend in backends} == {"node\n"}
    wait_until_host_clean(backend.host.root)
    jobs = ",".join(f"fab-{backend.started_tokens[0]}" for backend in backends)
    wait_until(
        lambda: cluster.run_command(f"squeue -h -t all -n {jobs} -o %T") == "COMPLETED\n" * 8
    )


async def test_a_pending_job_is_running_with_its_reason_and_can_be_killed(create_backend, cluster):
    backend = create_backend("slurm", "box", "--partition=closed")
    await backend.launch_worker("record_start")
    while (observation := await backend.refresh_observation()).liveness_report.detail == "pending":
        await asyncio.sleep(0.1)
    assert (observation.state, observation.liveness_report.detail) == (
        DispatchState.RUNNING,
        "pending: PartitionDown",
    )
    assert await backend.kill_worker()
    assert (backend.observation.state, backend.started_tokens) == (DispatchState.ORPHANED, [])
    assert not cluster.run_command("squeue -h -t pending")


async def test_a_job_that_slurm_refuses_leaves_nothing(create_backend):
    backend = create_backend("slurm", "box", "--partition=nowhere")
    assert "nowhere" in (await find_host_problems(backend.host_spec, []))[0]
    with pytest.raises(FabError, match="invalid partition"):
        await backend.launch_worker("record_start")
    assert backend.observation is None
    wait_until_host_clean(backend.host.root)


async def test_externally_cancelled_job_is_orphaned_and_keeps_edits(create_backend, cluster):
    backend = create_backend("slurm")
    await backend.launch_blocked_worker("echo half >work; wait_barrier")
    cluster.run_command("scancel -u root")
    observation = await backend.wait_for_worker()
    assert (observation.state, observation.termination_reason, observation.exit_code) == (
        DispatchState.ORPHANED,
        TerminationReason.KILLED,
        None,
    )
    assert backend.sandbox.read_file("work") == "half\n"


async def test_a_job_at_its_time_limit_has_timed_out(create_backend, cluster):
    backend = create_backend("slurm", "box", "--time=10")
    await backend.launch_blocked_worker()
    request = cluster.run_command("squeue -h -t running -o %i").strip()
    cluster.run_command(f"scontrol update JobId={request} EndTime=now+1")
    observation = await backend.wait_for_worker()
    assert (observation.state, observation.termination_reason, observation.exit_code) == (
        DispatchState.FAILED,
        TerminationReason.TIMEOUT,
        124,
    )


async def test_a_job_whose_node_fails_is_orphaned(create_backend, cluster):
    backend = create_backend("slurm")
    await backend.launch_blocked_worker()
    cluster.run_command("scontrol update NodeName=node State=DOWN Reason=test")
    try:
        observation = await backend.wait_for_worker()
    finally:
        cluster.run_command("scontrol update NodeName=node State=RESUME || true")
        cluster.wait_until_idle()
    assert observation.state is DispatchState.ORPHANED
    assert observation.liveness_report.detail.endswith("NODE_FAIL")
    assert len(backend.started_tokens) == 1


async def test_jobs_outlive_the_controller_and_are_collected_without_it(create_backend, cluster):
    backend = create_backend("slurm")
    early, late = backend, backend.with_change("cd34")
    await asyncio.gather(early.launch_blocked_worker(), late.launch_blocked_worker())
    cluster.stop_controller()
    try:
        early.release_worker()
        assert (await early.wait_for_worker()).state is DispatchState.DONE
        observation = await late.refresh_observation()
        assert observation.is_unreachable and "controller" in observation.liveness_report.detail
    finally:
        cluster.run_command("slurmctld")
    waiter = asyncio.create_task(late.wait_for_worker())
    await late.wait_until(lambda: not late.observation.is_unreachable)
    late.release_worker()
    assert (await waiter).state is DispatchState.DONE
    assert len(early.started_tokens) == len(late.started_tokens) == 1
    cluster.wait_until_idle()


async def test_a_job_that_is_started_twice_runs_once(create_backend):
    backend = create_backend("slurm")
    record = await backend.launch_blocked_worker()
    attempt, (script,) = (
        backend.host.root / "attempts" / record.token,
        backend.host.root.glob("lib/*/host.sh"),
    )
    command = ["sh", attempt / "job.sh", script, record.token]
    assert subprocess.run(command, env=backend.host.env).returncode == 1
    backend.release_worker()
    assert (await backend.wait_for_worker()).state is DispatchState.DONE
    assert backend.started_tokens == [record.token]


async def test_local_submission_uses_sbatch_variables(create_backend, cluster, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "closed")
    monkeypatch.setenv("SBATCH_WAIT", "1")
    backend = create_backend("slurm")
    await backend.launch_worker("record_start")
    assert cluster.run_command("squeue -h -t pending -o %P") == "closed\n"
    assert await backend.kill_worker()


async def test_filter_variables_do_not_hide_a_pending_job(create_backend, cluster):
    backend = create_backend("login", "box", "--partition=closed")
    (backend.host.home / ".profile").write_text(
        "export SQUEUE_PARTITION=cpu SQUEUE_ACCOUNT=other SCANCEL_PARTITION=cpu\n"
    )
    await backend.launch_worker("record_start")
    assert (await backend.refresh_observation()).is_running
    assert await backend.kill_worker()
    assert not cluster.run_command("squeue -h -t pending")
