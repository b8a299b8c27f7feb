"""The state of a pull request in GitHub's merge queue, to which `gh pr merge` adds it."""

from pydantic import AliasPath, Field

from fab.github_client import GitHubClient, translate_parse_errors
from fab.ship.replies import Reply, parse_reply

_QUERY = """query PullRequestQueueState($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    isInMergeQueue autoMergeRequest { enabledAt }
    timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {
      nodes { ... on RemovedFromMergeQueueEvent { id reason beforeCommit { oid } } }
    }
  } }
}"""


class QueueRemoval(Reply):
    """A removal from the queue. `commit` is the one that the queue tested, if any."""

    id: str = ""
    reason: str | None = None
    commit: str = Field(default="", validation_alias=AliasPath("beforeCommit", "oid"))


class QueueState(Reply):
    """Whether a pull request is queued, or will be once it meets its requirements."""

    is_in_merge_queue: bool = False
    auto_merge_request: dict[str, object] | None = None
    last_removal: QueueRemoval = Field(
        default_factory=QueueRemoval, validation_alias=AliasPath("timelineItems", "nodes", 0)
    )

    @property
    def is_pending(self) -> bool:
        """Whether GitHub will merge the pull request without another request."""
        # A successful merge is a removal too, which may precede the pull request's new state.
        is_merged = (self.last_removal.reason or "").lower() == "merged"
        return self.is_in_merge_queue or self.auto_merge_request is not None or is_merged


class _QueueReply(Reply):
    state: QueueState = Field(validation_alias=AliasPath("data", "repository", "pullRequest"))


def fetch_queue_state(github: GitHubClient, number: str) -> QueueState:
    """Read the queue state of the pull request `number`."""
    variables = ("-F", "owner={owner}", "-F", "name={repo}", "-F", f"number={number}")
    output = github("api", "graphql", *variables, "-f", f"query={_QUERY}")
    with translate_parse_errors(f"the merge queue entry of #{number}"):
        return parse_reply(_QueueReply, output).state
