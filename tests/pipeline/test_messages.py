"""`fab message` and `fab attach`, with a provider that is only a command."""

import pytest

from tests.pipeline.test_live_queue import wait_for_state
from tests.support.sandbox import is_process_alive, wait_until

pytestmark = pytest.mark.slow


def test_messages_restart_the_worker_once_each_and_reach_the_reviewer(repo, project, agent):
    for number in (1, 2, 3):
        agent.set_script(f"ab12.apply.{number}", "wait_barrier forever")
    assert "next worker" in repo.get_output("message", "ab12", "First $(date).")
    run = project.spawn_run("ab12")
    worker_pid = agent.wait_for_invocation("ab12 apply")
    assert "live apply worker" in repo.run_fab("attach", "ab12", code=1).stderr
    assert "apply worker" in repo.get_output("message", "ab12", "Second.")
    agent.wait_for_invocation("ab12 apply", 2)
    assert not is_process_alive(worker_pid)
    run.kill()
    run.wait()
    repo.run_fab("message", "ab12", "Third.")
    run = project.spawn_run("ab12")
    agent.wait_for_invocation("ab12 apply", 3)
    repo.run_fab("message", "ab12", "Fourth.")
    assert run.wait() == 0
    assert agent.list_invocations("ab12") == ["apply"] * 4 + ["review", "hydrate"]
    for number, text in enumerate(["First $(date).", "Second.", "Third.", "Fourth."], 1):
        assert f"New:\n\n> {text}\n\n#" in agent.read_prompt(f"ab12.apply.{number}")
        assert agent.read_prompt("ab12.review.1").count(text) == 1
        assert text not in agent.read_prompt("ab12.hydrate.1")
    assert "cycles" not in project.read_run_state()
    assert "fab revise" in repo.run_fab("message", "ab12", "Fifth.", code=1).stderr


def test_attach_borrows_a_stopped_change_from_a_live_run(repo, project, agent):
    control_dir = agent.control_directory
    repo.write_script(
        "session", f"pwd >{control_dir}/cwd; until [ -e {control_dir}/exit ]; do sleep 0.05; done"
    )
    agent.write_config({"interactive_command": "session"})
    agent.set_script("ab12.apply.1", "write_result 'status: paused' 'question: Which?'")
    assert "has not begun" in repo.run_fab("attach", "ab12", code=1).stderr
    project.spawn_run("--all", "--watch", "--until", "apply")
    wait_for_state(project, "ab12", "stop")
    session = repo.spawn("fab", "attach", "ab12")
    cwd = wait_until(
        lambda: (control_dir / "cwd").exists() and (control_dir / "cwd").read_text(), 60
    )
    assert cwd.strip() == str(project.get_worktree_path())
    repo.run_fab("pause", "resolve", "ab12", "--answer", "That one.")
    assert "attached elsewhere" in repo.run_fab("attach", "ab12", code=1).stderr
    assert agent.list_invocations("ab12") == ["apply"]
    (control_dir / "exit").touch()
    assert session.wait() == 0
    agent.wait_for_invocation("ab12 apply", 2)
