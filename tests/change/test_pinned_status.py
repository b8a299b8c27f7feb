"""The status fields and history events that depend on the project's pin."""

import time

import pytest

from fab.change.status import read_status
from fab.operator.tick_diff import PaneObservation, is_complete
from fab.stage import Stage
from supervisor import timestamps
from tests.support.changes import load_change, read_history


@pytest.fixture
def project(current_repo):
    current_repo.write_file("fab/.fab-version", "2.35.3\n")
    return current_repo


def test_active_time_accumulates_and_survives_a_reset(project, run_fab, monkeypatch):
    change, start_s = load_change(project.add_change()), int(time.time())
    for elapsed_s, event, stage in [
        (0, "finish", "intake"),
        (40, "advance", "apply"),
        (90, "finish", "apply"),
        (95, "reset", "apply"),
        (97, "finish", "apply"),
    ]:
        monkeypatch.setattr(time, "time", lambda now_s=start_s + elapsed_s: now_s)
        run_fab("status", event, "ab12", stage)
    apply, review = map(read_status(change).get_stage_metrics, (Stage.APPLY, Stage.REVIEW))
    assert [*apply] == ["started_at", "iterations", "completed_at", "first_started_at", "active_s"]
    assert apply["first_started_at"] == timestamps.format_timestamp(start_s)
    assert (apply["active_s"], review["active_s"]) == (42, 5)
    exits = [event for event in read_history(change) if event["action"] == "exit"]
    assert [(event["stage"], event["state"], event.get("duration_s")) for event in exits] == [
        ("intake", "done", None),
        ("apply", "ready", 40),
        ("review", "pending", 5),
        ("apply", "done", 2),
    ]
    assert "stage 'review' is already active" in run_fab("status", "start", "ab12", "ship", code=1)


def test_ship_is_the_last_automatic_stage(project, run_fab):
    project.add_change(stage="ship")
    run_fab("status", "finish", "ab12", "ship")
    assert run_fab("status", "progress-line", "ab12").endswith("ship ✓")
    assert run_fab("change", "switch", "ab12").endswith("Next:        /git-pr-review")
    run_fab("status", "start", "ab12", "review-pr")
    run_fab("status", "finish", "ab12", "review-pr")
    assert run_fab("change", "switch", "ab12").endswith("\nPipeline complete.")
    shipped = {"stage": "ship", "state": "done"}
    assert is_complete(PaneObservation("ab12", **shipped, last_automatic_stage="ship"), None)
    assert not is_complete(PaneObservation("ab12", **shipped), None)


def test_base_branch_decides_impact_while_origin_has_it(project, run_fab):
    change = load_change(project.add_change(stage="apply"))
    for branch in ("trunk", "1.10"):
        project.commit_all()
        project.run_git("update-ref", f"refs/remotes/origin/{branch}", "HEAD")
        project.write_file(f"{branch}.txt", "line\n")
    project.commit_all()
    assert run_fab("resolve", "--default-branch") == "master"
    project.run_git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    assert run_fab("status", "get-base-branch", "ab12") == ""
    run_fab("status", "set-base-branch", "ab12", "", code=1)
    run_fab("resolve", "--default-branch", "ab12", code=2)
    for recorded, resolved, added_count in [("1.10", "1.10", 1), ("deleted", "trunk", 2)]:
        run_fab("status", "set-base-branch", "ab12", recorded)
        assert run_fab("status", "get-base-branch", "ab12") == recorded
        assert run_fab("resolve", "--base-branch", "ab12") == resolved
        run_fab("status", "finish", "ab12", "apply")
        assert read_status(change).true_impact["added"] == added_count
        run_fab("status", "reset", "ab12", "apply")


def test_native_runs_and_tasks_are_logged_and_failures_only_warn(project, run_fab):
    change = load_change(project.add_change())
    run_fab("log", "dispatch", "ab12", "review", "start", "--model", "m-1")
    run_fab("log", "dispatch", "ab12", "review", "end", "--state", "done")
    run_fab("log", "task", "ab12", "T003", "done")
    for args in ("dispatch ab12 review end --state done", "task ab12 T3 done", "task no T003 done"):
        run_fab("log", *args.split())
        assert run_fab.stderr.startswith("Warning: fab log ")
    start, end, task = read_history(change)
    assert end == start | {"action": "end", "state": "done"} | {
        key: end[key] for key in ("ts", "duration_s")
    }
    assert (start["rung"], start["kind"], start["model"]) == ("native", "fresh", "m-1")
    assert (task["event"], task["task"]) == ("task", "T003")
