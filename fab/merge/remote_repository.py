"""The connection to the repository on the forge that a project pushes to."""

from contextlib import suppress
from dataclasses import dataclass, field

from fab.change.resolve import list_changes
from fab.change.status import read_status
from fab.config.cascade import read_config
from fab.execution.context import ChangeContext
from fab.github_client import GitHubClient, GitHubError
from fab.merge.origin import Origin, get_tracking_ref
from fab.merge.pull_request_retry import RetryPolicy
from fab.project import Project
from fab.ship.pull_requests import PullRequestClient
from supervisor.errors import FabError


@dataclass(frozen=True)
class RemoteRepository:
    """A repository on the forge. `method` is how it merges a pull request."""

    origin: Origin
    pulls: PullRequestClient
    method: str
    retry: RetryPolicy = field(default_factory=RetryPolicy)

    def get_origin(self, context: ChangeContext) -> Origin:
        """Return origin with the change's own `base_branch` as its target, if it has one."""
        branch = context.base_ref.removeprefix(get_tracking_ref(""))
        return self.origin if branch == context.base_ref else Origin(self.origin.project, branch)


def connect_repository(project: Project) -> RemoteRepository:
    """Ask the forge about the origin of `project`, and fetch its target branches. Blocks."""
    pulls = PullRequestClient(GitHubClient(project.root))
    try:
        repository = pulls.get_repository_settings()
    except GitHubError as error:
        raise FabError(
            f"{project.root} has an origin, so the autopilot needs its forge: {error}\n"
            "`fab run --land` merges without one."
        ) from None
    branch = read_config(project).get("run.base_branch") or repository.default_branch
    if not (origin := Origin(project, branch)).fetch_branch(branch):
        raise FabError(f"origin has no branch {branch} yet; push it from {project.root} once")
    for name in _list_base_branches(project) - {branch}:
        # Planning takes a base branch that has no tracking ref as deleted.
        if origin.git.try_run(
            "check-ref-format", ref := get_tracking_ref(name)
        ) is not None and not origin.fetch_branch(name):
            origin.git("update-ref", "-d", ref)
    return RemoteRepository(origin, pulls, repository.merge_method)


def _list_base_branches(project: Project) -> set[str]:
    """Return the base branches that the changes record, except the branches of changes."""
    changes, names = list_changes(project), set()
    for change in changes:
        with suppress(FabError, OSError):
            names.add(read_status(change).base_branch)
    return names - {"", *(change.name for change in changes)}
