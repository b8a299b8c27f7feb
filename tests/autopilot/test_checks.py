"""When a pull request may merge: the real gh against a mock of GitHub without branch protection."""

import json
import shutil
import time

import pytest

from fab.github_client import GitHubClient, GitHubError, get_origin_environment
from fab.ship.checks import fetch_checks
from fab.ship.pull_requests import PullRequestClient
from tests.support.mock_github import (
    FAILED_CHECKS,
    HOST,
    PASSED_CHECKS,
    RUNNING_CHECKS,
    MockGitHub,
    MockPullRequest,
)

system = pytest.mark.system
GH, SSH, UNSHARE = map(shutil.which, ("gh", "ssh", "unshare"))


def build_job(suite_id, conclusion, name="tests", start_s=0, end_s=30):
    """A `conclusion` of None makes a job that is still running."""
    return {
        "name": name,
        "status": "COMPLETED" if conclusion else "IN_PROGRESS",
        "conclusion": conclusion,
        "startedAt": f"2026-01-01T00:00:{start_s:02}Z",
        "completedAt": conclusion and f"2026-01-01T00:00:{end_s:02}Z",
        "checkSuite": {"id": str(suite_id)},
    }


def build_suite(suite_id, conclusion, event="pull_request", workflow_id="ci.yml"):
    """A `conclusion` of None makes a queued workflow run. Every workflow has the name CI."""
    workflow = {"id": workflow_id, "name": "CI"}
    return {
        "id": str(suite_id),
        "status": "COMPLETED" if conclusion else "QUEUED",
        "conclusion": conclusion,
        "branch": {"name": "work"},
        "workflowRun": {"runNumber": suite_id, "event": event, "workflow": workflow},
    }


def set_checks(github, jobs, suites=()):
    github.checks, github.suites = lambda *_: jobs, lambda *_: suites


def schedule_checks(github, before, after, delay_s, is_triggered=lambda pull: not pull.draft):
    """Report the (jobs, suites) of `before` until `delay_s` after the trigger, then `after`."""
    trigger_times = []

    def get_state(pull):
        if not trigger_times and is_triggered(pull):
            trigger_times.append(time.monotonic())
        return after if trigger_times and time.monotonic() > trigger_times[0] + delay_s else before

    github.checks = lambda pull, _: get_state(pull)[0]
    github.suites = lambda pull, _: get_state(pull)[1]


@pytest.fixture
def github(repo, queue):
    """A mock with one queued change, and the default settle interval."""
    mock = MockGitHub(repo, check_settle_s=None)
    queue.start_queue("aa11")
    yield mock
    mock.close()


def assert_merge_fails(queue, github, expected):
    github.disable_rework()
    output = queue("merge", code=1).stdout
    assert "CI failed on" in output and expected in " ".join(output.split()), output
    assert github.pulls[0].state == "OPEN" and ("merging", "aa11") not in github.log


@system
def test_jobs_skipped_on_a_draft_are_awaited_after_ready_for_review(queue, github):
    queue("run")
    jobs, suites = [build_job(1, "SKIPPED")], [build_suite(1, "SKIPPED")]
    after = ([*jobs, build_job(2, "FAILURE")], [*suites, build_suite(2, "FAILURE")])
    schedule_checks(github, (jobs, suites), after, delay_s=3)
    # The state can switch between two queries, so either the job or its suite is named.
    assert_merge_fails(queue, github, ": failure")


@system
def test_a_later_pass_on_push_does_not_hide_a_failure_on_pull_request(queue, github):
    queue("run")
    jobs = [build_job(1, "FAILURE"), build_job(2, "SUCCESS", start_s=40, end_s=50)]
    suites = [build_suite(1, "FAILURE"), build_suite(2, "SUCCESS", event="push")]
    schedule_checks(github, (RUNNING_CHECKS, []), (jobs, suites), delay_s=0)
    assert_merge_fails(queue, github, "CI (pull_request) / tests: failure")


@system
def test_a_workflow_that_registers_5_seconds_after_a_passed_check_is_awaited(queue, github):
    queue("run")
    github.pulls[0].draft = False
    bot = [build_job("bot", "SUCCESS", name="license")]
    after = ([*bot, build_job(1, "FAILURE")], [build_suite(1, "FAILURE")])
    schedule_checks(github, (bot, []), after, delay_s=5)
    assert_merge_fails(queue, github, ": failure")


@system
def test_a_failure_of_the_101st_check_prevents_the_merge(queue, github):
    queue("run")
    github.pulls[0].draft = False
    jobs = [build_job("app", "SUCCESS", name=f"shard-{index}") for index in range(100)]
    set_checks(github, [*jobs, build_job("app", "FAILURE", name="shard-100")])
    assert_merge_fails(queue, github, "shard-100: failure")


@system
def test_origin_is_addressed_despite_upstream_and_forced_terminal_output(repo, queue, github):
    repo.run_git("remote", "add", "upstream", f"http://{HOST}/parent/sample.git")
    repo.run_git("config", "remote.upstream.gh-resolved", "base")
    repo.env |= {"CLICOLOR_FORCE": "1", "GH_FORCE_TTY": "1", "GH_REPO": "other/sample"}
    set_checks(github, PASSED_CHECKS)
    queue("run")
    github.run_git("branch", "release", "main")
    github.pulls[0].base = "release"
    started_s = time.monotonic()
    queue("merge")
    assert time.monotonic() - started_s >= 60
    assert github.pulls[0].state == "MERGED" and ("retarget", "aa11") in github.log
    assert github.repositories == {"acme/sample"}


@system
def test_a_retarget_is_followed_by_a_settle_interval(queue, github):
    queue("run")
    github.run_git("branch", "release", "main")
    github.pulls[0].base, github.pulls[0].draft = "release", False
    schedule_checks(
        github, (PASSED_CHECKS, []), (FAILED_CHECKS, []), 2, lambda pull: pull.base == "main"
    )
    assert_merge_fails(queue, github, "tests: failure")


@system
def test_a_failure_on_the_draft_is_replaced_by_the_run_on_ready_for_review(repo, queue, github):
    repo.env["FAB_AUTOPILOT_CHECK_SETTLE"] = "3"
    queue("run")
    jobs, suites = [build_job(1, "FAILURE")], [build_suite(1, "FAILURE")]
    after = ([*jobs, build_job(2, "SUCCESS")], [*suites, build_suite(2, "SUCCESS")])
    schedule_checks(github, (jobs, suites), after, delay_s=1)
    started_s = time.monotonic()
    queue("merge")
    assert github.pulls[0].state == "MERGED" and time.monotonic() - started_s >= 1 + 3


@pytest.fixture
def client(repo, request):
    """A mock with an open pull request for branch `work`, and a client in this process."""
    repo.run_git("branch", "work")
    mock = MockGitHub(repo)
    mock.pulls.append(MockPullRequest(1, "work", "main", "Work", "", draft=False))
    request.getfixturevalue("current_repo")
    yield mock, PullRequestClient(GitHubClient(repo.root))
    mock.close()


FAILING_CONCLUSIONS = ("CANCELLED", "TIMED_OUT", "ACTION_REQUIRED", "STALE", "STARTUP_FAILURE", "X")
# Each case is (jobs, suites, expected verdict).
VERDICT_CASES = {
    "no checks": ([], [], "passed"),
    "neutral and skipped": ([build_job("a", "NEUTRAL"), build_job("b", "SKIPPED")], [], "passed"),
    **{name: ([build_job("app", name)], [], "failed") for name in FAILING_CONCLUSIONS},
    "null conclusion": ([{"name": "tests", "status": "COMPLETED"}], [], "failed"),
    "status error": ([*PASSED_CHECKS, {"context": "tests", "state": "ERROR"}], [], "failed"),
    "status expected": ([{"context": "deploy", "state": "EXPECTED"}], [], "pending"),
    "queued workflow without jobs": (PASSED_CHECKS, [build_suite(1, None)], "pending"),
    "invalid workflow file": (PASSED_CHECKS, [build_suite(1, "STARTUP_FAILURE")], "failed"),
    "101st suite": (
        [],
        [*(build_suite(index, "SUCCESS") for index in range(100)), build_suite(100, None)],
        "pending",
    ),
    "two apps": ([build_job("a", "FAILURE"), build_job("b", "SUCCESS", start_s=40)], [], "failed"),
    "two workflows of one name": (
        [build_job(1, "FAILURE"), build_job(2, "SUCCESS", start_s=40, end_s=50)],
        [build_suite(1, "FAILURE"), build_suite(2, "SUCCESS", workflow_id="other.yml")],
        "failed",
    ),
    "concurrent jobs of one name": (
        [build_job("app", "FAILURE"), build_job("app", "SUCCESS", start_s=5, end_s=50)],
        [],
        "failed",
    ),
    "sequential jobs of one name": (
        [build_job(1, "FAILURE"), build_job(1, "SUCCESS", start_s=40, end_s=50)],
        [build_suite(1, "FAILURE")],
        "failed",
    ),
    "second attempt": (
        [build_job(1, "FAILURE"), build_job(1, "SUCCESS", start_s=40, end_s=50)],
        [build_suite(1, "SUCCESS")],
        "passed",
    ),
    "cancelled by a later run": (
        [build_job(1, "CANCELLED"), build_job(1, "CANCELLED", "matrix"), build_job(2, "SUCCESS")],
        [build_suite(2, "SUCCESS"), build_suite(1, "CANCELLED")],
        "passed",
    ),
    "later run is queued": (
        [build_job(1, "FAILURE")],
        [build_suite(1, "FAILURE"), build_suite(2, None)],
        "pending",
    ),
    "later run skips the failed job": (
        [build_job(1, "FAILURE"), build_job(2, "SKIPPED"), build_job(2, "SUCCESS", "label")],
        [build_suite(1, "FAILURE"), build_suite(2, "SUCCESS")],
        "failed",
    ),
}


@system
@pytest.mark.parametrize("case", VERDICT_CASES)
def test_verdict_of_checks(client, case):
    (github, pulls), (jobs, suites, expected) = client, VERDICT_CASES[case]
    set_checks(github, jobs, suites)
    checks = pulls.find_by_branch("work").checks
    assert ("failed" if checks.failed else "pending" if checks.pending else "passed") == expected


@system
def test_a_check_that_appears_just_before_the_merge_prevents_it(client):
    github, pulls = client
    set_checks(github, PASSED_CHECKS)
    pull = pulls.find_by_branch("work")
    set_checks(github, [*PASSED_CHECKS, build_job("late", None)])
    with pytest.raises(GitHubError, match="changed just before the merge"):
        pulls.merge_pull_request(pull, "merge", "Work", "")
    assert github.pulls[0].state == "OPEN"


def build_response(nodes, has_next_page=False):
    page = {"nodes": nodes, "pageInfo": {"hasNextPage": has_next_page, "endCursor": "1"}}
    fields = {"statusCheckRollup": {"contexts": page}, "checkSuites": page}
    return {"data": {"repository": {"object": fields}}}


@system
@pytest.mark.parametrize(
    "response",
    [
        "Bad gateway",
        {},
        {"data": {"repository": {"object": None}}},
        {"data": {"repository": {"object": {}}}},
        build_response([]) | {"errors": [{"message": "Resource not accessible"}]},
        build_response(None),
        build_response([None]),
        build_response([], has_next_page=True),
    ],
    ids=lambda response: json.dumps(response)[-40:],
)
def test_a_malformed_response_is_an_error(client, response):
    github, pulls = client
    github.handle_request = lambda path, request: response
    with pytest.raises(GitHubError):
        fetch_checks(pulls.github, "0" * 40)


@system
@pytest.mark.parametrize(
    ("url", "expected_host"),
    [
        ("https://github.com/acme/my.app", "github.com"),
        ("https://user:token@www.GitHub.com/acme/my.app.git/", "github.com"),
        ("git@github.com:acme/my.app.git", "github.com"),
        ("ssh://git@ssh.github.com:443/acme/my.app.git", "github.com"),
        ("work-alias:acme/my.app.git", "github.com"),
        ("short:my.app", "github.com"),
        ("ssh://git@enterprise.localhost:2222/acme/my.app.git", "enterprise.localhost"),
        ("https://unknown.localhost/acme/my.app.git", None),
        ("../acme/my.app.git", None),
    ],
)
def test_origin_url_is_resolved_from_local_configuration(current_repo, url, expected_host):
    current_repo.write_script("gh", f'exec {UNSHARE} --net {GH} "$@"')
    # ssh finds its configuration through the password database, not HOME.
    ssh_config = current_repo.home / ".ssh/config"
    current_repo.write_file(ssh_config, "Host work-alias\n  HostName github.com\n")
    current_repo.write_script("ssh", f'exec {SSH} -F {ssh_config} "$@"')
    current_repo.write_file(current_repo.home / ".config/gh/config.yml", 'version: "1"\n')
    current_repo.write_file(
        current_repo.home / ".config/gh/hosts.yml", "enterprise.localhost:\n  user: test\n"
    )
    current_repo.run_git("config", "url.https://github.com/acme/.insteadOf", "short:")
    current_repo.run_git("remote", "add", "origin", url)
    current_repo.run_git("remote", "add", "upstream", "https://github.com/parent/my.app")
    environment = get_origin_environment(current_repo.root)
    assert environment.get("GH_HOST") == expected_host
    assert environment.get("GH_REPO") == (expected_host and f"{expected_host}/acme/my.app")


@system
def test_the_origin_environment_directs_the_gh_commands_of_a_worker(repo, client):
    github, _ = client
    github.run_git("branch", "feature-aa11", "main")
    repo.run_git("remote", "set-url", "origin", f"https://{HOST}/acme/sample.git")
    repo.run_git("remote", "add", "upstream", f"https://{HOST}/parent/sample.git")
    repo.run_git("config", "remote.upstream.gh-resolved", "base")
    environment = get_origin_environment(repo.root)
    for command in (
        "repo view --json name",
        "pr create --draft --head feature-aa11 --base main --title Work --body Text",
        "pr view feature-aa11 --json url",
        "api --method PATCH repos/{owner}/{repo}/pulls/2 --raw-field base=work",
    ):
        repo.run("gh", *command.split(), env=environment)
    assert github.repositories == {"acme/sample"}


def test_upstream_is_refused_if_origin_is_on_no_known_host(current_repo):
    current_repo.run_git("remote", "add", "origin", "../origin.git")
    current_repo.run_git("remote", "add", "upstream", f"http://{HOST}/parent/sample.git")
    with pytest.raises(GitHubError, match="gh would address upstream"):
        PullRequestClient(GitHubClient(current_repo.root)).get_repository_settings()
