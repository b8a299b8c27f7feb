"""Steering a live run, and limits across runs."""

import json

from tests.support.sandbox import is_process_alive, wait_until


def wait_for_state(project, change, field):
    """Wait until the run state of `change` has `field`, and return its value."""
    path = project.sandbox.root / f".fab-run/changes/{change}.json"
    return wait_until(lambda: path.exists() and project.read_run_state(change).get(field), 60)


def test_watching_run_takes_up_changes_cancellations_retries_and_edits(repo, project, agent):
    agent.set_script("ab12.apply.1", "echo mine >fab/project/constitution.md; wait_barrier forever")
    agent.set_script("cd34.review.1", "wait_barrier edit; make_edits; write_success")
    run = project.spawn_run("--all", "--land", "--watch")
    worker_pid = agent.wait_for_invocation("ab12 apply")
    repo.run_fab("queue", "cancel", "ab12")
    assert not is_process_alive(worker_pid)
    assert project.read_run_state()["stop"]["why"] == "cancelled"

    intake_path = repo.add_change("cd34", "do-cd34") / "intake.md"
    agent.wait_for_invocation("cd34 review")
    intake_path.write_text(intake_path.read_text() + "\nAlso this.\n")
    agent.release_barrier("edit")
    wait_for_state(project, "cd34", "landed")
    assert agent.list_invocations("cd34") == ["apply", "review", "apply", "review", "hydrate"]
    assert "+Also this." in agent.read_prompt("cd34.apply.2")
    assert '"intake-edited"' in repo.read_file(".fab-run/events.jsonl")

    assert agent.list_invocations("ab12") == ["apply"]
    project.run("ab12")
    assert repo.read_file("src/ab12.txt") == "turn 2\n"
    assert repo.read_file("fab/project/constitution.md") != "mine\n"
    assert run.poll() is None


def test_requests_wait_for_the_next_run(repo, project, agent):
    project.add_changes("cd34", "ef56")
    repo.run_fab("queue", "priority", "ef56")
    repo.run_fab("queue", "cancel", "ab12")
    repo.run_fab("queue", "pause")
    listing = json.loads(repo.get_output("queue", "list", "--json"))
    assert (listing["paused"], listing["changes"][0]["change"]) == (True, "ef56")
    run = project.spawn_run("--all", "--jobs", "1", "--until", "apply")
    assert wait_for_state(project, "ab12", "stop")["why"] == "cancelled"
    settings = repo.read_file(".fab-run/requests/queue.json")
    repo.write_file(".fab-run/requests/queue.json", settings[:9])
    wait_until(lambda: "queue.json" in repo.read_file(".fab-run/events.jsonl"))
    assert (run.poll(), agent.list_invocations()) == (None, [])
    assert "is damaged" in repo.run_fab("queue", "resume", code=1).stderr
    repo.write_file(".fab-run/requests/queue.json", settings)
    repo.run_fab("queue", "resume")
    assert (run.wait(), agent.list_invocations()) == (1, ["ef56 apply", "cd34 apply"])
    assert "--until apply --jobs 1" in repo.get_output("queue", "retry", "ab12")
    project.run("--all", "--until", "apply")
    assert agent.list_invocations("ab12") == ["apply"]


def test_damaged_state_of_another_runs_change_stops_only_that_change(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script("ab12.apply", "wait_barrier forever")
    agent.set_script("cd34.apply", "wait_barrier damage; make_edits; write_success")
    project.spawn_run("ab12", "--until", "apply")
    wait_until(lambda: agent.list_invocations("ab12"), 60)
    run = project.spawn_run("--all", "--until", "apply")
    wait_until(lambda: "handed to the run" in repo.read_file(".fab-run/events.jsonl"), 60)

    def is_reported():
        # The first run may write the state again.
        repo.write_file(".fab-run/changes/ab12.json", "{")
        return "ab12.json: is damaged" in repo.read_file(".fab-run/events.jsonl")

    wait_until(is_reported)
    agent.release_barrier("damage")
    assert run.wait() == 1
    assert project.read_run_state("cd34").get("stop") is None
    assert '"change-finished"' in repo.read_file(".fab-run/events.jsonl")


def test_revision_reaches_the_worker_and_the_reviewer(repo, project, agent):
    project.run("ab12")
    repo.run_fab("revise", "ab12", "Call it $(date) instead.")
    project.run("--all", "--land")
    for invocation in ("ab12.apply.2", "ab12.review.2"):
        assert "> Call it $(date) instead." in agent.read_prompt(invocation)
    assert repo.read_file("src/ab12.txt") == "turn 2\n"
    assert "already landed" in repo.run_fab("revise", "ab12", "Again.", code=1).stderr


def test_second_run_shares_the_limit_and_follows_the_first(repo, project, agent):
    project.add_changes("cd34", "ef56")
    agent.write_config(run={"jobs": 1})
    agent.set_script("ab12.apply", "wait_barrier first; make_edits; write_success")
    first = project.spawn_run("ab12", "ef56", "--until", "apply")
    agent.wait_for_invocation("ab12 apply")
    repo.run_fab("run", "--discard", "ef56")
    second = project.spawn_run("ab12", "cd34", "--until", "apply")
    wait_until(lambda: "handed to the run" in repo.read_file(".fab-run/events.jsonl"), 60)
    assert agent.list_invocations() == ["ab12 apply"]
    agent.release_barrier("first")
    first.wait()
    assert (second.wait(), agent.list_invocations()) == (0, ["ab12 apply", "cd34 apply"])
