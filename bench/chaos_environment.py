"""The environment of the chaos run: a project, its worker back ends, and a logging agent."""

import ctypes
import shlex
import shutil
import subprocess
from contextlib import ExitStack

from bench import chaos_careless
from tests.support.pane_agent import PaneAgent
from tests.support.sandbox import Sandbox
from tests.support.sshd import LoopbackHost, LoopbackServer

BACKEND_FLAGS = {"headless": (), "pane": ("--pane",), "ssh": ("--host", "box")}
FINDING = "needs-a-second-go"
FREE_SPACE_BYTES = 1 << 30
_CLONE_NEWNS, _MS_REMOUNT = 0x20000, 32

# The agent locks its change while it runs. Its control directory is on a disk that never fills.
# Each stage writes a partial output first, and then its attempt id with the ids that it read. A
# headless agent writes a successful result before it starts work.
_AGENT = r"""
set -e
id=$FAB_WORKER_CHANGE stage=$FAB_WORKER_STAGE dir=$(echo fab/changes/*-$FAB_WORKER_CHANGE-*)
attempt=$FAB_ATTEMPT.$$ prompt=$(cat) verdict='verdict: pass'
log_event() { echo "$1 $id $stage $attempt" >>"$control_dir/agent.log"; }
write_result() {
    printf 'stage: %s\nstatus: success\n%s\n' "$stage" "$verdict" >"$FAB_WORKER_RESULT"
}
write_plan() {
    printf '## Tasks\n\n- [x] T001 Do it\n\n## Acceptance\n\n- [%s] A-001 It works\n' "$1"
}
exec 9>>"$control_dir/$id.lock"
$flock -n 9 || log_event concurrent
log_event began
. "$control_dir/$id.variables"
[ "$1" != early-result ] || write_result
mkdir -p src docs
case $stage in apply) out=src/$id.txt ;; review) out=$dir/reviewed ;; *) out=docs/$id.md ;; esac
echo partial >"$out"
run_careless_actions "before-$stage"
mkdir -p src docs
sleep 0.$((0x${FAB_ATTEMPT#??????????????????????} % 3))5
[ "$stage" != hydrate ] || until [ -e "$control_dir/$id.go" ]; do sleep 0.2; done
case $stage in
    apply)
        case $prompt in *$finding*) : >"$control_dir/$id.reworked" ;; esac
        others=$(grep -sx 'c[0-9]*' "src/$shared_file" | grep -vx "$id" || :)
        printf '%s\n' $others "$id" >"src/$shared_file"
        write_plan ' ' >"$dir/plan.md"
        echo "$attempt" >"$out" ;;
    review)
        if [ -n "$rejected" ] && [ ! -e "$control_dir/$id.reworked" ]; then
            verdict="findings: {must_fix: [$finding]}"
        else
            write_plan x >"$dir/plan.md"
            echo "$attempt $(cat "src/$id.txt")" >"$out"
        fi ;;
    *) echo "$attempt $(cat "$dir/reviewed")" >"$out" ;;
esac
run_careless_actions "after-$stage"
log_event ended
exec 9>&-
write_result
"""

# Not libfaketime, which breaks Python's `sleep` when it is told to leave the monotonic clock alone.
_CLOCK_SHIM_SOURCE = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static volatile long *offset;
__attribute__((constructor)) static void map(void) {
    int fd = open(OFFSET, O_RDONLY);
    if (fd >= 0) offset = mmap(0, sizeof *offset, PROT_READ, MAP_SHARED, fd, 0), close(fd);
}
int clock_gettime(clockid_t which, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, which, now);
    if (offset && which == CLOCK_REALTIME) now->tv_sec += *offset;
    return failed;
}
/* The kernel compares a deadline with the real clock. Python's locks would spin or hang. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    struct timespec real = {deadline->tv_sec - (offset ? *offset : 0), deadline->tv_nsec};
    return sem_clockwait(semaphore, CLOCK_REALTIME, &real);
}
time_t time(time_t *out) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}
"""


class ChaosEnvironment(ExitStack):
    """The sandbox, SSH host and changes of a chaos run.

    `disk` and `clock` are None if they are unavailable; `unavailable_features` has the reason.
    """

    def __init__(self, change_count, privileged, seed):
        super().__init__()
        self.sandbox = sandbox = self.enter_context(Sandbox())
        self.unavailable_features = {}
        self.disk = self._mount_private_disk(privileged)
        self.clock = self._install_clock_shim()
        sandbox.create_project()
        chaos_careless.write_tracked_files(sandbox)
        pane_agent = PaneAgent(sandbox)
        self.control_directory = pane_agent.control_directory
        sshd = LoopbackServer(sandbox.base)
        self.callback(sshd.close)
        self.host = self.enter_context(LoopbackHost(sandbox, sshd))
        agent = (
            f"control_dir={self.control_directory} flock={shutil.which('flock')} finding={FINDING}"
        )
        agent += chaos_careless.SHELL_FUNCTIONS + _AGENT
        sandbox.write_script("scripted", agent)
        self.host.write_script("scripted", agent)
        commands = {
            "headless_command": "scripted early-result",
            "interactive_command": pane_agent.tui_command,
        }
        sandbox.write_config(
            agent={"workers": "scripted"},
            providers={"scripted": commands},
            hosts={"box": {"ssh": "box"}},
            run={"verify": ["test -d src"], "copy": [".env"], "result_grace": 3600},
        )
        self.ids = [f"c{index:03}" for index in range(change_count)]
        self.ids_by_backend = {
            backend: self.ids[offset :: len(BACKEND_FLAGS)]
            for offset, backend in enumerate(BACKEND_FLAGS)
        }
        self.careless_actions = chaos_careless.assign_actions(
            self.ids, self.ids_by_backend["ssh"], seed
        )
        for index, change in enumerate(self.ids):
            self._add_change(index, change)
        sandbox.commit_all()
        self.base_sha = sandbox.run_git("rev-parse", "HEAD")
        chaos_careless.write_user_files(sandbox)

    def get_shared_file(self, change):
        """Return a file that `change` writes. Two of every ten changes share one, and conflict."""
        index = self.ids.index(change)
        return f"shared-{index - (index % 10 == 1)}"

    def read_agent_log(self):
        """Return the entries `[event, change, stage, attempt]` that the agents logged, in order.

        `event` is `began`, `ended` or `concurrent`.
        """
        return [
            line.split() for line in (self.control_directory / "agent.log").read_text().splitlines()
        ]

    def set_free_space(self, free_bytes):
        """Resize the project's disk to leave `free_bytes`. Return False if the resize fails."""
        size = b"size=%d" % (shutil.disk_usage(self.disk).used + free_bytes)
        return not ctypes.CDLL(None).mount(None, bytes(self.disk), None, _MS_REMOUNT, size)

    def _add_change(self, index, change):
        dependency_yaml = (
            f"depends_on: [{self.ids[index - len(BACKEND_FLAGS)]}]\n" if index % 7 == 6 else ""
        )
        self.sandbox.add_change(change, "chaos", extra=dependency_yaml)
        variables = {
            "shared_file": self.get_shared_file(change),
            "rejected": "yes" if index % 4 == 3 else "",
            "careless_actions": shlex.quote(" ".join(self.careless_actions[change])),
        }
        (self.control_directory / f"{change}.variables").write_text(
            "".join(f"{name}={value}\n" for name, value in variables.items())
        )
        (self.control_directory / "agent.log").touch()

    def _mount_private_disk(self, privileged):
        """Move the project to a tmpfs, which only this process and its children can see."""
        if not privileged or ctypes.CDLL(None).unshare(_CLONE_NEWNS):
            self.unavailable_features["full disk"] = "it needs root, for a mount namespace"
            return None
        disk = self.sandbox.base / "disk"
        disk.mkdir()
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={FREE_SPACE_BYTES}", "none", disk], check=True
        )
        self.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        self.sandbox.root = disk / "repo"
        self.sandbox.root.mkdir()
        return disk

    def _install_clock_shim(self):
        """Return the path of a file whose value offsets the sandbox's wall clock, in seconds."""
        if not shutil.which("cc"):
            self.unavailable_features["clock jump"] = "it needs a C compiler"
            return None
        clock, library = (
            self.sandbox.write_file(self.sandbox.base / "clock", bytes(8)),
            self.sandbox.base / "off.so",
        )
        build = ["cc", "-shared", "-fPIC", f'-DOFFSET="{clock}"', "-o", library, "-xc", "-"]
        subprocess.run(build, input=_CLOCK_SHIM_SOURCE, text=True, check=True)
        self.sandbox.env["LD_PRELOAD"] = str(library)
        return clock
