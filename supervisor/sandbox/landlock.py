"""The launcher that enforces a policy with Landlock: `landlock.py ACCESS=PATH... -- PROGRAM...`.

Landlock can only grant access to a whole directory. To exclude a path, each of its siblings is
granted instead, so a file that is created later in one of its ancestors is not accessible.
"""

import os
import signal
import stat
import sys
from collections.abc import Collection
from contextlib import suppress

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

_READ = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.RESOLVE_UNIX
_FILE = _READ | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
_ALL = ~AccessFS.NONE


def _grant_access(ruleset: Ruleset, path: str, access: AccessFS, excluded: Collection[str]) -> None:
    if path in excluded:
        return
    # The path may be absent, or a directory that this user cannot list.
    with suppress(OSError):
        prefix = os.path.join(path, "")
        if below := [each for each in excluded if each.startswith(prefix)]:
            for name in os.listdir(path):
                _grant_access(ruleset, prefix + name, access, below)
        elif not stat.S_ISLNK(mode := os.lstat(path).st_mode):
            ruleset.allow_path(path, access if stat.S_ISDIR(mode) else access & _FILE)


def _run_confined(arguments: list[str]) -> None:
    separator = arguments.index("--")
    rules = {path: access for access, path in (a.split("=", 1) for a in arguments[:separator])}
    hidden = [path for path, access in rules.items() if access == "hidden"]
    protected = [path for path, access in rules.items() if access != "write"]
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL) as ruleset:
        ruleset.allow_path("/", AccessFS.READ_DIR)
        _grant_access(ruleset, "/", _READ, hidden)
        for path in rules.keys() - protected:
            _grant_access(ruleset, path, _ALL, protected)
        ruleset.restrict()
    # Python ignores these signals, and the program would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    os.execv(arguments[separator + 1], arguments[separator + 1 :])


if __name__ == "__main__":
    _run_confined(sys.argv[1:])
