"""What each live run of a repository is using, so that limits hold across all of them."""

import math
import os
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from fab.project import Project
from fab.run_state.model import StoredModel
from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity
from supervisor.system.watcher import lock_file_async

# The death of another run causes no file event.
POLL_INTERVAL_S = 1.0


class RunUsage(StoredModel, frozen=True):
    """The share of one run."""

    owner: ProcessIdentity
    job_count: int = 0
    changes: tuple[str, ...] = ()
    """The directory names of the changes that are under way."""
    workers: tuple[tuple[str, str], ...] = ()
    """The provider and the host of each worker that counts against a limit."""
    is_watching: bool = False
    """Whether it takes up every new change."""


def get_runs_dir(project: Project) -> Path:
    """Return the directory that has one file for each live run."""
    return project.run_dir / "runs"


def list_live_runs(project: Project, excluded_name: str = "") -> list[RunUsage]:
    """Return the usage of every live run, and delete the files of dead ones."""
    runs, directory = [], get_runs_dir(project)
    with suppress(FileNotFoundError):
        for name in os.listdir(directory):
            if name.endswith(".json") and name != excluded_name:
                with suppress(OSError, ValueError):
                    usage = RunUsage.model_validate_json((directory / name).read_bytes())
                    if processes.is_alive(usage.owner):
                        runs.append(usage)
                    else:
                        (directory / name).unlink()
    return runs


class RunRegistration:
    """One run's entry among those of `project`."""

    def __init__(self, project: Project) -> None:
        self._project, self._name = project, f"{os.getpid()}-{os.urandom(4).hex()}.json"
        self._usage = self._idle = RunUsage.model_construct(owner=processes.get_own_identity())

    def lock_usage(self) -> AbstractAsyncContextManager[None]:
        """Hold the lock under which a run counts the others' usage and adds to its own."""
        directory = files.create_private_directory(self._project.run_dir)
        return lock_file_async(directory / "runs.lock", math.inf)

    def list_other_runs(self) -> list[RunUsage]:
        """Return the usage of the other live runs."""
        return list_live_runs(self._project, self._name)

    def publish_usage(self, **fields: object) -> None:
        """Replace `fields` of this run's usage. A full disk only loosens the others' limits."""
        if (usage := self._usage.replace_fields(**fields)) == self._usage:
            return
        self._usage, path = usage, get_runs_dir(self._project) / self._name
        with suppress(OSError):
            if usage == self._idle:
                path.unlink()
            else:
                path.parent.mkdir(exist_ok=True)
                text = usage.model_dump_json()
                files.write_atomic(path, text, files.PRIVATE_MODE, sync=False)

    def withdraw_usage(self) -> None:
        """Remove this run's entry."""
        self.publish_usage(**dict(self._idle))
