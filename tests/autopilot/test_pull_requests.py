"""The queue with an origin: real git, and real gh against a mock of GitHub."""

import os
import signal
from collections import Counter
from dataclasses import replace

import pytest

from fab.merge.origin import Origin
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import GitError
from tests.support.autopilot_queue import APPEND_SCRIPT
from tests.support.mock_github import FAILED_CHECKS, PASSED_CHECKS, RUNNING_CHECKS, MockGitHub
from tests.support.sandbox import wait_until

SHIP_SCRIPT = "write_success 'title: Work'"
RESOLVE_SCRIPT = "sed -i '/^[<=>]\\{7\\}/d' list.txt; make_edits; write_success"
system = pytest.mark.system


@pytest.fixture
def github(repo, queue):
    mock = MockGitHub(repo)
    yield mock
    mock.close()


def list_merged_lines(github):
    return github.run_git("show", "main:list.txt").split()[1:]


def list_merged_ids(github):
    return [change for event, change in github.log if event == "merged"]


@system
def test_pull_request_is_opened_but_not_merged_before_approval(repo, queue, github):
    queue.agent.write_config(run={"protected_paths": ["list.txt"]})
    repo.commit_all()
    repo.run_git("push", "-q", "origin", "main")
    queue.start_queue("ab12", mode="merge-auto")
    queue("run", code=1)
    assert list_merged_ids(github) == []
    assert "run.protected_paths" in repo.get_output("report", "--markdown")
    repo.run_fab("approve", "ab12")
    queue("run")
    assert list_merged_ids(github) == ["ab12"]


@system
@pytest.mark.parametrize(
    ("mode", "method"),
    [
        ("cherry-pick-ladder", "merge"),
        ("cherry-pick-ladder", "squash"),
        ("stacked-prs", "squash"),
        ("stacked-prs", "rebase"),
    ],
)
def test_four_changes_to_one_file_all_merge(repo, queue, github, mode, method):
    ids, github.method = ["aa11", "bb22", "cc33", "dd44"], method
    queue.agent.set_script("cc33.ship", SHIP_SCRIPT)
    queue.start_queue(*ids, mode=mode)
    queue("run")
    expected_bases = (
        [pull.branch for pull in github.pulls[:3]] if mode == "stacked-prs" else ["main"] * 3
    )
    assert [pull.base for pull in github.pulls] == [
        "main",
        *expected_bases,
    ] and not list_merged_lines(github)
    github.push_commit("main", "other.txt", "somebody's\n")
    subjects_by_id = {}

    def record_subjects(event, pull):
        if event == "merging":
            subjects_by_id[pull.branch[7:11]] = github.run_git(
                "log", "--format=%s", f"main..{pull.branch}"
            )

    github.on_event = record_subjects
    assert "4 of 4 merged" in queue("merge").stdout
    assert list_merged_lines(github) == list_merged_ids(github) == ids
    assert all(
        f"({change})" in subjects_by_id[change] and "(aa11)" not in subjects_by_id[change]
        for change in ids[1:]
    )
    assert repo.run_git("rev-parse", "HEAD") == github.run_git("rev-parse", "main")
    assert repo.run_git("status", "--porcelain") == "" and not list(repo.worktree_root.glob("2*"))
    assert repo.get_output("status", "get-prs", "dd44") == github.pulls[3].url
    assert "4 of 4 merged" in queue("merge").stdout and list_merged_ids(github) == ids


@system
def test_checkout_fast_forwards_past_manual_merges_with_uncommitted_intakes(repo, queue, github):
    queue.start_queue("aa11", "bb22")
    queue("run")
    for change in ("aa11", "bb22"):
        github.merge_pull_request(github.get_pull_request(change))
    assert "2 of 2 merged" in queue("merge").stdout
    assert repo.run_git("rev-parse", "HEAD") == github.run_git("rev-parse", "main")
    assert repo.run_git("status", "--porcelain") == ""


@system
def test_partly_hand_squashed_diamond_merges_with_its_indexes(repo, queue, github):
    github.method = "squash"
    page = (
        'mkdir -p docs/memory/d; echo "# $id" >docs/memory/d/$id.md; '
        "fab memory-index; write_success"
    )
    queue.agent.set_script("any.hydrate", page)
    queue.agent.set_script("cc33.apply", "make_edits; write_success")
    queue.start_queue("dd44:bb22,cc33", "aa11", "bb22:aa11", "cc33:aa11")
    queue("run")
    github.merge_pull_request(github.get_pull_request("aa11"))
    github.push_commit(github.get_pull_request("bb22").branch, "suggested.txt", "a reviewer's\n")
    repo.write_file(queue.get_worktree_path("aa11") / "unpushed.txt", "mine\n")
    repo.commit_all(cwd=queue.get_worktree_path("aa11"))
    assert "aa11-add-thing was kept: it has edits that did not land" in queue("merge").stdout
    assert list_merged_lines(github) == ["aa11", "bb22", "dd44"] and list_merged_ids(github) == [
        "bb22",
        "cc33",
        "dd44",
    ]
    assert github.run_git("show", "main:suggested.txt") == "a reviewer's"
    index = github.run_git("show", "main:docs/memory/d/index.md")
    assert all(f"{change}.md" in index for change in ("aa11", "bb22", "cc33", "dd44"))


@system
def test_merge_auto_resolves_conflicts_and_leaves_a_dirty_checkout_unchanged(repo, queue, github):
    github.method = "squash"
    queue.agent.set_script(
        "any.apply",
        f"[ $n = 1 ] || {{ {RESOLVE_SCRIPT}; exit; }}; wait_barrier all; {APPEND_SCRIPT}",
    )
    queue.start_queue("aa11", "bb22", "cc33", mode="merge-auto")
    repo.write_file("list.txt", "mine\n")
    run = queue.spawn_autopilot("run", "--jobs", "3")
    wait_until(lambda: len(queue.agent.list_invocations()) == 3)
    queue.agent.release_barrier("all")
    output = run.communicate()
    assert run.returncode == 0 and "your main lacks the merge" in output[0], output
    assert sorted(list_merged_lines(github)) == ["aa11", "bb22", "cc33"]
    assert repo.read_file("list.txt") == "mine\n"


@system
def test_kill_after_each_forge_operation_loses_and_repeats_nothing(queue, github):
    github.method, runs = "squash", []

    def kill_run(event, pull):
        if event != "merging":
            os.kill(runs[-1].pid, signal.SIGKILL)

    def rerun_until_exit(subcommand):
        while not runs or runs[-1].wait() == -signal.SIGKILL:
            runs.append(queue.spawn_autopilot(subcommand))
        assert runs[-1].returncode == 0, runs[-1].communicate()
        runs.clear()

    github.on_event = kill_run
    queue.start_queue("aa11", "bb22:aa11", mode="merge-auto")
    rerun_until_exit("run")
    assert queue.state.autopilot.completed == ("aa11", "bb22")
    queue.start_queue("cc33", "dd44", mode="stacked-prs")
    rerun_until_exit("run")
    rerun_until_exit("merge")
    assert (
        list_merged_lines(github) == list_merged_ids(github) == ["aa11", "bb22", "cc33", "dd44"]
        and len(github.pulls) == 4
    )
    assert set(Counter(queue.agent.list_invocations()).values()) == {1}


@system
def test_ci_is_awaited_on_the_head_commit_and_a_failure_halts_the_rest(queue, github):
    github.method, poll_counts, failing_ids = "squash", Counter(), {"bb22"}
    queue.start_queue("aa11", "bb22", "cc33")
    queue("run")

    def get_checks(pull, head):
        poll_counts[head] += 1
        verdict = FAILED_CHECKS if pull.branch[7:11] in failing_ids else PASSED_CHECKS
        early = RUNNING_CHECKS if pull.number == 1 else []
        return early if poll_counts[head] < 3 else verdict

    def push_during_the_first_merge(event, pull):
        if github.log.count(("merging", "aa11")) == 1:
            github.push_commit(pull.branch, "late.txt", "late\n")

    github.disable_rework()
    github.checks, github.on_event = get_checks, push_during_the_first_merge
    output = queue("merge", code=1).stdout
    assert "bb22: CI failed on http" in output and "cc33: merging stopped" in output
    assert list_merged_ids(github) == ["aa11"] and github.run_git("show", "main:late.txt") == "late"
    failing_ids.clear()
    queue("merge")
    assert list_merged_lines(github) == ["aa11", "bb22", "cc33"]
    assert all(poll_counts[pull.merged_head] >= 3 for pull in github.pulls)


@system
def test_conflict_or_closed_pull_request_blocks_dependents(repo, queue, github):
    queue.start_queue("aa11", "bb22")
    queue("run")
    github.pulls.append(replace(github.pulls[0], number=3, from_fork=True))
    github.pulls[0].state = "CLOSED"
    output = queue("merge", code=1).stdout
    assert "closed without a merge" in output and "bb22: it waits for aa11" in output
    github.pulls[0].state = "OPEN"
    github.push_commit("main", "list.txt", "start\ntheirs\n")
    suggested_command = (
        queue("merge", code=1).stdout.partition("it conflicts in list.txt")[2].split("`")[1]
    )
    assert repo.run_git(
        "status", "--porcelain", cwd=queue.get_worktree_path("aa11")
    ) == "" and not list_merged_ids(github)
    repo.run_git(*suggested_command.split()[1:], cwd=queue.get_worktree_path("aa11"), code=1)
    repo.write_file(queue.get_worktree_path("aa11") / "list.txt", "theirs\nstart\naa11\n")
    repo.commit_all(cwd=queue.get_worktree_path("aa11"))
    queue("merge")
    assert list_merged_lines(github) == ["start", "aa11", "bb22"]


@system
def test_paused_queue_merges_nothing_and_updates_its_branch_on_resume(repo, queue, github):
    github.strict = True
    github.checks = lambda pull, head: RUNNING_CHECKS
    queue.start_queue("aa11", mode="merge-auto")
    run = queue.spawn_autopilot("run")
    wait_until(lambda: github.pulls and "CI on" in repo.read_file(".fab-run/events.jsonl"), 60)
    queue("pause")
    wait_until(lambda: "paused until" in repo.read_file(".fab-run/events.jsonl"))
    polled_heads = []
    github.checks = lambda pull, head: polled_heads.append(head) or PASSED_CHECKS
    wait_until(lambda: polled_heads)
    repo.run_fab("operator", "wait", "--timeout", "0.5")
    assert not list_merged_ids(github)
    github.push_commit("main", "other.txt", "somebody's\n")
    queue("resume")
    assert run.wait() == 0 and list_merged_lines(github) == ["aa11"]


def test_push_never_overwrites_an_unfetched_commit_or_the_default_branch(current_repo):
    current_repo.run_git("clone", "-q", "--bare", ".", "../origin.git")
    current_repo.run_git("remote", "add", "origin", "../origin.git")
    origin, commits = Origin(Project(current_repo.root), "main"), []
    for _ in range(3):
        commits.append(
            current_repo.run_git("commit-tree", "HEAD^{tree}", "-m", f"Root {len(commits)}")
        )
    fetched, theirs, ours = commits
    assert origin.fetch_branch("work") is None
    origin.push_branch("work", fetched, None)
    origin.push_branch("work", theirs, fetched)
    for expected_tip in (fetched, None):
        with pytest.raises(GitError):
            origin.push_branch("work", ours, expected_tip)
    assert origin.fetch_branch("work") == theirs
    with pytest.raises(FabError, match="default branch"):
        origin.push_branch("main", ours, origin.fetch_branch("main"))
