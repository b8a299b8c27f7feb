"""The queue, in repositories with no origin."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.autopilot.queue_plan import infer_implicit_dependencies
from fab.change.resolve import Change
from fab.operator import records
from fab.project import Project
from supervisor.scheduler import sort_by_critical_path
from supervisor.storage import yaml
from tests.support.autopilot_queue import APPEND_SCRIPT
from tests.support.sandbox import is_process_alive, wait_until

pytestmark = pytest.mark.slow


def test_four_changes_to_one_file_complete_and_then_merge(repo, queue):
    queue.start_queue("aa11", "bb22", "cc33", "dd44")
    assert "4 of 4 completed" in queue("run").stdout
    assert queue.state.autopilot[1:4] == (None, ("aa11", "bb22", "cc33", "dd44"), None)
    assert repo.read_file("list.txt") == "start\n"
    assert queue.state.branch_map["dd44"] == (queue.get_worktree_path("dd44").name, str(repo.root))
    repo.write_file(queue.get_worktree_path("bb22") / "mine.txt", "mine\n")
    merged = queue("merge").stdout
    assert "4 of 4 merged" in merged and "edited after review: mine.txt" in merged
    assert repo.read_file("list.txt").split() == ["start", "aa11", "bb22", "cc33", "dd44"]
    assert repo.read_file("mine.txt") == "mine\n" and not list(repo.worktree_root.glob("2*"))


def test_pause_skip_and_stop_act_on_a_live_run(repo, queue):
    queue.agent.set_script("aa11.apply", f"wait_barrier first; {APPEND_SCRIPT}")
    queue.agent.set_script("aa11.review", "wait_barrier never")
    queue.agent.set_script("cc33.apply", "wait_barrier never")
    queue.start_queue("aa11", "bb22", "cc33")
    run = queue.spawn_autopilot("run")
    queue.agent.wait_for_invocation("aa11 apply")
    assert "being run or merged already" in queue("run", code=1).stderr
    queue("pause")
    wait_until(lambda: "paused until" in repo.read_file(".fab-run/events.jsonl"))
    queue.agent.release_barrier("first")
    wait_until(lambda: "the queue is paused" in repo.read_file(".fab-run/events.jsonl"))
    assert queue.agent.list_invocations() == ["aa11 apply"]
    queue("resume")
    skipped = queue.agent.wait_for_invocation("aa11 review")
    queue("advance", "--skip")
    stopped = queue.agent.wait_for_invocation("cc33 apply")
    assert not is_process_alive(skipped) and queue.state.autopilot[1:3] == ("cc33", ("bb22",))
    assert repo.read_file(queue.get_worktree_path("cc33") / "list.txt") == "start\nbb22\n"
    queue("stop")
    assert run.communicate(timeout=30)[0].endswith("The queue was stopped.\n")
    assert not is_process_alive(stopped) and queue.state.autopilot is None


def test_killed_run_resumes_and_a_failure_blocks_only_its_dependents(repo, queue):
    queue.agent.set_script("aa11.apply", f"wait_barrier killed; {APPEND_SCRIPT}")
    queue.agent.set_script("bb22.apply.1", "write_result 'status: failure' 'reason: no idea'")
    queue.start_queue("aa11", "bb22:aa11", "cc33:bb22", mode="merge-auto")
    run = queue.spawn_autopilot("run")
    queue.agent.wait_for_invocation("aa11 apply")
    run.kill()
    run.wait()
    queue.agent.release_barrier("killed")
    assert "cc33: it waits for bb22" in queue("run", code=1).stdout
    assert queue.agent.list_invocations("aa11") == ["apply", "review", "hydrate"]
    report = yaml.load_document(repo.get_output("operator", "wait"), "stdout")["autopilot"]
    assert (report["state"], report["current"], report["completed"]) == ("paused", "bb22", ["aa11"])
    assert "no idea" in report["stopped"]["bb22"]
    assert "running in the background" in queue("run", "--detach").stdout
    queue.wait_until_completed("aa11", "bb22", "cc33")
    assert repo.read_file("list.txt").split() == ["start", "aa11", "bb22", "cc33"]


def test_stop_kills_the_workers_of_a_killed_run(queue):
    queue.agent.set_script("aa11.apply", "wait_barrier never")
    queue.start_queue("aa11")
    run = queue.spawn_autopilot("run")
    worker = queue.agent.wait_for_invocation("aa11 apply")
    run.kill()
    run.wait()
    assert "nothing is running this queue" in queue("resume").stderr
    queue("stop")
    assert not is_process_alive(worker)


def test_stop_keeps_the_worker_of_a_change_that_fab_run_owns(repo, queue):
    queue.agent.set_script("aa11.apply", "wait_barrier never")
    queue.start_queue("aa11")
    repo.spawn("fab", "run", "aa11")
    worker = queue.agent.wait_for_invocation("aa11 apply")
    autopilot = repo.spawn("fab", "operator", "autopilot", "run")
    assert any("handed to the run" in line for line in autopilot.stdout)
    queue("stop")
    autopilot.wait()
    assert is_process_alive(worker)


def test_dependent_of_a_skipped_change_does_not_run(repo, queue):
    queue.start_queue("aa11", "bb22:aa11", mode="merge-auto")
    repo.add_change("aa11", stage="ship")
    queue("advance", "--skip")
    assert "bb22: it builds on aa11, which was skipped" in queue("run", code=1).stdout
    assert not queue.agent.list_invocations()


def test_entry_waits_for_its_predecessor_in_another_repository(repo, queue):
    repo.run_git("clone", "-q", "--origin", "first", ".", "../other")
    repo.add_change("aa11").rename(repo.base / "other/fab/changes/260101-aa11-add-thing")
    repo.add_change("bb22")
    queue.agent.set_script("aa11.apply.1", "write_result 'status: failure'")
    queue("start", "--queue", "aa11,bb22", cwd=repo.base)
    assert "bb22: it waits for a change in another" in queue("run", cwd=repo.base, code=1).stdout
    queue("run")
    queue("merge")
    assert repo.read_file("list.txt") == "start\nbb22\n"
    assert repo.read_file("../other/list.txt") == "start\naa11\n"


def test_origin_without_a_forge_is_rejected_before_any_worker_starts(repo, queue):
    repo.run_git("remote", "add", "origin", "../nowhere")
    queue.start_queue("aa11")
    assert "gh is not on PATH" in queue("run", "--detach", code=1).stderr
    assert not queue.agent.list_invocations() and not queue.state.autopilot_run


_IDS = ["aa11", "bb22", "cc33", "dd44", "ee55"]


@given(st.permutations(_IDS), st.lists(st.permutations(_IDS), max_size=3), st.sets(st.just("bb22")))
def test_implicit_dependencies_never_create_a_cycle(
    order, dependency_samples, other_repository_ids
):
    declared = {one: [] for one in order}
    for sample in dependency_samples:
        declared[max(sample[:2])].append(min(sample[:2]))
    changes = [
        Change(Project(Path(f"/{i in other_repository_ids}")), f"260101-{i}-x") for i in order
    ]
    implicit_ids = {
        one.id: [other.id] for one, other in infer_implicit_dependencies(changes, declared).items()
    }
    assert dependency_samples or list(implicit_ids) == order[1:]
    assert (
        sorted(sort_by_critical_path({i: declared[i] + implicit_ids.get(i, []) for i in order}))
        == _IDS
    )


@given(st.lists(st.sampled_from([*_IDS, "skip"])))
def test_every_entry_is_completed_skipped_or_remaining(steps):
    queue = records.AutopilotQueue(tuple(_IDS), _IDS[0], (), "running")
    for step in steps:
        queue = queue.remove_entry(
            queue.current if step == "skip" else step, completed=step != "skip"
        )
        assert sorted([*queue.completed, *queue.skipped, *queue.remaining]) == _IDS
        assert queue.current == next(iter(queue.remaining), None)
        assert bool(queue.state) == bool(queue.current)
