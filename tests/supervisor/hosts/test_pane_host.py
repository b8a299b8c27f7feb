"""Pane workers in a host's tmux."""

import os
import sys
from dataclasses import replace

import pytest

from readiness.errors import PaneError
from supervisor import dispatch
from supervisor.errors import FabError
from supervisor.hosts.client import HostClient
from supervisor.hosts.errors import HostUnreachableError
from supervisor.pane_delivery import deliver_prompt
from supervisor.state import DispatchState
from tests.support.sshd import wait_until_host_clean
from tests.support.tmux import TuiAgent


async def open_pane(backend, command):
    (backend.host.bin / "python3").symlink_to(os.path.realpath(sys.executable))
    return await dispatch.launch_attempt(
        backend.dispatch, replace(backend.build_request("", pane={}), command=command)
    )


def get_remote_tree(backend, record):
    return backend.host.home / record.location.directory.removeprefix("~/")


@pytest.mark.system
async def test_a_pane_is_prompted_collected_continued_and_ended(create_backend):
    remote = create_backend("openssh")
    sandbox, agent = remote.sandbox, TuiAgent(remote.sandbox)
    record = await open_pane(remote, agent.command)
    remote_tree = get_remote_tree(remote, record)
    result = remote_tree / ".fab-dispatch/ab12/apply-result.yaml"
    assert record.attach_command.startswith("ssh -t box 'tmux -S ")
    assert (await remote.refresh_observation()).liveness_report.detail == "no prompt yet"

    await deliver_prompt(remote.dispatch)
    (remote_tree / "work").write_text("first\n")
    result.write_text("status: success\n")
    assert (await remote.wait_for_worker()).state is DispatchState.DONE
    assert sandbox.read_file("work") == "first\n"

    sandbox.write_file("work", "reviewed\n")
    sandbox.commit_all()
    await deliver_prompt(
        remote.dispatch, sandbox.write_file(sandbox.base / "rework.md", "Again.\n")
    )
    assert (await remote.refresh_observation()).is_running
    prompts = [(remote_tree / line.split()[1]).read_text() for line in agent.submitted]
    assert (prompts, (remote_tree / "work").read_text()) == (["Do it.\n", "Again.\n"], "reviewed\n")
    (remote_tree / "work").write_text("second\n")
    result.write_text("status: success\n")
    assert (await remote.wait_for_worker()).state is DispatchState.DONE
    assert sandbox.read_file("work") == "second\n"

    assert await remote.kill_worker()
    assert remote.observation.state is DispatchState.DONE
    assert "apply-given.md" in remote.log_text
    assert not remote.list_processes(record)
    wait_until_host_clean(remote.host.root)


async def test_a_pane_has_the_hosts_environment_and_is_orphaned_when_it_ends(ssh_backend):
    record = await open_pane(ssh_backend, 'echo "$HOME $FAB_WORKER_RESULT" >seen')
    assert (await ssh_backend.wait_for_worker()).state is DispatchState.ORPHANED
    result = ssh_backend.host.root / "attempts" / record.process_token / "stored-result"
    assert ssh_backend.sandbox.read_file("seen") == f"{ssh_backend.host.home} {result}\n"


async def test_interrupted_pane_launch_never_starts_agent(ssh_backend, monkeypatch):
    run = HostClient.run_command

    async def fail_claim(client, *argv, **options):
        if argv[0] == "claim_pane":
            raise HostUnreachableError("cut")
        return await run(client, *argv, **options)

    monkeypatch.setattr(HostClient, "run_command", fail_claim)
    with pytest.raises(HostUnreachableError):
        await open_pane(ssh_backend, f"touch {ssh_backend.sandbox.base}/ran")
    worker = dispatch.create_worker(ssh_backend.dispatch, ssh_backend.dispatch.load_record())
    assert (await ssh_backend.wait_for_worker()).state is DispatchState.ORPHANED
    with pytest.raises(PaneError):
        while await worker.get_pane().read_fields(["pane_dead"]):
            pass
    assert not (ssh_backend.sandbox.base / "ran").exists()


async def test_a_slurm_host_has_no_panes(ssh_backend):
    ssh_backend.host_spec = replace(ssh_backend.host_spec, sbatch_options=())
    with pytest.raises(FabError, match="which have no pane"):
        await open_pane(ssh_backend, "true")
