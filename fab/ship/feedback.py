"""What a failed check or a reviewer reported on a pull request, as text for a worker.

Details that cannot be fetched are omitted, except during an outage, which the caller waits out.
"""

import json
import re
from collections.abc import Collection, Iterable

from fab.github_client import GitHubClient, GitHubError, is_outage, translate_parse_errors
from fab.ship.checks import CheckResult
from fab.ship.pull_requests import PullRequest, Review
from supervisor.text import strip_control_characters

MAX_LOGS, MAX_LOG_LINES, MAX_TEXT_CHARS = 5, 100, 8000
_LOG_NOISE = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[0-9;?]*[A-Za-z]", re.M)


def describe_failed_checks(github: GitHubClient, checks: Collection[CheckResult]) -> str:
    """List `checks`, with the end of the log, or else the summary, of the first `MAX_LOGS`."""
    ordered = sorted(checks)
    listed = "\n".join(f"- {check.name}: {check.result.lower()}" for check in ordered[:50])
    sections = [listed]
    for check in [check for check in ordered if check.job_id or check.summary][:MAX_LOGS]:
        log = _fetch_optional(github, f"actions/jobs/{check.job_id}/logs") if check.job_id else ""
        if text := get_log_tail(log) or check.summary[:MAX_TEXT_CHARS]:
            sections.append(f"The output of {check.name} ends with:\n\n{_indent_text(text)}")
    return "\n\n".join(sections)


def get_log_tail(log: str) -> str:
    """Return the lines of a job's `log` that end at its last error, before the clean-up steps."""
    lines = _LOG_NOISE.sub("", log).rstrip().splitlines()
    errors = [index for index, line in enumerate(lines) if line.startswith("##[error]")]
    lines = lines[: errors[-1] + 1] if errors else lines
    return "\n".join(lines[-MAX_LOG_LINES:])[-MAX_TEXT_CHARS:]


def describe_reviews(github: GitHubClient, pull: PullRequest, reviews: Iterable[Review]) -> str:
    """Return the text of each of `reviews`, with its author's comments on current lines."""
    query = ".[] | select(.line or .position) | [.user.login, .path, .line, .body] | @json"
    output = _fetch_optional(github, f"pulls/{pull.number}/comments", "--paginate", "--jq", query)
    with translate_parse_errors(f"the comments on {pull.url}"):
        comments = [json.loads(line) for line in output.split("\n") if line]
    sections = []
    for review in reviews:
        own_comments = (
            f"{path}:{line or 1}: {body}"
            for login, path, line, body in comments
            if login == review.login
        )
        parts = (part[:MAX_TEXT_CHARS] for part in (review.body, *own_comments) if part)
        text = "\n\n".join(parts)[: MAX_LOGS * MAX_TEXT_CHARS] or "(no text)"
        sections.append(f"{review.login} wrote:\n\n{_indent_text(text)}")
    return "\n\n".join(sections)


def _fetch_optional(github: GitHubClient, path: str, *options: str) -> str:
    try:
        return github("api", f"repos/{{owner}}/{{repo}}/{path}", *options)
    except GitHubError as error:
        if is_outage(error) and "/logs" not in path:
            raise
        return ""


def _indent_text(text: str) -> str:
    """Make `text` a Markdown code block that no line of it can close."""
    return "\n".join(f"    {strip_control_characters(line)}" for line in text.splitlines())
