import json

import pytest

pytestmark = pytest.mark.slow


def test_a_fix_is_stored_reused_promoted_and_forgotten(project):
    agent, repo = project.agent, project.sandbox
    check = 'test -e src/fixed || { echo "error: $PWD/db:$$ refused, password=$db"; exit 1; }'
    agent.write_config(run={"verify": [f"db=hun; db=${{db}}ter; test ! -d src || {check}"]})
    project.add_changes("cd34")
    fix = (
        "make_edits; touch src/fixed; "
        "write_result 'status: success' 'summary: Start the db with hunter'"
    )
    agent.set_script("ab12.apply.2", fix)
    agent.set_script("cd34.apply.2", "make_edits; touch src/fixed; write_success")
    agent.set_script("ab12.review", "make_edits; write_success 'should_fix:' '- a.py is slow'")

    def run_lessons(*arguments):
        return json.loads(repo.get_output("lessons", *arguments, "--json"))

    project.run("ab12", "--until", "review")
    (lesson,) = run_lessons("list")
    project.run("cd34", "--until", "apply")

    assert lesson["summary"] == "Start the db with [redacted]"
    assert "hunter" not in json.dumps(lesson)
    assert "## Lessons" not in agent.read_prompt("ab12.apply.2")
    assert lesson["summary"] in agent.read_prompt("cd34.apply.2")
    assert run_lessons("show", lesson["id"]) == lesson
    assert lesson["id"] in repo.get_output("report")
    added = run_lessons("promote", lesson["id"])
    assert lesson["summary"] in repo.read_file(f"fab/changes/{added['name']}/request.md")
    assert [run_lessons("backlog")[0]["created"] for _ in range(2)] == [True, False]
    assert repo.read_file("fab/backlog.md").count("a.py is slow (review of ab12)") == 1
    assert len(run_lessons("forget", lesson["fingerprint"])["forgotten"]) == 2
    assert "no lesson" in repo.run_fab("lessons", "show", lesson["id"], code=1).stderr


@pytest.mark.parametrize("sandbox_mode", ["auto", pytest.param("none", marks=pytest.mark.slow)])
def test_a_repeated_failure_escalates_with_a_diagnosis(project, sandbox_mode):
    agent = project.agent
    agent.write_config(
        providers={"expert": {"headless_command": "scripted"}},
        run={"escalate": "expert", "sandbox": sandbox_mode},
    )
    project.sandbox.commit_all()
    agent.set_script("ab12.apply", "write_success")
    agent.set_script("ab12.advise.1", "exit 3")
    agent.set_script(
        "ab12.advise", "touch stray; write_result 'status: success' 'summary: Write src'"
    )
    assert project.run_until_stopped("ab12")["why"] == "rework"
    assert agent.list_invocations("ab12")[:4] == ["apply"] * 3 + ["advise"]
    agent.set_script("ab12.apply", "make_edits; write_success")

    events = project.run("ab12", "--until", "apply")

    launches = [(e["stage"], e["provider"]) for e in events if e["event"] == "worker-started"]
    assert launches == [("advise", "expert"), ("apply", "expert")]
    assert "> Write src" in agent.read_prompt("ab12.apply.5")
    assert not (project.get_worktree_path() / "stray").exists()
