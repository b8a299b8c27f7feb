import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

import pytest

from supervisor import dispatch
from supervisor.dispatch_paths import Dispatch
from supervisor.hosts import monitor
from supervisor.observe import read_observation
from supervisor.record import HostSpec
from supervisor.system import processes
from supervisor.system.watcher import EventWatcher
from supervisor.workers.base import LaunchRequest
from tests.support.slurm import SlurmCluster
from tests.support.sshd import LoopbackHost, LoopbackServer, OpenSshHost

SYSTEM_BACKENDS = [pytest.param(kind, marks=pytest.mark.system) for kind in ("openssh", "slurm")]


@dataclass
class WorkerBackend:
    """One dispatch and the host of its workers. Scripts may call `finish`, `begin` and `hold`."""

    sandbox: Any
    host: Any
    host_spec: HostSpec | None
    change: str = "ab12"

    @property
    def dispatch(self):
        return Dispatch(self.sandbox.root, self.change, "apply")

    def build_request(self, script, prompt=b"Do it.\n", **options):
        barrier_prefix = self.sandbox.base / self.change
        shell_functions = f"""
            write_success() {{ echo 'status: success' >"$FAB_WORKER_RESULT"; }}
            record_start() {{ echo "$FAB_ATTEMPT" >>{barrier_prefix}.begun; }}
            wait_barrier() {{
                record_start; until [ -e {barrier_prefix}.go ]; do sleep 0.03; done
            }}
        """
        host_options = {"host": "box", "host_spec": self.host_spec} if self.host_spec else {}
        return LaunchRequest(shell_functions + script, prompt, **host_options, **options)

    async def launch_worker(self, script, **options):
        return await dispatch.launch_attempt(self.dispatch, self.build_request(script, **options))

    async def launch_blocked_worker(self, script="wait_barrier; write_success", **options):
        """Launch a worker, and return once it has begun."""
        record = await self.launch_worker(script, **options)
        await self.wait_until(lambda: record.token in self.started_tokens)
        return record

    @property
    def started_tokens(self):
        path = self.sandbox.base / f"{self.change}.begun"
        return path.read_text().split() if path.exists() else []

    def release_worker(self):
        (self.sandbox.base / f"{self.change}.go").touch()

    async def wait_for_worker(self, **options):
        with EventWatcher() as watcher:
            return await asyncio.wait_for(
                dispatch.wait_for_dispatch(self.dispatch, watcher, **options), 150
            )

    async def run_worker(self, script, **options):
        await self.launch_worker(script, **options)
        return await self.wait_for_worker()

    async def refresh_observation(self):
        return await dispatch.refresh_observation(self.dispatch)

    async def kill_worker(self):
        return await dispatch.kill_dispatch(self.dispatch)

    @property
    def observation(self):
        return read_observation(self.dispatch)

    @property
    def log_text(self):
        return self.dispatch.log_path.read_text()

    @staticmethod
    def list_processes(record):
        return [p for p in processes.ProcessTable().by_pid.values() if p.token == record.token]

    @staticmethod
    async def wait_until(condition):
        async with asyncio.timeout(60):
            while not (value := condition()):
                await asyncio.sleep(0.01)
        return value

    def with_change(self, change):
        return WorkerBackend(self.sandbox, self.host, self.host_spec, change)


@pytest.fixture(autouse=True)
def short_poll_intervals(monkeypatch):
    monkeypatch.setattr(monitor, "TICK_S", 0.1)
    monkeypatch.setattr(monitor, "QUEUE_TICK_S", 0.3)


@pytest.fixture(scope="session")
def ssh_server(tmp_path_factory):
    with contextlib.closing(LoopbackServer(tmp_path_factory.mktemp("sshd"))) as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with SlurmCluster() as cluster:
        yield cluster


@pytest.fixture
def create_backend(current_repo, request):
    def create(kind, name="box", *options):
        if kind == "local":
            return WorkerBackend(current_repo, None, None)
        if kind == "openssh":
            host = OpenSshHost(current_repo, name, *options)
        else:
            host = LoopbackHost(current_repo, request.getfixturevalue("ssh_server"), name)
        stack.enter_context(host)
        if kind in ("ssh", "openssh"):
            return WorkerBackend(current_repo, host, host.host_spec)
        cluster = request.getfixturevalue("cluster")
        stack.callback(cluster.run_command, "scancel -u root")
        return WorkerBackend(
            current_repo, host, cluster.build_host_spec(host, *options, login=kind == "login")
        )

    with contextlib.ExitStack() as stack:
        yield create


@pytest.fixture(params=["local", "ssh", *SYSTEM_BACKENDS])
def worker_backend(request, create_backend):
    return create_backend(request.param)


@pytest.fixture
def ssh_backend(create_backend):
    return create_backend("ssh")
