"""A shell script that replaces the model in tests.

By default it completes each stage correctly. A test overrides an invocation with a shell snippet,
which may call these functions:

    make_edits                 make the stage's correct edits
    write_success [LINE...]    write a successful result
    write_rejection FINDING    write a failed review
    write_result LINE...       write any result
    write_plan MARK            print a plan whose acceptance item has the mark `x` or ` `
    wait_barrier NAME          block until `ScriptedAgent.release_barrier`

In a snippet, `$n` is the invocation's number, `$id` the change id, `$dir` the change's directory,
`$prompt` the path of the prompt, and `$control_dir` the agent's control directory.
"""

import contextlib
import json
import re
from pathlib import Path

import psutil

from tests.support.sandbox import wait_until

# Above the kernel's limit, so it stands for a process that has exited.
_UNUSED_PID = 1 << 23

_AGENT = r"""
id=$FAB_WORKER_CHANGE stage=$FAB_WORKER_STAGE dir=$(echo fab/changes/*-$FAB_WORKER_CHANGE-*)
n=1
until mkdir "$control_dir/$id.$stage.$n" 2>/dev/null; do n=$((n + 1)); [ $n -lt 1000 ] || exit; done
prompt=$control_dir/$id.$stage.$n/prompt
cat >"$prompt"
echo "$id $stage $$ $FAB_ATTEMPT" >>"$control_dir/invocations"
write_result() { printf '%s\n' "stage: $stage" "$@" >"$FAB_WORKER_RESULT"; }
write_success() { write_result "status: success" "summary: $stage of $id" "verdict: pass" "$@"; }
write_rejection() { write_result "status: success" "verdict: fail" "findings: {must_fix: ['$1']}"; }
wait_barrier() { until [ -e "$control_dir/released.$1" ]; do sleep 0.02; done; }
write_plan() {
    printf '## Tasks\n\n- [x] T001 Do it\n\n## Acceptance\n\n- [%s] A-001 It works\n' "$1"
}
make_edits() {
    case $stage in
        apply) mkdir -p src; echo "turn $n" >"src/$id.txt"; write_plan ' ' >"$dir/plan.md" ;;
        review) ticked=$(sed 's/\[ \] A-001/[x] A-001/' "$dir/plan.md" 2>/dev/null) &&
            echo "$ticked" >"$dir/plan.md" ;;
    esac
}
for invocation in "$id.$stage.$n" "$id.$stage" "any.$stage"; do
    [ ! -e "$control_dir/script.$invocation" ] || { . "$control_dir/script.$invocation"; exit; }
done
make_edits; write_success
"""


def _translate_pid(pid, token=""):
    """Return the pid here of the process that has `pid` in the pid namespace of attempt `token`."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            has_pid = re.search(rf"(?m)^NSpid:.*\t{pid}$", status)
            if has_pid and process.environ().get("FAB_ATTEMPT", "") == token:
                return process.pid
    return _UNUSED_PID


class ScriptedAgent:
    """The scripted agent, installed in `sandbox` as the provider `scripted`."""

    def __init__(self, sandbox, provider=None, **sections):
        self.sandbox = sandbox
        self.control_directory = sandbox.base / "control"
        self.control_directory.mkdir()
        # For the logs and counters of scripts. The checkout and its worktrees stay protected.
        sandbox.env["FAB_RUN_SANDBOX_PATHS"] = json.dumps([str(sandbox.base)])
        sandbox.write_script("scripted", f"control_dir={self.control_directory}{_AGENT}")
        self.write_config(provider, **sections)

    def write_config(self, provider=None, providers=None, **sections):
        """Write the project's configuration. `provider` has extra keys for `scripted`."""
        scripted_provider = {"scripted": {"headless_command": "scripted"} | (provider or {})}
        self.sandbox.write_config(
            agent={"workers": "scripted"},
            providers=scripted_provider | (providers or {}),
            **sections,
        )

    def set_script(self, invocation, shell):
        """Run the snippet `shell` instead of the default behaviour for `invocation`.

        `invocation` has the form `ab12.apply.2`, `ab12.apply` or `any.apply`. The most specific
        match is used.
        """
        (self.control_directory / f"script.{invocation}").write_text(shell + "\n")

    def release_barrier(self, name):
        """Unblock every `wait_barrier NAME` call whose argument is `name`."""
        (self.control_directory / f"released.{name}").touch()

    def list_invocations(self, change=None):
        """Return the invocations so far, as `ab12 apply`, or only the stages of `change`."""
        path = self.control_directory / "invocations"
        invocations = (
            [line.split()[:2] for line in path.read_text().splitlines()] if path.exists() else []
        )
        return (
            [stage for change_id, stage in invocations if change_id == change]
            if change
            else [" ".join(fields) for fields in invocations]
        )

    def wait_for_invocation(self, invocation, count=1):
        """Wait until `invocation` (`ab12 apply`) has started `count` times, and return its pid."""
        wait_until(lambda: self.list_invocations().count(invocation) >= count, 60)
        lines = (self.control_directory / "invocations").read_text().splitlines()
        matches = [line for line in lines if line.startswith(invocation + " ")]
        return _translate_pid(*matches[count - 1].split()[2:])

    def read_prompt(self, invocation):
        """Return the prompt of `invocation`, which has the form `ab12.apply.2`."""
        return (self.control_directory / invocation / "prompt").read_text()
