import json

import pytest

from fab.run_state.results import parse_status_line, read_result
from supervisor.errors import BadFileError
from tests.support.sandbox import wait_until

HUMAN = r"""printf '\n### Human\n\n- [%s] A-002 It looks right\n' """


def test_failed_verification_causes_rework_without_review(repo, project, agent):
    agent.write_config(run={"verify": ["cd src; ! read line", "ls src"]})
    check = (
        r"""printf '\n## Verification\n\n```\ncat src/*; grep -q 2 src/*\n```\n' >> $dir/plan.md"""
    )
    agent.set_script("ab12.apply", f"make_edits; {check}; write_success")
    project.run("ab12", "--until", "review")
    assert agent.list_invocations("ab12") == ["apply", "apply", "review"]
    assert "exited with 1" in agent.read_prompt("ab12.apply.2")
    assert "    turn 1" in agent.read_prompt("ab12.apply.2")
    assert repo.get_output("verify", "ab12").count("ok ") == 3
    (project.get_worktree_path() / "src/ab12.txt").write_text("broken\n")
    assert "broken" in repo.run_fab("verify", "ab12", code=1).stdout


def test_hung_verification_times_out_and_uses_rework_budget(repo, project, agent):
    repo.write_file("fab/project/code-review.md", "## Rework Budget\nMax cycles: 0\n")
    agent.write_config(run={"verify": ["sleep 600"], "verify_timeout": 1})
    assert "did not end within 1 s" in project.run_until_stopped("ab12")["reason"]
    wait_until(lambda: not repo.list_processes())


@pytest.mark.parametrize("flags", [(), ("--in-place",), ("--in-place", "--jobs", "2", "cd34")])
def test_apply_without_edits_fails_gate(project, agent, flags):
    project.add_changes("cd34")
    agent.set_script("any.apply", "write_plan ' ' > $dir/plan.md; write_success")
    assert "apply changed nothing" in project.run_until_stopped("ab12", *flags)["reason"]
    assert agent.list_invocations("ab12") == ["apply"] * 4


def test_unticked_tasks_and_acceptance_items_cause_rework(project, agent):
    agent.set_script(
        "ab12.apply.1",
        "make_edits; printf '## Tasks\\n- [ ] T009 Later\\n' > $dir/plan.md; write_success",
    )
    agent.set_script("ab12.review.1", "write_success")
    project.run("ab12", "--until", "review")
    assert agent.list_invocations("ab12") == ["apply", "apply", "review", "apply", "review"]
    assert "T009 Later" in agent.read_prompt("ab12.apply.2")
    assert "A-001 It works" in agent.read_prompt("ab12.apply.3")


@pytest.mark.parametrize("stage", ["review", "hydrate"])
def test_editing_reviewed_code_in_place_stops_the_change(project, agent, stage):
    agent.set_script(f"ab12.{stage}", "make_edits; echo more >> src/ab12.txt; write_success")
    stop = project.run_until_stopped("ab12", "--in-place")
    assert (stop["why"], stop["stage"], stop["evidence"]) == ("tampered", stage, "src/ab12.txt")


def test_human_item_cannot_be_ticked_by_worker(project, agent):
    agent.set_script("ab12.apply", f"make_edits; {HUMAN} x >> $dir/plan.md; write_success")
    agent.set_script(
        "ab12.review",
        r"sed 's/\[ \]/[x]/' $dir/plan.md > $prompt; cp $prompt $dir/plan.md; write_success",
    )
    stop = project.run_until_stopped("ab12")
    assert (stop["why"], stop["evidence"]) == ("human", "A-002 It looks right")
    plan = project.get_worktree_change_path() / "plan.md"
    plan.write_text(plan.read_text().replace("[ ] A-002", "[x] A-002"))
    project.run("--all")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


@pytest.mark.parametrize("dropping_stage", ["review", "rework"])
def test_human_item_removed_by_worker_is_restored(project, agent, dropping_stage):
    agent.set_script("ab12.apply.1", f"make_edits; {HUMAN} ' ' >> $dir/plan.md; write_success")
    agent.set_script(
        "ab12.review.1",
        "write_plan x > $dir/plan.md; write_success"
        if dropping_stage == "review"
        else "write_rejection no",
    )
    stop = project.run_until_stopped("ab12")
    assert (stop["why"], stop["evidence"]) == ("human", "A-002 It looks right")


def test_unreviewed_code_does_not_land(repo, project, agent):
    agent.set_script("ab12.review.1", "make_edits; echo x > src/scratch.py; write_success")
    agent.set_script("ab12.hydrate.1", "echo x > new.py; echo more >> src/ab12.txt; write_success")
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]
    assert repo.read_file("src/ab12.txt") == "turn 1\n"
    assert not [name for name in repo.run_git("ls-files").split() if name.endswith(".py")]


def test_dispatch_run_does_not_pass_a_review_that_left_acceptance_unmet(repo, project, agent):
    project.add_changes("cd34", stage="review")
    repo.write_file(
        project.change_directories["cd34"] / "plan.md", "## Acceptance\n\n- [ ] A-001 It works\n"
    )
    agent.set_script("cd34.review", "write_success")
    result = repo.get_json("dispatch", "run", "cd34", "review")
    assert result["verdict"] == "fail"
    assert result["findings"]["must_fix"] == ["acceptance not met: A-001 It works"]


def test_worker_cannot_make_stage_transitions(project, agent):
    agent.set_script(
        "ab12.apply",
        "make_edits; fab status finish $id apply; fab status finish $id review; write_success",
    )
    project.run("ab12")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


def test_status_line_replaces_result_only_if_provider_allows(project, agent):
    agent.set_script("any.apply", "make_edits; echo 'All good'; echo '**STATUS:** pass'")
    assert "incomplete" in project.run_until_stopped("ab12", "--until", "apply")["reason"]
    agent.write_config({"status_line": True})
    project.run("ab12", "--until", "apply")


def test_writes_outside_a_declared_set_are_reported(repo, project, agent):
    intake = project.change_directories["ab12"] / "intake.md"
    intake.write_text(intake.read_text() + "\n## Write Set\n\n- `src/**`\n")
    agent.set_script("ab12.apply", "make_edits; echo x > stray.txt; write_success")
    events = project.run("ab12", "--until", "apply")
    assert [event["paths"] for event in events if event["event"] == "warning"] == [["stray.txt"]]


def test_overlapping_changes_run_sequentially_in_place(project, agent):
    project.add_changes("cd34", "ef56")
    for change, glob in (("ab12", "lib/*.py"), ("cd34", "lib/new.*"), ("ef56", "docs/**")):
        intake = project.change_directories[change] / "intake.md"
        intake.write_text(intake.read_text() + f"\n## Write Set\n\n- `{glob}`\n")
    agent.set_script("ab12.apply", "wait_barrier it; make_edits; write_success")
    run = project.spawn_run("--all", "--in-place", "--jobs", "3")
    agent.wait_for_invocation("ef56 hydrate")
    assert agent.list_invocations("cd34") == []
    agent.release_barrier("it")
    assert run.wait() == 0


def test_dispatch_run_does_one_stage_with_its_gates_and_no_transition(repo, project, agent):
    repo.run_fab("status", "finish", "ab12", "intake")
    agent.set_script("ab12.apply.1", "kill -9 0")
    agent.set_script("ab12.apply.2", "write_success")
    agent.set_script("ab12.review", "write_rejection 'too slow'")
    assert "status: success" in repo.get_output(
        "dispatch", "run", "ab12", "apply", stdin="My prompt\n"
    )
    assert agent.read_prompt("ab12.apply.1") == "My prompt\n"
    assert "changed no file" in agent.read_prompt("ab12.apply.3")
    assert project.list_stages() == {"ab12": "apply:active"}
    attempts = repo.get_json("dispatch", "explain", "ab12", "apply")
    assert [(attempt["outcome"], attempt["because"]) for attempt in attempts] == [
        ("orphaned", ""),
        ("success", "attempt 1 died"),
        ("success", "apply changed nothing"),
    ]

    repo.run_fab("status", "finish", "ab12", "apply")
    assert repo.get_json("dispatch", "run", "ab12", "review")["verdict"] == "fail"
    repo.run_fab("status", "fail", "ab12", "review")
    repo.run_fab("status", "reset", "ab12", "apply")
    assert "too slow" in repo.get_output("dispatch", "prompt", "ab12", "apply")
    agent.set_script("ab12.apply", "write_result 'status: failure' 'reason: stuck'")
    failed = repo.run_fab("dispatch", "run", "ab12", "apply", "--json", code=1)
    assert json.loads(failed.stdout)["reason"] == "stuck"


@pytest.mark.parametrize(
    "text",
    [
        "status: success\nverdict: fail\nfindings:\n  must_fix:\n    - a.py: wrong\n",
        "\ufeffStatus: SUCCESS \r\nVerdict: Pass\r\n\r\nFindings:\r\n  Must-Fix: 'a.py: wrong'\r\n",
    ],
)
def test_result_parses_identically_in_any_encoding(sandbox, text):
    result = read_result(sandbox.write_file("r.yaml", text), "review")
    assert (result.is_rejection, result.findings.must_fix) == (True, ["a.py: wrong"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("status: success\n", "no `verdict`"),
        ("stage: apply\nstatus: success\n", "result of apply"),
        ("status: paused\n", "no `question`"),
        ("summary: hi\n", "`status`"),
        ("status: success\nverdict: maybe\n", "r.yaml:2: `verdict` should be pass or fail"),
        ("status: success\nverdict: pass\nfindings: [a]\n", r"r.yaml:3: `findings`"),
        ("just words\n", "key: value"),
    ],
)
def test_incomplete_result_is_rejected(sandbox, text, cause):
    with pytest.raises(BadFileError, match=cause):
        read_result(sandbox.write_file("r.yaml", text), "review")


@pytest.mark.parametrize(
    "output", ["", "STATUS: pass\nbut then", "I will print STATUS: pass", "STATUS:"]
)
def test_status_line_must_be_entire_last_line(output):
    assert parse_status_line(output, "apply") is None
