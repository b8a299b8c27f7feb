"""What GitHub reports between opening a pull request and merging it: real gh against a mock."""

import anyio
import pytest

from fab.github_client import GitHubError, is_outage
from fab.merge import pull_request_retry
from fab.ship.feedback import get_log_tail
from fab.ship.merge_queue import QueueState
from tests.autopilot.test_checks import build_job, build_suite
from tests.support.mock_github import FAILED_CHECKS, PASSED_CHECKS, MockGitHub
from tests.support.sandbox import wait_until

system = pytest.mark.system
LOG = "2026-01-01T00:00:00.1Z \x1b[31massert 1 == 2\x1b[0m\n##[error]Exit 1\nPost job cleanup\n"


@pytest.fixture
def github(repo, queue):
    mock = MockGitHub(repo)
    yield mock
    mock.close()


def read_events(repo):
    path = repo.root / ".fab-run/events.jsonl"
    return path.read_text() if path.exists() else ""


def count_applies(queue):
    return sum("apply" in invocation for invocation in queue.agent.list_invocations())


@system
def test_a_failed_check_and_a_request_for_changes_are_reworked_once_each(repo, queue, github):
    heads = []

    def has_failed(head):
        heads.append(head)
        return head == heads[0]

    def request_changes(pull, head):
        if "is open against" not in read_events(repo):
            return []  # The review-pr stage asks first, about an earlier head.
        review = {"id": "r1", "author": {"login": "ada"}, "state": "CHANGES_REQUESTED"}
        non_member_review = review | {
            "id": "r2",
            "author": {"login": "eve"},
            "authorAssociation": "NONE",
        }
        if not (has_failed(head) or pull.reviews):
            pull.reviews += [
                review | {"body": "Rename it"},
                non_member_review | {"body": "Unrelated"},
            ]
        return [build_job(1, "FAILURE" if has_failed(head) else "SUCCESS") | {"databaseId": 7}]

    github.checks, github.suites = request_changes, lambda *_: [build_suite(1, "SUCCESS")]
    comment = {
        "user": {"login": "ada"},
        "path": "list.txt",
        "line": 2,
        "body": "This line",
        "id": 3,
    }
    github.resources = {"/jobs/7/logs": LOG, "/pulls/1/comments": [comment]}
    queue.start_queue("aa11", mode="merge-auto")
    run = queue.spawn_autopilot("run")
    wait_until(lambda: run.poll() is not None or "a new review" in read_events(repo), 120)
    assert count_applies(queue) == 3 and github.pulls[0].state == "OPEN", read_events(repo)
    github.pulls[0].reviews.append({"id": "r3", "author": {"login": "ada"}, "state": "APPROVED"})
    assert run.wait() == 0 and github.pulls[0].state == "MERGED"
    prompts = [queue.agent.read_prompt(f"aa11.apply.{number}") for number in (2, 3)]
    assert "    assert 1 == 2\n    ##[error]Exit 1" in prompts[0]
    assert "Rename it" in prompts[1] and "list.txt:2: This line" in prompts[1]
    assert "Unrelated" not in prompts[1]


@system
def test_the_base_branch_is_merged_into_after_an_outage_and_a_block(repo, queue, github):
    github.run_git("branch", "develop", "main")
    github.push_commit("develop", "develop.txt", "only here\n")
    main = github.run_git("rev-parse", "main")
    queue.start_queue("aa11", mode="merge-auto")
    repo.run_fab("status", "set-base-branch", "aa11", "develop")

    def block_and_fail(event, pull):
        if event == "create":
            pull.is_blocked, github.failures = True, [(502, "Bad Gateway")] * 2

    github.on_event = block_and_fail
    run = queue.spawn_autopilot("run")
    wait_until(lambda: run.poll() is not None or "a required check" in read_events(repo), 120)
    github.pulls[0].is_blocked = False
    assert run.wait() == 0 and "cannot be reached" in read_events(repo), run.communicate()
    assert (github.pulls[0].base, github.run_git("rev-parse", "main")) == ("develop", main)
    assert "aa11" in github.run_git("show", "develop:list.txt")


@system
def test_the_merge_queue_is_used_and_a_dropped_pull_request_is_noticed(queue, github):
    removals = [{"reason": "failed_checks", "beforeCommit": {"oid": "group"}}, {"reason": "manual"}]

    def run_merge_queue(event, pull):
        if event == "queue-polled" and pull.is_queued:
            pull.is_queued, pull.queue_removal = False, removals and removals.pop(0)
            if not pull.queue_removal:
                github.merge_pull_request(pull)

    github.has_merge_queue, github.on_event = True, run_merge_queue
    github.checks = lambda _, commit: FAILED_CHECKS if commit == "group" else PASSED_CHECKS
    queue.start_queue("aa11")
    queue("run")
    output = queue("merge", code=1).stdout
    assert "CI failed in the merge queue" in output and "queue dropped http" in output
    assert count_applies(queue) == 2
    assert "1 of 1 merged" in queue("merge").stdout and ("merging", "aa11") not in github.log


@pytest.mark.parametrize(("reason", "expected"), [("merged", True), ("failed_checks", False)])
def test_removal_from_the_queue_by_a_merge_is_no_drop(reason, expected):
    removal = {"id": "RFMQE_1", "reason": reason, "beforeCommit": None}
    reply = {"isInMergeQueue": False, "timelineItems": {"nodes": [removal]}}
    assert QueueState.model_validate(reply).is_pending is expected


def test_outages_and_rate_limits_are_not_failed_attempts(monkeypatch):
    delays, reasons = [], []
    errors = ["HTTP 403: API rate limit exceeded", *["HTTP 502: Bad Gateway"] * 6]

    async def record_delay(delay_s):
        delays.append(delay_s)

    def call():
        raise GitHubError(errors.pop(0) if errors else "HTTP 404: Not Found")

    monkeypatch.setattr(anyio, "sleep", record_delay)
    with pytest.raises(GitHubError, match="404"):
        anyio.run(pull_request_retry.RetryPolicy().run_call, call, reasons.append)
    assert delays[1] > 59 and reasons[0] == "GitHub's rate limit" and len(reasons) == 7
    assert not is_outage(GitHubError("Pull request #502 is not mergeable"))


def test_a_log_ends_at_its_last_error():
    assert get_log_tail(LOG) == "assert 1 == 2\n##[error]Exit 1"
    assert get_log_tail("x\n" * 500 + "last").count("\n") == 99
