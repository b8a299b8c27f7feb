"""The `fab run` processes of the chaos run, and the faults that are injected into them.

A fault function returns whether it found a target. Every target has the sandbox's marker.
"""

import contextlib
import json
import signal
import struct
import subprocess
import time
from collections import Counter

import psutil

from bench.chaos_environment import BACKEND_FLAGS, FREE_SPACE_BYTES
from tests.support.sandbox import is_process_alive, wait_until

_DAY_S = 86400
_COMMANDS = [
    "status refresh {id}",
    "status set-summary {id} chaos",
    "log command chaos {id}",
    "change list",
    "dispatch list",
    "dispatch orphans",
    "dispatch status {id} {stage}",
    "dispatch explain {id} {stage}",
    "dispatch logs {id} {stage}",
    "dispatch kill {id} {stage}",
    "report",
]
# An unrelated process that runs until its stdin closes, and logs any signal or input it receives.
_UNRELATED_PROCESS_SCRIPT = """
for signal in INT QUIT TERM USR1 USR2 CONT; do trap "echo $signal >>{log}" $signal; done
while read -r line; do echo "typed $line" >>{log}; done
"""


class RunProcess:
    """`fab run --land` for one back end, restarted whenever it exits with unfinished changes."""

    def __init__(self, environment, backend):
        self.environment, self.backend = environment, backend
        self.output = environment.sandbox.base / f"{backend}.out"
        self.process = None
        self.start_count = 0

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def is_finished(self):
        return self.process is not None and self.process.poll() == 0

    def spawn_run(self):
        """Start another run for the same changes, whether or not one is already running."""
        self.start_count += 1
        ids, flags = self.environment.ids_by_backend[self.backend], BACKEND_FLAGS[self.backend]
        with open(self.output, "a") as output:
            command = ("fab", "run", *ids, *flags, "--land", "--jobs", "3", "--json")
            return self.environment.sandbox.spawn(*command, stdout=output, stderr=output)

    def restart_if_needed(self):
        if not self.is_running and not self.is_finished:
            self.process = self.spawn_run()

    def read_stop_events(self):
        lines = self.output.read_text().splitlines()
        return [
            json.loads(line)
            for line in lines
            if line.startswith("{") and '"change-stopped"' in line
        ]


class FaultInjector:
    """The faults that can be injected into `run_processes`, and their counts so far."""

    def __init__(self, environment, run_processes, rng):
        self.environment, self.sandbox, self.run_processes, self.rng = (
            environment,
            environment.sandbox,
            run_processes,
            rng,
        )
        self.fault_counts = Counter()
        self.signal_log_path = self.sandbox.write_file(self.sandbox.base / "signals.log", "")
        self.command_output_path = self.sandbox.write_file(self.sandbox.base / "commands.out", "")
        self._undo_at = {}
        self._commands = []
        self.sandbox.write_script(
            "unrelated-process", _UNRELATED_PROCESS_SCRIPT.format(log=self.signal_log_path)
        )
        self.unrelated_pids = [self.sandbox.spawn("unrelated-process", stdin=subprocess.PIPE).pid]
        self._start_tmux()
        kinds = {
            "supervisor killed": self._kill_run,
            "supervisor and git killed": self._kill_run_and_git,
            "wrapper killed": lambda: self._kill_by_variable("FAB_WRAPPER"),
            "worker killed": lambda: self._kill_by_variable("FAB_ATTEMPT"),
            "tmux restarted": self._restart_tmux,
            "connection dropped": self._drop_connection,
            "full disk": self._fill_disk,
            "clock jump": self._jump_clock,
            "concurrent commands": self._run_concurrent_commands,
        }
        self.kinds = {
            name: fault
            for name, fault in kinds.items()
            if name not in environment.unavailable_features
        }

    def inject_fault(self):
        """Inject one random fault, weighted towards the kinds with the lowest counts."""
        min_count = min(self.fault_counts[name] for name in self.kinds)
        weights = [1 / (1 + self.fault_counts[name] - min_count) ** 2 for name in self.kinds]
        [name] = self.rng.choices(list(self.kinds), weights)
        if self.kinds[name]():
            self.fault_counts[name] += 1

    def end_expired_outages(self):
        """Undo each temporary fault whose duration has elapsed."""
        for undo, at_s in list(self._undo_at.items()):
            if time.monotonic() >= at_s:
                del self._undo_at[undo]
                undo()

    @property
    def is_idle(self):
        return not self._undo_at and all(command.poll() is not None for command in self._commands)

    def check_unrelated_processes(self):
        with open(self.signal_log_path, "a") as signal_log:
            signal_log.writelines(
                f"{pid} was terminated\n"
                for pid in self.unrelated_pids
                if not is_process_alive(pid)
            )

    def _choose_run_process(self):
        running = [
            run_process.process for run_process in self.run_processes if run_process.is_running
        ]
        return self.rng.choice(running) if running else None

    def _kill_run(self):
        if target := self._choose_run_process():
            target.kill()
        return target

    def _kill_run_and_git(self):
        """Kill a run during a git command, together with git, as a container shutdown does."""
        deadline = time.monotonic() + 0.3
        while time.monotonic() < deadline and (target := self._choose_run_process()):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(target.pid).children()
                if git_processes := [child for child in children if child.name() == "git"]:
                    git_processes += [
                        child for git in git_processes for child in git.children(recursive=True)
                    ]
                    target.kill()
                    return [_kill_process(git) for git in git_processes]
        return False

    def _kill_by_variable(self, variable):
        """Kill the root of a process tree that has `variable` set: a wrapper or a worker."""
        matches = {}
        for process in self.sandbox.list_processes():
            with contextlib.suppress(psutil.Error):
                env = process.environ()
                if variable in env and env.get("FAB_WORKER_STAGE") != "verify":
                    matches[process.pid] = process, process.ppid()
        roots = [process for process, parent in matches.values() if parent not in matches]
        return bool(roots) and _kill_process(self.rng.choice(roots))

    def _start_tmux(self):
        """Start tmux with unrelated panes, which reuse the ids of the previous server's workers."""
        session_args = ("-d", "-P", "-F", "#{pid} #{pane_pid}", "exec unrelated-process")
        sessions = [
            self.sandbox.run("tmux", "new-session", *session_args).stdout.split() for _ in range(3)
        ]
        self._tmux = psutil.Process(int(sessions[0][0]))
        self.unrelated_pids[1:] = [int(pane) for _, pane in sessions]

    def _restart_tmux(self):
        self.check_unrelated_processes()
        self._tmux.send_signal(self.rng.choice([signal.SIGKILL, signal.SIGTERM]))
        wait_until(lambda: not is_process_alive(self._tmux.pid))
        self._start_tmux()
        return True

    def _drop_connection(self):
        proxy = self.environment.host.proxy
        proxy.disconnect()
        self._undo_at[proxy.restore_traffic] = time.monotonic() + self.rng.uniform(0, 0.6)
        return True

    def _fill_disk(self):
        """Leave a few free pages, so that any write in a sequence may be the one that fails."""
        if not self.environment.set_free_space(4096 * self.rng.randrange(12)):
            return False
        self._undo_at[self._free_disk] = time.monotonic() + self.rng.uniform(0.05, 0.5)
        return True

    def _free_disk(self):
        self.environment.set_free_space(FREE_SPACE_BYTES)

    def _jump_clock(self):
        max_offset_s = self.rng.choice([60, _DAY_S, 400 * _DAY_S])
        with open(self.environment.clock, "r+b") as clock:
            clock.write(struct.pack("q", self.rng.randint(-max_offset_s, max_offset_s)))
        return True

    def _run_concurrent_commands(self):
        """Run three commands on a change that has a worker, and sometimes a second `fab run`."""
        self._commands = [command for command in self._commands if command.poll() is None]
        if len(self._commands) > 3 or not (entries := self.environment.read_agent_log()):
            return False
        _, change, stage, _ = entries[-1]
        with open(self.command_output_path, "a") as output:
            for command in self.rng.sample(_COMMANDS, 3):
                args = command.format(id=change, stage=stage).split()
                self._commands.append(
                    self.sandbox.spawn("fab", *args, stdout=output, stderr=output)
                )
        if self.rng.random() < 0.3:
            [owner] = [
                run_process
                for run_process in self.run_processes
                if change in self.environment.ids_by_backend[run_process.backend]
            ]
            self._commands.append(owner.spawn_run())
        return True


def _kill_process(process):
    with contextlib.suppress(psutil.Error):
        process.kill()
        return True
    return False
