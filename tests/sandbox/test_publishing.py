"""fab pushes and calls the real gh, against a mock server, with the text of confined workers."""

import pytest

from tests.support.mock_github import MockGitHub


@pytest.mark.system
def test_fab_publishes_the_text_of_ship_and_review_pr(repo, project, agent):
    github = MockGitHub(repo)
    github.review_comments.append({"id": 7, "path": "src/ab12.txt", "body": "Add a line"})
    repo.run_fab("config", "set", "run.copy", ".env")
    repo.commit_all()
    repo.write_file(".git/info/exclude", ".env\n")
    repo.write_file(".env", "PASSWORD=correct-horse-battery\n")
    agent.set_script("ab12.ship", """write_success 'title: $(Title)' "body: Set $(cat .env)" """)
    agent.set_script(
        "ab12.review-pr",
        """grep -q 'Add a line' .fab-dispatch/ab12/review-pr-feedback.json || exit
        grep -q fixed src/ab12.txt || echo fixed >>src/ab12.txt
        write_success "replies: [{id: 7, text: Fixed $(cat .env)}, {id: 8, text: No thread}]" """,
    )
    try:
        project.run("ab12", "--until", "review-pr")
    finally:
        github.close()
    [pull] = github.pulls
    assert (pull.title, pull.base, pull.draft) == ("$(Title)", "main", True)
    assert "Set PASSWORD=REDACTED" in pull.body
    assert "do not push" in agent.read_prompt("ab12.ship.1")
    assert repo.get_output("status", "get-prs", "ab12") == pull.url
    assert github.run_git("show", f"{pull.branch}:src/ab12.txt") == "turn 1\nfixed"
    [reply] = github.review_comments[1:]
    assert (reply["in_reply_to_id"], reply["body"].splitlines()[0]) == (
        7,
        "Fixed PASSWORD=REDACTED",
    )
