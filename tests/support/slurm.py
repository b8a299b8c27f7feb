"""A Slurm cluster of one node, on a `NamespaceMachine`. Needs root."""

import os
import shutil
import tempfile
from pathlib import Path

from supervisor.record import HostSpec
from tests.support.network import SYSTEM_PATH, NamespaceMachine
from tests.support.sandbox import wait_until

SLURM_CONFIG = """\
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=4
KillWait=10
ReturnToService=2
NodeName=node NodeAddr=127.0.0.1 CPUs=32
PartitionName=cpu Nodes=node Default=YES State=UP
PartitionName=closed Nodes=node State=DOWN
"""


class SlurmCluster:
    """The cluster. `bin` has wrappers that run Slurm's commands in it and count the calls."""

    def __init__(self):
        self.directory = directory = Path(tempfile.mkdtemp(prefix="fab-slurm-", dir="/tmp"))
        self.bin = directory / "bin"
        for name in "bin", "state", "spool":
            (directory / name).mkdir()
        (directory / "slurm.conf").write_text(SLURM_CONFIG.format(directory=directory))
        (directory / "munge.key").write_bytes(os.urandom(64))
        (directory / "munge.key").chmod(0o600)
        (directory / "calls").touch()
        self._config_export = f"export SLURM_CONF={directory}/slurm.conf"
        files = " ".join(
            f"--{name}-file=$PWD/munge.{name}" for name in ("key", "log", "pid", "seed")
        )
        munge = f"munged --force --socket=$PWD/munge.socket {files}"
        self.machine = NamespaceMachine(
            "node", directory, f"{self._config_export}; {munge}; slurmctld; slurmd -N node"
        )
        enter = f"{shutil.which('nsenter', path=SYSTEM_PATH)} -t {self.machine.pid} -n"
        for name in "sbatch", "squeue", "scancel":
            (self.bin / name).write_text(
                f"#!/bin/sh\necho {name} >>{directory}/calls; {self._config_export}\n"
                f'exec {enter} {shutil.which(name, path=SYSTEM_PATH)} "$@"\n'
            )
            (self.bin / name).chmod(0o755)
        self.wait_until_idle()

    def build_host_spec(self, host, *options, login=False):
        """Return the spec for jobs that use only `host`'s tools, submitted from it if `login`."""
        path = (str(self.bin), str(host.bin))
        return HostSpec(host.name if login else "", str(host.root), path, sbatch_options=options)

    def count_calls(self, name):
        return (self.directory / "calls").read_text().split().count(name)

    def run_command(self, command):
        return self.machine.run_script(f"{self._config_export}; {command}")

    def wait_until_idle(self):
        wait_until(
            lambda: self.run_command("sinfo -h -p cpu -o %t 2>&1 || true").strip() == "idle", 90
        )

    def stop_controller(self):
        """Stop slurmctld, which saves its jobs. `run_command("slurmctld")` starts it again."""
        self.run_command("scontrol shutdown slurmctld")
        wait_until(lambda: not self.machine.find_processes("slurmctld"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.machine.shut_down()
        shutil.rmtree(self.directory)
