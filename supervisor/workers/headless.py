"""A headless worker on this machine: `wrapper.sh` in a session of its own."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

from supervisor.errors import FabError
from supervisor.record import AttemptRecord
from supervisor.state import Liveness, LivenessReport
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity
from supervisor.workers.base import BaseWorker, LaunchRequest, get_worker_variables

# asyncio kills the children it started when its loop ends, so these are plain Popens. They are
# kept so that they can be reaped; otherwise a long run would accumulate zombies.
_children: list[subprocess.Popen[bytes]] = []


class HeadlessWorker(BaseWorker):
    """A local headless worker. The wrapper starts the command once the record is saved."""

    async def launch_attempt(self, request: LaunchRequest) -> AttemptRecord:
        from anyio import CancelScope, to_thread

        _children[:] = [child for child in _children if child.poll() is None]
        # In threads, the fsyncs of workers that start together overlap.
        with CancelScope(shield=True):
            _children.append(await to_thread.run_sync(self._start_wrapper, request))
        return self.record

    def _start_wrapper(self, request: LaunchRequest) -> subprocess.Popen[bytes]:
        from supervisor.system.environment import build_worker_environment
        from supervisor.system.systemd_scope import get_scope_prefix
        from supervisor.wrapper import WRAPPER_PATH, build_wrapper_variables

        dispatch, record = self.dispatch, self.record
        watchdog = [sys.executable, "-I", "-m", "supervisor.watchdog"]
        watchdog += [str(dispatch.root), dispatch.change, dispatch.stage, record.token]
        variables = build_wrapper_variables(
            replace(record, spawn_cmd=request.command),
            str(dispatch.get_file_path("")),
            shlex.join(watchdog),
        )
        child = subprocess.Popen(
            [*get_scope_prefix(), "/bin/sh", WRAPPER_PATH],
            cwd=dispatch.root,
            env=build_worker_environment(
                {**request.environment, **get_worker_variables(dispatch), **variables}
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert child.stdin
        with child.stdin as start_barrier:
            identity = processes.get_process_identity(child.pid)
            if identity is None:
                raise FabError(f"the worker for {dispatch} ended as it was started; try again")
            self.record = replace(
                record,
                pid=child.pid,
                pgid=child.pid,
                process_start=identity.start,
                boot_id=identity.boot_id,
            )
            dispatch.save_record(self.record)
            start_barrier.write(b"go\n")
        return child

    def get_liveness(self) -> LivenessReport:
        wrapper = self.get_process_identity()
        is_alive = wrapper is not None and processes.is_alive(wrapper)
        return LivenessReport(Liveness.ALIVE if is_alive else Liveness.GONE)

    async def terminate(self) -> bool:
        from supervisor.system.termination import terminate_process_tree

        wrapper = self.get_process_identity()
        sigint_first = bool(
            self.record.metadata.needs_sigint and not self.dispatch.exit_path.exists()
        )
        return await terminate_process_tree(
            [wrapper] if wrapper else [], self.record.token, sigint_first=sigint_first
        )

    def get_process_identity(self) -> ProcessIdentity | None:
        """Return the wrapper. fab-kit stores only a pid, so its command line is checked too."""
        if self.record.identity:
            return self.record.identity
        exit_file = os.path.join(self.dispatch.change, self.dispatch.exit_path.name)
        if exit_file in processes.read_command_line(self.record.pid):
            return processes.get_process_identity(self.record.pid)
        return None
