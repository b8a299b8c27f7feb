"""The reviews of a pull request, and the replies to them, through `gh`. Functions block."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fab.github_client import GitHubClient, translate_parse_errors

# Ends each reply. The account cannot identify them, because the user may comment with it too.
_REPLY_MARKER = "<!-- fab reply -->"
_VIEW_FIELDS = "number,url,state,reviews,comments,statusCheckRollup"


@dataclass(frozen=True)
class Feedback:
    """A pull request as `gh pr view` describes it, and its unanswered threads by comment id."""

    pull: dict[str, Any]
    threads: dict[str, list[dict[str, Any]]]

    @property
    def is_awaiting_review(self) -> bool:
        return self.pull.get("state") == "OPEN" and not (self.pull.get("reviews") or self.threads)

    def to_json(self) -> str:
        """Return the document that the review-pr worker reads."""
        threads = [{"id": key, "comments": comments} for key, comments in self.threads.items()]
        return json.dumps(self.pull | {"threads": threads}, indent=2) + "\n"


def fetch_feedback(github: GitHubClient, url: str) -> Feedback:
    """Fetch the reviews, comments and checks of the pull request at `url`."""
    view = github("pr", "view", url, "--json", _VIEW_FIELDS)
    threads: dict[str, list[dict[str, Any]]] = {}
    with translate_parse_errors(f"the reviews of {url}"):
        pull = json.loads(view)
        rows = github("api", "--paginate", _get_comments_path(pull), "--jq", ".[]")
        for comment in map(json.loads, filter(None, rows.split("\n"))):
            fields = {name: comment.get(name) for name in ("path", "line", "body")}
            author = (comment.get("user") or {}).get("login")
            key = str(comment.get("in_reply_to_id") or comment["id"])
            threads.setdefault(key, []).append({"author": author, **fields})
        unanswered = {
            key: comments
            for key, comments in threads.items()
            if not comments[-1]["body"].rstrip().endswith(_REPLY_MARKER)
        }
    return Feedback(pull, unanswered)


def post_replies(github: GitHubClient, url: str, replies: Mapping[str, str], comment: str) -> None:
    """Post `replies` by thread id, and `comment` outside a thread. Nothing is posted twice."""
    feedback = fetch_feedback(github, url)
    for key, text in replies.items():
        if text and key in feedback.threads:
            path = f"{_get_comments_path(feedback.pull)}/{key}/replies"
            github("api", path, "-F", "body=@-", stdin=f"{text}\n\n{_REPLY_MARKER}")
    body = f"{comment}\n\n{_REPLY_MARKER}"
    if comment and all(each.get("body") != body for each in feedback.pull.get("comments") or ()):
        github("pr", "comment", url, "--body-file", "-", stdin=body)


def _get_comments_path(pull: Mapping[str, Any]) -> str:
    return f"repos/{{owner}}/{{repo}}/pulls/{int(pull['number'])}/comments"
