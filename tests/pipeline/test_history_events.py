"""The `dispatch`, `task` and `exit` events that workers cause in a pinned project."""

import pytest

from tests.support.changes import load_change, read_history


@pytest.fixture(autouse=True)
def pin_newest_formats(project):
    project.sandbox.write_file("fab/.fab-version", "2.35.3\n")
    project.sandbox.commit_all()


def list_dispatch_events(history):
    events = [event for event in history if event["event"] == "dispatch"]
    assert [event["run"] for event in events[::2]] == [event["run"] for event in events[1::2]]
    return [(event["stage"], event.get("state") or event["kind"]) for event in events]


def test_run_logs_every_worker_although_one_resets_the_history(project, agent):
    agent.set_script("ab12.apply", 'sleep 0.2; : >"$dir/.history.jsonl"; make_edits; write_success')
    project.run("ab12")
    history = project.read_history()
    stages = ["apply", "review", "hydrate"]
    assert list_dispatch_events(history) == [(s, k) for s in stages for k in ("fresh", "done")]
    assert [event["task"] for event in history if event["event"] == "task"] == ["T001"]
    assert [e["stage"] for e in history if e.get("action") == "exit"] == ["intake", *stages]
    project.run("ab12", "--land")
    assert project.sandbox.run_git("status", "--porcelain") == ""


def test_run_starts_review_pr_although_ship_does_not(project, agent):
    project.add_changes("cd34", stage="ship")
    project.run("cd34", "--until", "ship")
    assert project.list_stages()["cd34"] == "ship:done"
    project.run("cd34", "--until", "review-pr")
    assert agent.list_invocations() == ["cd34 ship", "cd34 review-pr"]


def test_dispatch_commands_log_one_end_for_each_run(project, agent):
    run_fab = project.sandbox.run_fab
    agent.set_script("ab12.apply.2", "wait_barrier forever")
    run_fab("dispatch", "start", "ab12", "apply", "--headless", stdin="Do it")
    for subcommand in ("wait", "status"):
        run_fab("dispatch", subcommand, "ab12", "apply")
    run_fab("dispatch", "restart", "ab12", "apply", "--headless")
    run_fab("dispatch", "kill", "ab12", "apply")
    history = read_history(load_change(project.change_directories["ab12"]))
    outcomes = [outcome for _, outcome in list_dispatch_events(history)]
    assert outcomes == ["fresh", "done", "restart", "killed"]
    record = project.sandbox.read_file(".fab-dispatch/ab12/apply.yaml")
    assert "cli: scripted\n" in record
    assert history[-1]["run"] in record
