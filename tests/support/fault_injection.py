"""Run fab with one injected fault: `python fault_injection.py FAULT N ARGS...`.

The fault is injected at the Nth side effect that another process could observe: a rename, a link, a
removal, an append, or the start of any process except a read-only git command.

The fault `kill` sends SIGKILL just before that side effect. With the fault `full`, a write fails
with ENOSPC, a git process cannot write to any file, and removals are not counted. If N is 0, no
fault is injected, and the number of side effects is printed to stderr.
"""

import errno
import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from fab.cli.main import invoke_command

READ_ONLY_GIT_COMMANDS = {
    "rev-parse",
    "merge-base",
    "diff",
    "status",
    "ls-files",
    "var",
    "list",
    "cat-file",
    "log",
}
READ_ONLY_GIT_COMMANDS |= {
    "diff-tree",
    "for-each-ref",
    "rev-list",
    "ls-tree",
    "check-ignore",
    "version",
    "config",
}
fault, fault_index = sys.argv[1], int(sys.argv[2])
effect_counter = itertools.count(1)

disk_full_git = Path(tempfile.mkdtemp()) / "git"
disk_full_git.write_text(
    f"#!/bin/sh\ntrap '' XFSZ; ulimit -f 0; exec {shutil.which('git')} \"$@\"\n"
)
disk_full_git.chmod(0o755)


def is_side_effect(event, args):
    """Return whether the audit event `event` is a side effect at which to inject the fault."""
    if event == "subprocess.Popen":
        return READ_ONLY_GIT_COMMANDS.isdisjoint(map(str, args[1]))
    if event == "shutil.rmtree" or (event == "os.remove" and args[1] == -1):
        return fault == "kill" and os.path.lexists(args[0])
    if event in ("os.rename", "os.link"):
        return "__pycache__" not in str(args[0])
    return event == "open" and args[2] & os.O_APPEND


def handle_audit_event(event, args):
    """Count side effects, and inject the fault at the one numbered `fault_index`."""
    if not is_side_effect(event, args) or next(effect_counter) != fault_index:
        return
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif event == "subprocess.Popen" and args[0] == "git":
        args[3]["PATH"] = f"{disk_full_git.parent}:{args[3]['PATH']}"
    else:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


sys.addaudithook(handle_audit_event)
code = invoke_command(sys.argv[3:])
if not fault_index:
    print(f"side effects: {next(effect_counter) - 1}", file=sys.stderr, flush=True)
os._exit(code)
