"""Explanation of a write that the sandbox denied, from the output of the command that failed."""

import re

from supervisor.dispatch_paths import Dispatch
from supervisor.storage import logs

_READ_ONLY = r"read-only file system|EROFS"
_LANDLOCK_ERRORS = rf"{_READ_ONLY}|permission denied|EACCES"
_PATH = re.compile(r"""(?<![\w.:/])(?:~|\.\.)?/[^\s'"`‘’:,()\\]+""")
_CONTEXT_LINES = 4


def explain_denied_write(dispatch: Dispatch, evidence: str = "") -> str:
    """Return a sentence on the last denied write in the log or in `evidence`, or ""."""
    if not dispatch.sandbox_dir.is_dir():
        return ""
    has_mounts = (dispatch.sandbox_dir / "tmp").is_dir()
    output = f"{logs.read_tail(dispatch.log_path)}\n{evidence}"
    path = find_denied_path(output, _READ_ONLY if has_mounts else _LANDLOCK_ERRORS)
    if not path:
        return ""
    return f"the sandbox denied a write to {path}; to allow it, add it to run.sandbox_paths"


def find_denied_path(output: str, error_pattern: str = _READ_ONLY) -> str:
    """Return the path that `output` names with its last `error_pattern`, or an empty string."""
    # An agent's JSON log has a tool's output in one line.
    lines = re.split(r"\n|\\n", output)
    for index in reversed(range(len(lines))):
        if re.search(error_pattern, lines[index], re.I):
            # cargo prints the path some lines before the cause.
            for line in reversed(lines[max(0, index - _CONTEXT_LINES) : index + 1]):
                # A shell starts its message with its own path.
                if paths := _PATH.findall(re.sub(r"^\S+: (line )?\d+: ", "", line)):
                    return str(paths[-1]).rstrip(".")
    return ""
