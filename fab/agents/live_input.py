"""Giving a headless Claude Code an input that stays open, for `fab message`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fab.agents.adapters import claude_input
from fab.agents.command import append_arguments
from fab.agents.shell import CommandTemplate
from supervisor.system.environment import build_worker_environment

_ARGUMENTS = ("--input-format", "stream-json", "--replay-user-messages")
_HELP_TIMEOUT_S = 10


@cache
def has_live_input(command: str) -> bool:
    """Return True if the installed version of the CLI in `command` has the options. Blocks."""
    if _is_opaque_wrapper(command):
        return False
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as output:
        try:
            subprocess.run(
                ["sh", "-c", append_arguments(command, ["--help"])],
                cwd=directory,
                env=build_worker_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=_HELP_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return False
        output.seek(0)
        return _ARGUMENTS[-1].encode() in output.read()


def _is_opaque_wrapper(command: str) -> bool:
    """A script may ignore `--help`, or read its input to the end, unless it only forwards both."""
    words = CommandTemplate(command).commands[0]
    program = next((word for word in words if word.rpartition("/")[2] == "claude"), "")
    try:
        with open(shutil.which(os.path.expanduser(program)) or "", "rb") as file:
            head = file.read(1 << 16)
    except OSError:
        return True
    is_script = re.match(rb"#!(?!.*\b(?:node|bun)\b)", head)
    return bool(is_script) and not re.search(rb'\bexec .*"\$@"|--input-format', head)


def build_live_command(
    command: str, log_path: Path, messages_dir: Path, sent_count: int, result_paths: Sequence[Path]
) -> str:
    """Return `command` in a pipeline after `claude_input`, which gets the other parameters."""
    arguments = map(str, (log_path, messages_dir, sent_count, *result_paths))
    feeder = shlex.join([sys.executable, "-I", "-S", claude_input.__file__, *arguments])
    return f"{feeder} | {append_arguments(command, _ARGUMENTS)}"
