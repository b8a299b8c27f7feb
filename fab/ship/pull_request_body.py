"""Updating the Meta section in the pull request of the current branch, through `gh`."""

import json

from fab.change.resolve import Change
from fab.formats import get_formats
from fab.github_client import GitHubClient, GitHubError, translate_parse_errors
from fab.ship.meta_block import START_MARKER, UnsupportedBodyError, mark_section, replace_meta_block
from supervisor.errors import FabError
from supervisor.git import Git


def sync_meta_section(change: Change, section: str) -> str:
    """Put `section` into the pull request of `change`, and return the line that reports it.

    Raise FabError unless the current branch is that of `change` and has an open pull request.
    """
    branch = Git(change.project.root).try_run("branch", "--show-current")
    if not branch:
        raise FabError(f"cannot sync PR meta from a detached HEAD; check out {change.name}")
    if change.name not in branch:
        raise FabError(
            f'branch "{branch}" does not match change "{change.name}"; check out its branch'
        )
    github = GitHubClient(change.project.root)
    with translate_parse_errors(f"the pull request of branch {branch}"):
        pull = json.loads(github("pr", "view", "--json", "body,number,state"))
        body, is_open = pull["body"] or "", pull.get("state", "OPEN") == "OPEN"
    if not is_open:
        raise FabError(f'branch "{branch}" has no open pull request; open one (/git-pr)')
    block = section if section.startswith(START_MARKER) else mark_section(section)
    must_open_body = get_formats(change.project).pr_sync_validates_block
    try:
        updated = replace_meta_block(body, block, must_open_body=must_open_body)
    except UnsupportedBodyError as reason:
        return f"PR meta not refreshed — {reason}; body left unchanged"
    if updated == body:
        return "PR meta already current — no edit"
    try:
        github("pr", "edit", "--body-file", "-", stdin=updated)
    except GitHubError as error:
        # `gh pr edit` of older releases also asks for classic projects, which are gone.
        if "Projects (classic)" not in str(error):
            raise
        path = f"repos/{{owner}}/{{repo}}/pulls/{pull['number']}"
        github("api", "--method", "PATCH", path, "--field", "body=@-", stdin=updated)
    return "PR meta refreshed"
