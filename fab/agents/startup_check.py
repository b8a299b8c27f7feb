"""Starting a provider's real command, to find root, login and trust problems before a run."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fab.agents.adapters.registry import build_stream_command
from fab.agents.provider_failures import detect_provider_failure
from fab.agents.stream import StreamReader
from fab.agents.stream_format import format_log
from supervisor.recovery import FailureCause
from supervisor.storage import logs
from supervisor.text import truncate_line

TEST_PROMPT = "This is a connection test. Use no tools, and reply with the word OK."
TIMEOUT_S = 60
_POLL_INTERVAL_S = 0.2


class StartupProblem(NamedTuple):
    """Why a command did not answer. `cause` is None if its output is not recognized."""

    cause: FailureCause | None
    message: str


def check_startup(command: str, prompt: str, directory: Path | None) -> StartupProblem | None:
    """Run the headless `command` until the model replies to `prompt`, or an error is reported.

    With an empty `prompt`, a CLI makes its own checks and sends no request.
    """
    import anyio

    from supervisor.system.environment import build_worker_environment
    from supervisor.system.processes import get_process_identity
    from supervisor.system.termination import terminate_process_tree

    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryFile() as stdin:
        stdin.write(prompt.encode())
        stdin.seek(0)
        process = subprocess.Popen(
            ["sh", "-c", build_stream_command(command)],
            cwd=directory,
            env=build_worker_environment(),
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        identity = get_process_identity(process.pid)
        try:
            return _wait_for_reply(process, Path(log.name))
        finally:
            anyio.run(terminate_process_tree, [identity] if identity else [])
            process.wait()


def _wait_for_reply(process: subprocess.Popen[bytes], log_path: Path) -> StartupProblem | None:
    stream, deadline_s = StreamReader(log_path), time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline_s:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_INTERVAL_S)
        output = logs.read_tail(log_path)
        if stream.read_new_events().has_reply:
            return None
        if failure := detect_provider_failure(output, time.time()):
            return StartupProblem(failure.cause, failure.evidence)
        if process.returncode is not None:
            last_line = truncate_line(format_log(output).rstrip().rpartition("\n")[2])
            message = f"exited with {process.returncode}: {last_line or 'no output'}"
            return StartupProblem(None, message) if process.returncode else None
    return StartupProblem(None, f"no reply within {TIMEOUT_S} s")
