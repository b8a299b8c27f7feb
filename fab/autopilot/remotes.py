"""The repositories on the forge that a queue's projects push to."""

from fab.merge.remote_repository import RemoteRepository, connect_repository
from fab.project import Project
from supervisor.git import Git


class RemoteRepositories:
    """Each project's remote repository, connected to once."""

    def __init__(self) -> None:
        self._remotes: dict[Project, RemoteRepository | None] = {}

    def connect_remote(self, project: Project) -> RemoteRepository | None:
        """Return the remote of `project`, or None if it has no origin and lands locally. Blocks."""
        if project not in self._remotes:
            has_origin = Git(project.root).try_run("remote", "get-url", "origin")
            self._remotes[project] = connect_repository(project) if has_origin else None
        return self._remotes[project]
