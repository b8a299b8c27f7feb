"""Commands to a run, as files. The run that has the claim on the change applies each one once.

If no run has that claim, the next one to take it does.
"""

import os
import re
import time
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from fab.project import Project
from supervisor.storage import files


class RequestKind(StrEnum):
    RETRY = "retry"
    """Clear any stop but an open question, and renew the budgets."""
    RESUME = "resume"
    """Clear a stop that is retried automatically."""
    CANCEL = "cancel"
    RELEASE = "release"
    """Cancel, and release the claim."""
    REVISE = "revise"
    REPLAN = "replan"
    """Read the horizon, value and arc again, if the change has not started."""


class Request(NamedTuple):
    """One request about the change `key`. The file at `path` holds its text."""

    path: Path
    key: str
    kind: RequestKind

    def read_text(self) -> str:
        """Return the text that the user gave with it."""
        return files.read_text(self.path)

    def mark_applied(self) -> None:
        """Delete the request."""
        self.path.unlink(missing_ok=True)


_FILE_NAME = re.compile(rf"\d+-(\w+)\.({'|'.join(RequestKind)})")


def get_requests_dir(project: Project) -> Path:
    """Return the directory that has the requests, and the queue's settings."""
    return project.run_dir / "requests"


def submit_request(project: Project, key: str, kind: RequestKind, text: str = "") -> Request:
    """Store a request about the change `key`."""
    files.create_private_directory(project.run_dir)
    (directory := get_requests_dir(project)).mkdir(exist_ok=True)
    request = Request(directory / f"{time.time_ns():020}-{key}.{kind}", key, kind)
    files.write_atomic(request.path, text, files.PRIVATE_MODE)
    return request


def list_requests(project: Project) -> list[Request]:
    """Return the requests that have not been applied, oldest first."""
    directory = get_requests_dir(project)
    try:
        matches = filter(None, map(_FILE_NAME.fullmatch, sorted(os.listdir(directory))))
    except FileNotFoundError:
        return []
    return [Request(directory / each[0], each[1], RequestKind(each[2])) for each in matches]
