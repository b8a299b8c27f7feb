"""systemd scopes, which keep workers running where logout kills the session's processes."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

_SCOPE_COMMAND = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "--")


@cache
def get_scope_prefix() -> tuple[str, ...]:
    """Return the argv prefix that runs a command in its own scope with the same pid, or ()."""
    if os.environ.get("XDG_RUNTIME_DIR") and shutil.which(_SCOPE_COMMAND[0]):
        with suppress(subprocess.SubprocessError):
            probe_command = [*_SCOPE_COMMAND, "true"]
            subprocess.run(probe_command, input=b"", capture_output=True, timeout=5, check=True)
            return _SCOPE_COMMAND
    return ()


def check_logout_risk(root: Path = Path("/")) -> str | None:
    """Return a warning with a remedy if logout would kill detached workers, otherwise None.

    `root` is the directory under which systemd's files are read.
    """
    if not (root / "run/systemd/system").is_dir():
        return None
    if (
        root / "var/lib/systemd/linger" / os.environ.get("USER", "-")
    ).exists() and get_scope_prefix():
        return None
    if get_scope_prefix():
        return "workers end with your last login session; run `loginctl enable-linger`"
    config_paths = [
        root / "etc/systemd/logind.conf",
        *sorted(root.glob("etc/systemd/logind.conf.d/*")),
    ]
    text = "\n".join(path.read_text() for path in config_paths if path.is_file())
    if re.findall(r"^\s*KillUserProcesses\s*=\s*(\w+)", text, re.M)[-1:] in (["no"], ["false"]):
        return None
    return (
        "`systemd-run --user` does not work here, so systemd may end workers when you log out; "
        "run `loginctl enable-linger` and log in again"
    )
