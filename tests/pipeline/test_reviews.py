"""Later reviews, escalation, and the processes and hooks that must not outlive a stage."""

from tests.support.events import wait_for_event


def test_reviews_converge_and_rework_escalates(project):
    agent, repo = project.agent, project.sandbox
    agent.write_config(
        providers={"expert": {"headless_command": "scripted"}},
        run={"escalate": "expert", "verify": ["test -d src"]},
    )
    repo.commit_all()
    server_command = f"sleep 600.{repo.base.stat().st_ino}"
    start_servers = "".join(
        f"{prefix} {server_command} >/dev/null & " for prefix in ("nohup", "setsid", "env -i")
    )
    agent.set_script(
        "ab12.apply.1", f"{start_servers}make_edits; echo unchanged >src/other.txt; write_success"
    )
    agent.set_script("ab12.review", 'write_rejection "defect $n"')
    agent.set_script(
        "ab12.review.4", "make_edits; write_success 'should_fix:' '- a.py: slow: cache it'"
    )

    events = project.run("ab12", "--land")

    launches = [each for each in events if each["event"] == "worker-started"]
    providers = [each["provider"] for each in launches if each["stage"] == "apply"]
    assert providers == ["scripted"] * 3 + ["expert"]
    assert "test -d src" in agent.read_prompt("ab12.apply.1")
    assert "The earlier review" not in agent.read_prompt("ab12.review.1")
    prompt = agent.read_prompt("ab12.review.3")
    assert "- defect 2" in prompt
    assert "-turn 2\n+turn 3\n" in prompt
    assert "other.txt" not in prompt
    assert ".status.yaml b/" not in prompt
    review = project.read_run_state()["last_review"]
    assert (review["passed"], review["should_fix"]) == (True, ["a.py: slow: cache it"])
    assert server_command not in repo.run("ps", "-e", "-o", "args=").stdout


def test_an_unknown_escalation_profile_is_refused_before_any_worker(project):
    project.agent.write_config(run={"escalate": "expret"})
    assert 'run.escalate is "expret"' in project.sandbox.run_fab("run", "ab12", code=1).stderr
    assert project.agent.list_invocations() == []


def test_a_hook_that_hangs_times_out(project):
    project.agent.write_config(
        stage_hooks={"intake": {"post": "sleep 600"}}, run={"hook_timeout": 0.2}
    )
    project.add_changes("cd34")
    assert "did not end within 0.2 s" in project.run_until_stopped("ab12")["reason"]
    error = project.sandbox.run_fab("status", "finish", "cd34", "intake", code=1).stderr
    assert "timed out after 0.2 s" in error


def test_a_reconnect_loop_is_an_outage(project):
    loop = "while :; do echo 'ERROR: Reconnecting... waiting for network'; sleep 0.9; done"
    project.agent.set_script("ab12.apply.1", loop)
    project.agent.write_config(run={"stall": 1})
    run = project.spawn_run("ab12", "--until", "apply", "--json")
    wait_for_event(run, "provider-held")
