"""SSH connections, and the state of a worker when they fail."""

import asyncio
import signal
from dataclasses import replace

import pytest

from supervisor.dispatch import AlreadyRunningError
from supervisor.errors import LivenessUnknownError
from supervisor.hosts.check import find_host_problems
from supervisor.hosts.client import HostClient
from supervisor.hosts.errors import HostUnreachableError
from supervisor.hosts.ssh import SshTransport
from supervisor.state import DispatchState
from tests.support.sshd import generate_key, wait_until_host_clean

SERVERS = ["ssh", pytest.param("openssh", marks=pytest.mark.system)]


@pytest.fixture(params=SERVERS)
def remote(request, create_backend):
    return create_backend(request.param)


async def test_host_keys_are_checked_as_the_configuration_says(ssh_backend):
    host, known_hosts = ssh_backend.host, ssh_backend.host.ssh_dir / "known_hosts"
    config_path, entry = host.ssh_dir / "config", known_hosts.read_text()
    config = config_path.read_text()

    async def connect(mode):
        config_path.write_text(f"StrictHostKeyChecking {mode}\nHashKnownHosts yes\n{config}")
        async with SshTransport("box").open_shell():
            pass

    known_hosts.write_text(f"{entry.split()[0]} {generate_key().export_public_key().decode()}")
    with pytest.raises(HostUnreachableError, match=r"has changed.*ssh-keygen -R '\[127.0.0.1\]:"):
        await connect("accept-new")
    await connect("no")
    known_hosts.write_text(f"@revoked {entry}")
    with pytest.raises(HostUnreachableError, match="revoked"):
        await connect("no")
    known_hosts.write_text("# No final newline")
    with pytest.raises(HostUnreachableError, match="is unknown; run `ssh box true`"):
        await connect("ask")
    await connect("accept-new")
    assert "\n|1|" in known_hosts.read_text()
    await connect("yes")


async def test_a_jump_host_is_used_and_a_destination_may_name_user_and_port(create_backend):
    jump, backend = create_backend("ssh", "jump"), create_backend("ssh")
    backend.host.add_ssh_config("ProxyJump jump", "IdentityFile ~/.ssh/absent")
    assert await find_host_problems(backend.host_spec, []) == []
    assert jump.host.proxy.connection_count == 1
    jump.host.add_ssh_config("ProxyJump box")
    jump.host.proxy.drop_connections()
    assert "for a cycle" in (await find_host_problems(backend.host_spec, []))[0]
    (backend.host.ssh_dir / "config").write_text(f"IdentityFile {backend.host.identity}\n")
    direct = f"{backend.host.directory}@127.0.0.1:{backend.host.proxy.port}"
    assert await find_host_problems(replace(backend.host_spec, ssh_destination=direct), []) == []


@pytest.mark.system
async def test_a_key_may_be_in_an_agent(ssh_backend, monkeypatch):
    sandbox, socket = ssh_backend.sandbox, ssh_backend.sandbox.base / "agent"
    ssh_backend.host.identity.rename(key := sandbox.base / "key")
    ssh_backend.host.ssh_dir.joinpath("config").write_text(
        ssh_backend.host.ssh_dir.joinpath("config").read_text().replace("IdentityFile", "#")
    )
    assert "rejected your keys" in (await find_host_problems(ssh_backend.host_spec, []))[0]
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    system = {"PATH": "/usr/bin:/bin", "SSH_AUTH_SOCK": str(socket)}
    sandbox.spawn("ssh-agent", "-D", "-a", socket, env=system).stdout.readline()
    sandbox.run("ssh-add", key, env=system)
    assert await find_host_problems(ssh_backend.host_spec, []) == []


async def test_many_workers_share_one_connection_and_few_sessions(ssh_backend):
    backends = [ssh_backend.with_change(f"c{n}") for n in range(12)]
    observations = await asyncio.gather(
        *(backend.run_worker(f"echo >{backend.change}; write_success") for backend in backends)
    )
    assert {observation.state for observation in observations} == {DispatchState.DONE}
    assert all((ssh_backend.sandbox.root / backend.change).exists() for backend in backends)
    assert ssh_backend.host.proxy.connection_count == 1
    assert ssh_backend.host.peak_sessions <= 6


async def test_worker_exit_is_reported_between_polls(remote, monkeypatch):
    monkeypatch.setattr("supervisor.hosts.monitor.TICK_S", 3600)
    await remote.launch_blocked_worker()
    waiter = asyncio.create_task(remote.wait_for_worker())
    await remote.wait_until(lambda: list(remote.host.root.glob("bells/*")))
    remote.release_worker()
    assert (await waiter).state is DispatchState.DONE


async def test_worker_continues_while_disconnected_and_is_collected_later(remote):
    record = await remote.launch_blocked_worker("wait_barrier; echo late >work; write_success")
    waiter = asyncio.create_task(remote.wait_for_worker())
    remote.host.proxy.disconnect()
    remote.release_worker()
    await remote.wait_until(
        lambda: remote.observation.is_unreachable and not remote.list_processes(record)
    )
    assert remote.observation.liveness_report.detail.startswith("unreachable: ")
    with pytest.raises(AlreadyRunningError, match="may still be running"):
        await remote.launch_worker("record_start")
    with pytest.raises(LivenessUnknownError, match="may still be running on box"):
        await remote.kill_worker()
    remote.host.proxy.restore_traffic()
    assert (await waiter).state is DispatchState.DONE
    assert (remote.sandbox.read_file("work"), remote.started_tokens) == ("late\n", [record.token])

    remote.host.proxy.disconnect()
    remote.host_spec = None
    assert (await remote.run_worker("write_success")).state is DispatchState.DONE


@pytest.mark.system
async def test_frozen_server_is_detected_by_keepalives(create_backend):
    remote = create_backend("openssh")
    remote.host.add_ssh_config("ServerAliveInterval 1", "ServerAliveCountMax 1")
    await remote.launch_blocked_worker()
    waiter = asyncio.create_task(remote.wait_for_worker())
    remote.host.add_ssh_config("ConnectTimeout 1")
    remote.host.proxy.pause_traffic()
    await remote.wait_until(lambda: remote.observation.is_unreachable)
    remote.host.add_ssh_config("ConnectTimeout 60", "ServerAliveInterval 60")
    remote.release_worker()
    remote.host.proxy.restore_traffic()
    assert (await waiter).state is DispatchState.DONE


@pytest.mark.parametrize(
    "subcommand", ["store_history", "start_attempt", "collect_output", "release_attempt"]
)
@pytest.mark.parametrize("when", ["request", "reply"])
async def test_disconnect_in_any_call_loses_nothing_and_starts_nothing_twice(
    ssh_backend, monkeypatch, subcommand, when
):
    run, pending_failures = HostClient.run_command, [subcommand]

    async def run_and_disconnect(client, *argv, **options):
        if argv[0] not in pending_failures:
            return await run(client, *argv, **options)
        pending_failures.clear()
        if when == "reply":
            await run(client, *argv, **options)
            raise HostUnreachableError("the reply was lost")
        ssh_backend.host.proxy.disconnect_at_bytes = (
            ssh_backend.host.proxy.transferred_bytes + 1500 * (subcommand == "start_attempt")
        )
        try:
            return await run(client, *argv, **options)
        finally:
            ssh_backend.host.proxy.restore_traffic()

    monkeypatch.setattr(HostClient, "run_command", run_and_disconnect)
    script = "record_start; echo once >>work; write_success"
    try:
        state = (await ssh_backend.run_worker(script)).state
    except HostUnreachableError:
        state = None
    assert not pending_failures
    if state is not DispatchState.DONE:
        assert (state, ssh_backend.started_tokens) == (
            None if subcommand == "store_history" else DispatchState.ORPHANED,
            [],
        )
        assert (await ssh_backend.run_worker(script)).state is DispatchState.DONE
    assert (ssh_backend.sandbox.read_file("work"), len(ssh_backend.started_tokens)) == ("once\n", 1)


async def test_launch_arriving_after_cancellation_never_runs(ssh_backend, monkeypatch):
    run, delayed_calls = HostClient.run_command, []

    async def delay_start(client, *argv, stdin=b"", **options):
        if argv[0] == "start_attempt":
            stdin.seek(0)
            delayed_calls.append((client, argv, stdin.read()))
            raise HostUnreachableError("the request is on its way")
        return await run(client, *argv, stdin=stdin, **options)

    monkeypatch.setattr(HostClient, "run_command", delay_start)
    observation = await ssh_backend.run_worker("record_start")
    assert (observation.state, observation.liveness_report.detail) == (
        DispatchState.ORPHANED,
        "it was never started",
    )
    client, argv, stdin = delayed_calls.pop()
    code, _, stderr = await run(client, *argv, stdin=stdin)
    assert code and "was cancelled" in stderr
    assert not ssh_backend.started_tokens
    wait_until_host_clean(ssh_backend.host.root)


async def test_host_without_proc_or_setsid_uses_ps(ssh_backend):
    await find_host_problems(ssh_backend.host_spec, [])
    (ssh_backend.host.bin / "setsid").unlink()
    for script in ssh_backend.host.root.glob("lib/*/*.sh"):
        script.write_text(script.read_text().replace("/proc/", "/no-proc/"))
    record = await ssh_backend.launch_blocked_worker("sleep 600 & wait_barrier")
    assert (await ssh_backend.refresh_observation()).liveness_report.liveness == "alive"
    assert await ssh_backend.kill_worker()
    assert not ssh_backend.list_processes(record)
    assert (await ssh_backend.run_worker("write_success")).state is DispatchState.DONE


@pytest.mark.system
async def test_three_hosts_recover_from_disconnect_freeze_and_reboot(create_backend):
    disconnected, frozen, rebooted = backends = [
        create_backend("openssh", name, "MaxSessions 2").with_change(name)
        for name in ("cut", "frozen", "rebooted")
    ]
    frozen.host.add_ssh_config("ServerAliveInterval 1", "ServerAliveCountMax 2", "ConnectTimeout 5")
    for backend in backends:
        await backend.launch_blocked_worker(
            f"uname -n >{backend.change}; wait_barrier; write_success"
        )
    waits = [asyncio.create_task(backend.wait_for_worker()) for backend in backends]

    disconnected.host.proxy.disconnect()
    servers = frozen.host.machine.find_processes("sshd")
    for process in servers:
        process.send_signal(signal.SIGSTOP)
    await asyncio.to_thread(rebooted.host.reboot)
    observation = await waits[2]
    assert (observation.state, observation.liveness_report.detail) == (
        DispatchState.ORPHANED,
        "the host has rebooted",
    )
    await disconnected.wait_until(
        lambda: disconnected.observation.is_unreachable and frozen.observation.is_unreachable
    )

    for backend in disconnected, frozen:
        backend.release_worker()
    disconnected.host.proxy.restore_traffic()
    for process in servers:
        process.send_signal(signal.SIGCONT)
    assert [(await wait).state for wait in waits[:2]] == [DispatchState.DONE, DispatchState.DONE]
    for backend in backends:
        assert (backend.sandbox.read_file(backend.change), len(backend.started_tokens)) == (
            f"{backend.change}\n",
            1,
        )
        wait_until_host_clean(backend.host.root)


@pytest.mark.system
async def test_ssh_agent_is_never_forwarded_to_worker(create_backend, monkeypatch):
    backend = create_backend("openssh")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(backend.sandbox.base / "agent"))
    backend.host.add_ssh_config("ForwardAgent yes")
    await backend.run_worker('echo "[$SSH_AUTH_SOCK]"')
    assert backend.log_text == "[]\n"


@pytest.mark.system
async def test_another_machine_behind_the_same_name_is_not_a_reboot(create_backend):
    backend = create_backend("openssh")
    await backend.launch_blocked_worker()
    backend.host.machine.name = "other"
    backend.host.reboot()
    assert "another machine" in (await backend.refresh_observation()).liveness_report.detail
    assert backend.observation.is_unreachable
    with pytest.raises(LivenessUnknownError, match="another machine"):
        await backend.kill_worker()
