"""Pull requests, through `gh`."""

import os
from dataclasses import dataclass

from pydantic import AliasPath, ConfigDict, Field, RootModel, StrictBool
from pydantic.alias_generators import to_camel

from fab.github_client import GitHubClient, GitHubError, translate_parse_errors
from fab.ship.checks import CommitChecks, fetch_checks
from fab.ship.replies import NamedNode, Reply, parse_reply
from supervisor.git import Git

_NON_MEMBER_ASSOCIATIONS = (
    "NONE",
    "CONTRIBUTOR",
    "FIRST_TIME_CONTRIBUTOR",
    "FIRST_TIMER",
    "MANNEQUIN",
)


class _RepositoryReply(Reply):
    default_branch_ref: NamedNode
    viewer_default_merge_method: str
    merge_commit_allowed: StrictBool
    squash_merge_allowed: StrictBool
    rebase_merge_allowed: StrictBool


class _CommitReply(Reply):
    oid: str


class Review(Reply):
    """A review of a pull request."""

    id: str = ""
    login: str = Field(default="", validation_alias=AliasPath("author", "login"))
    author_association: str = ""
    state: str
    body: str = ""
    submitted_at: str | None = None

    @property
    def key(self) -> str:
        """An identifier. Older releases of gh report no `id`."""
        return self.id or f"{self.login}@{self.submitted_at}"


class _PullRequestReply(Reply):
    number: int
    url: str
    title: str
    state: str
    is_draft: StrictBool
    is_cross_repository: StrictBool
    base_ref_name: str
    head_ref_name: str
    head_ref_oid: str
    merge_commit: _CommitReply | None
    merge_state_status: str
    reviews: tuple[Review, ...] | None = None


class _PullRequestList(RootModel[list[_PullRequestReply]]):
    model_config = ConfigDict(defer_build=True)


@dataclass(frozen=True)
class RepositorySettings:
    """A repository's settings. `merge_method` is `merge`, `squash` or `rebase`."""

    default_branch: str
    merge_method: str


@dataclass(frozen=True)
class PullRequest:
    """A pull request.

    `merge_commit` is empty until it is merged. `is_behind` is whether GitHub requires the branch to
    be updated from its base, and `is_blocked` whether another requirement is unmet.
    `change_requests` are the reviews that request changes and have not been withdrawn.
    """

    number: str
    url: str
    title: str
    branch: str
    base: str
    head: str
    is_open: bool
    is_draft: bool
    is_behind: bool
    merge_commit: str
    checks: CommitChecks
    is_blocked: bool = False
    change_requests: tuple[Review, ...] = ()

    @property
    def ci_state(self) -> tuple[str, str, bool, CommitChecks]:
        """The checks, and the attributes whose change can start more of them."""
        return self.head, self.base, self.is_draft, self.checks


@dataclass(frozen=True)
class PullRequestClient:
    """Operations on the pull requests of one repository."""

    github: GitHubClient

    def get_repository_settings(self) -> RepositorySettings:
        """Fetch the default branch, and the user's default merge method or else an allowed one."""
        is_explicit = self.github.origin_environment or os.environ.get("GH_REPO")
        if not is_explicit and Git(self.github.cwd).try_run("remote", "get-url", "upstream"):
            raise GitHubError(
                "the URL of origin names no host that gh is logged in to, so gh would address "
                "upstream; run `gh auth login --hostname HOST`, or set GH_REPO"
            )
        output = self.github.view_repository("--json", _format_field_list(_RepositoryReply))
        with translate_parse_errors("the repository"):
            reply = parse_reply(_RepositoryReply, output)
        is_allowed = {
            "merge": reply.merge_commit_allowed,
            "squash": reply.squash_merge_allowed,
            "rebase": reply.rebase_merge_allowed,
        }
        default_method = reply.viewer_default_merge_method.lower()
        allowed_methods = (
            method for method in (default_method, *is_allowed) if is_allowed.get(method)
        )
        return RepositorySettings(
            reply.default_branch_ref.name, next(allowed_methods, default_method)
        )

    def find_by_branch(self, branch: str) -> PullRequest | None:
        """Return the open pull request of `branch`, or else the latest, ignoring forks.

        Checks are fetched only for an open pull request.
        """
        fields = _format_field_list(_PullRequestReply)
        output = self.github("pr", "list", f"--head={branch}", "--state", "all", "--json", fields)
        with translate_parse_errors(f"the pull requests of branch {branch}"):
            replies = parse_reply(_PullRequestList, output).root
        candidates = [reply for reply in replies if not reply.is_cross_repository]
        if not candidates:
            return None
        reply = max(candidates, key=lambda reply: (reply.state == "OPEN", reply.number))
        is_open = reply.state == "OPEN"
        return PullRequest(
            number=str(reply.number),
            url=reply.url,
            title=reply.title,
            branch=reply.head_ref_name,
            base=reply.base_ref_name,
            head=reply.head_ref_oid,
            is_open=is_open,
            is_draft=reply.is_draft,
            is_behind=reply.merge_state_status == "BEHIND",
            merge_commit=reply.merge_commit.oid if reply.merge_commit else "",
            checks=fetch_checks(self.github, reply.head_ref_oid) if is_open else CommitChecks(),
            is_blocked=reply.merge_state_status == "BLOCKED",
            change_requests=_list_change_requests(reply),
        )

    def create_draft(self, branch: str, base: str, title: str, body: str) -> str:
        """Open a draft pull request from `branch` to `base`, and return its URL."""
        options = [f"--head={branch}", f"--base={base}"]
        # `gh pr create` of older releases, such as 2.23, ignores GH_REPO.
        if repository := self.github.origin_environment.get("GH_REPO"):
            options.append(f"--repo={repository}")
        return self.github(
            "pr", "create", "--draft", *options, f"--title={title}", "--body-file", "-", stdin=body
        ).strip()

    def set_base_branch(self, pull: PullRequest, base: str) -> None:
        """Retarget `pull` to the branch `base`."""
        # `gh pr edit` of older releases also asks for classic projects, which are gone, and fails.
        path = f"repos/{{owner}}/{{repo}}/pulls/{pull.number}"
        self.github("api", "--method", "PATCH", path, "--raw-field", f"base={base}")

    def mark_ready(self, pull: PullRequest) -> None:
        """Mark the draft `pull` as ready for review."""
        self.github("pr", "ready", pull.number)

    def merge_pull_request(self, pull: PullRequest, method: str, subject: str, body: str) -> None:
        """Merge `pull`, whose checks have passed, or add it to its base's merge queue.

        Raise GitHubError if it has changed since.
        """
        current = self.find_by_branch(pull.branch)
        if current is None or current.ci_state != pull.ci_state or current.change_requests:
            raise GitHubError(f"{pull.url} or its checks changed just before the merge; try again")
        message_options = (f"--subject={subject}", f"--body={body}") if method == "squash" else ()
        self.github(
            "pr",
            "merge",
            pull.number,
            f"--{method}",
            "--match-head-commit",
            pull.head,
            *message_options,
        )


def _list_change_requests(reply: _PullRequestReply) -> tuple[Review, ...]:
    """Return each reviewer's last verdict, if it requests changes.

    Anybody may review in a public repository, and a request's text reaches a worker, so an
    outsider's request is ignored.
    """
    verdicts = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
    latest = {review.login: review for review in reply.reviews or () if review.state in verdicts}
    return tuple(
        review
        for review in latest.values()
        if review.state == "CHANGES_REQUESTED"
        and review.author_association not in _NON_MEMBER_ASSOCIATIONS
    )


def _format_field_list(model: type[Reply]) -> str:
    """Return the argument of `--json` that requests the fields of `model`."""
    return ",".join(map(to_camel, model.model_fields))
