"""The server of `fab demo --web`."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from supervisor.errors import FabError


@contextmanager
def run_web_server(root: Path) -> Iterator[str]:
    """Run `fab web` in `root` for the duration of the block, and yield its URL."""
    argv = [sys.executable, "-I", "-m", "fab", "web"]
    with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (url := server.stdout.readline().strip()):
                raise FabError("`fab web` did not start; its error is above")
            yield url
        finally:
            server.terminate()
