"""Requests from the open issues of the `origin` repository on GitHub."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fab.github_client import GitHubClient, translate_parse_errors
from fab.intake.add import list_new_requests
from fab.intake.request import MAX_REQUEST_CHARS, ChangeRequest
from fab.project import Project

_ISSUES_PATH = "repos/{owner}/{repo}/issues"
_MAX_CONCURRENT_CALLS = 4


def list_issue_requests(project: Project, labels: Sequence[str]) -> list[ChangeRequest]:
    """Return a request for each open issue that has all of `labels`, oldest first.

    Comments are fetched only for the issues that have no change yet.
    """
    github = GitHubClient(project.root)
    query = {"state": "open"} | ({"labels": ",".join(labels)} if labels else {})
    with translate_parse_errors("the open issues"):
        # This endpoint also lists pull requests.
        issues = [i for i in _fetch_pages(github, _ISSUES_PATH, query) if not i.get("pull_request")]
        issues.sort(key=lambda issue: int(issue["number"]))
        comment_counts = {_create_request(issue): issue.get("comments") for issue in issues}
        commented = [
            r for r in list_new_requests(project, comment_counts) if comment_counts[r] != 0
        ]
        with ThreadPoolExecutor(_MAX_CONCURRENT_CALLS) as executor:
            results = executor.map(partial(_append_comments, github), commented)
            completed = dict(zip(commented, results, strict=True))
    return [completed.get(request, request) for request in comment_counts]


def _create_request(issue: dict[str, Any]) -> ChangeRequest:
    number, title = int(issue["number"]), " ".join(issue["title"].split())
    text = f"{title}\n\n{_format_post(f'Issue #{number}', issue)}"
    return ChangeRequest(text, f"github:{number}")


def _append_comments(github: GitHubClient, request: ChangeRequest) -> ChangeRequest:
    comments = _fetch_pages(github, f"{_ISSUES_PATH}/{request.issue[1:]}/comments", {})
    text = "\n\n".join([request.text, *(_format_post("Comment", each) for each in comments)])
    if len(text) > MAX_REQUEST_CHARS:
        text = f"{text[:MAX_REQUEST_CHARS]}\n\n(Truncated; the rest is in issue {request.issue}.)"
    return replace(request, text=text)


def _format_post(label: str, post: dict[str, Any]) -> str:
    """Quote the body of `post`, so that it cannot imitate the attribution line of another post."""
    author = (post.get("user") or {}).get("login") or "a deleted user"
    association = str(post.get("author_association") or "none").lower()
    body = "".join(f"\n> {line}".rstrip() for line in (post.get("body") or "").splitlines())
    return f"{label} by {author} (association with the repository: {association}):\n{body}".strip()


def _fetch_pages(github: GitHubClient, path: str, query: dict[str, str]) -> list[dict[str, Any]]:
    url = f"{path}?{urlencode(query | {'per_page': '100'})}"
    output = github("api", "--paginate", url, "--jq", ".[]", timeout_s=120)
    return [json.loads(line) for line in output.split("\n") if line]
