import json
import time

import pytest

from tests.support.sandbox import wait_until

pytestmark = pytest.mark.slow

RATE_LIMIT_SCRIPT = "echo 'API Error: 429 rate limit; try again in {}s'; exit 1"
COST_SCRIPT = """echo '{"type":"result","result":"secret words","total_cost_usd":0.4}'"""
QUESTION_SCRIPT = "write_result 'status: paused' 'question: Tabs or spaces?'"


def read_metrics(repo):
    return [json.loads(line) for line in repo.read_file(".fab-run/metrics.jsonl").splitlines()]


def test_rate_limit_suspends_provider_then_probes_without_using_retry(repo, project, agent):
    project.add_changes(*(f"c{n:03}" for n in range(5)))
    agent.set_script(
        "any.apply",
        f'[ -e "$control_dir/released.quota" ] || {{ {RATE_LIMIT_SCRIPT.format(2)}; }}; '
        "wait_barrier probe; make_edits; write_success",
    )
    run = project.spawn_run("--all", "--jobs", "6", "--until", "apply")
    holds = repo.root / ".fab-run/holds/holds.json"
    wait_until(lambda: holds.exists() and json.loads(holds.read_text())["scripted"]["strikes"] == 2)
    agent.release_barrier("quota")
    wait_until(lambda: json.loads(holds.read_text())["scripted"]["probe"])
    wait_until(
        lambda: (
            sum(
                "a probe" in project.read_run_state(change_id).get("waiting", "")
                for change_id in project.change_directories
            )
            == 5
        )
    )
    agent.release_barrier("probe")
    assert run.wait() == 0
    assert json.loads(holds.read_text()) == {}
    outcomes = [line["outcome"] for line in read_metrics(repo)]
    assert outcomes.count("success") == 6
    assert set(outcomes) == {"success", "limit"}


def test_rate_limit_persists_across_runs_and_fallback_is_used(repo, project, agent):
    agent.set_script("ab12.apply.1", RATE_LIMIT_SCRIPT.format(3600))
    run = project.spawn_run("ab12")
    wait_until(
        lambda: (
            agent.list_invocations()
            and "is held until" in project.read_run_state().get("waiting", "")
        )
    )
    run.kill()
    run.wait()
    assert (
        json.loads(repo.read_file(".fab-run/holds/holds.json"))["scripted"]["until_s"]
        > time.time() + 3000
    )
    agent.write_config({"fallback": "backup"}, {"backup": {"headless_command": "scripted"}})
    project.run("ab12")
    assert [line["provider"] for line in read_metrics(repo)] == [
        "scripted",
        "backup",
        "backup",
        "backup",
    ]


def test_a_structured_error_counts_even_with_exit_0(repo, project, agent):
    error_event = {"type": "result", "is_error": True, "result": "API Error: 429; try again in 1s"}
    agent.set_script("ab12.apply.1", f"echo '{json.dumps(error_event)}'")
    project.run("ab12", "--until", "apply")
    assert [line["outcome"] for line in read_metrics(repo)] == ["limit", "success"]


def test_successful_output_is_not_classified_as_rate_limit(repo, project, agent):
    agent.set_script("ab12.apply", "make_edits; write_success; echo 'API Error: 429 rate limit'")
    project.run("ab12")
    assert not (repo.root / ".fab-run/holds/holds.json").exists()


def test_max_workers_caps_a_provider(project, agent):
    project.add_changes("cd34", "ef56")
    agent.write_config({"max_workers": 1})
    agent.set_script(
        "any.apply",
        'mkdir "$control_dir/busy" || exit 1; make_edits; sleep 0.1; '
        'rmdir "$control_dir/busy"; write_success',
    )
    project.run("--all", "--until", "apply")
    assert len(agent.list_invocations()) == 3


def test_budget_requires_costs_and_is_enforced_across_kill(repo, project, agent):
    assert "reports no cost" in repo.run_fab("run", "ab12", "--budget", "1", code=1).stderr
    agent.write_config({"reports_cost": True})
    agent.set_script("any.apply", f"make_edits; write_success; {COST_SCRIPT}")
    agent.set_script("any.review", f"wait_barrier it; make_edits; write_success; {COST_SCRIPT}")
    run = project.spawn_run("ab12", "--budget", "0.7")
    agent.wait_for_invocation("ab12 review")
    run.kill()
    run.wait()
    agent.release_barrier("it")
    assert (
        project.run_until_stopped("ab12", "--budget", "0.7")["reason"]
        == "the budget of $0.70 is spent ($0.80)"
    )
    assert [(line["stage"], line["cost_usd"]) for line in read_metrics(repo)] == [
        ("apply", 0.4),
        ("review", 0.4),
    ]
    assert "secret" not in repo.read_file(".fab-run/metrics.jsonl")
    assert "$0.40" in repo.get_output("dispatch", "explain", "ab12", "apply")
    project.run("ab12", "--budget", "0.7")


def test_metrics_can_be_turned_off(repo, project, agent):
    agent.write_config(run={"metrics": False})
    project.run("ab12", "--until", "apply")
    assert not (repo.root / ".fab-run/metrics.jsonl").exists()


def test_question_accepts_one_answer_which_next_run_includes_in_prompt(repo, project, agent):
    agent.set_script("ab12.apply.1", QUESTION_SCRIPT)
    assert "fab pause resolve ab12" in repo.run_fab("run", "ab12", code=1).stdout
    project.run("ab12", code=1)
    assert [(p["change"], p["question"]) for p in repo.get_json("pause", "list")] == [
        ("ab12", "Tabs or spaces?")
    ]
    repo.run_fab("pause", "resolve", "ab12", "--answer", "Spaces; $(always)")
    assert (
        "already answered"
        in repo.run_fab("pause", "resolve", "ab12", "--answer", "No", code=1).stderr
    )
    assert repo.get_json("pause", "list") == []
    project.run("--all", "--until", "apply")
    assert "> Tabs or spaces?\n\nSpaces; $(always)" in agent.read_prompt("ab12.apply.2")
    assert "cycles" not in project.read_run_state()


def test_active_run_resumes_immediately_after_answer(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script("ab12.apply.1", QUESTION_SCRIPT)
    agent.set_script("cd34.apply", "wait_barrier it; make_edits; write_success")
    run = project.spawn_run("--all")
    wait_until(lambda: repo.get_json("pause", "list"))
    assert "live run" in repo.get_output("pause", "resolve", "ab12", "--answer", "Spaces")
    agent.wait_for_invocation("ab12 hydrate")
    agent.release_barrier("it")
    assert run.wait() == 0


CANDIDATES = """
case $PWD in
    *.1) wait_barrier never ;;
    *.2) echo bad > quality ;;
    *.3) wait_barrier it; echo good > quality ;;
esac
make_edits; write_success
"""


def test_best_of_keeps_first_candidate_to_pass_review_and_deletes_others(repo, project, agent):
    repo.write_file("fab/project/code-review.md", "## Rework Budget\nMax cycles: 0\n")
    agent.set_script("ab12.apply", CANDIDATES)
    agent.set_script(
        "ab12.review",
        "if grep -q good quality; then make_edits; write_success; else write_rejection bad; fi",
    )
    run = project.spawn_run("ab12", "--best-of", "3")
    agent.wait_for_invocation("ab12 apply", 3)
    agent.wait_for_invocation("ab12 review")
    run.kill()
    run.wait()
    agent.release_barrier("it")
    project.run("ab12")
    assert sorted(agent.list_invocations("ab12")) == ["apply"] * 3 + ["hydrate"] + ["review"] * 2
    assert repo.run_git("show", f"{project.get_branch()}:quality") == "good"
    assert (
        len(repo.run_git("worktree", "list").splitlines())
        == len(repo.run_git("branch").splitlines())
        == 2
    )
    assert not repo.list_processes()


def test_best_of_stops_until_explicit_retry_when_no_candidate_passes(project, agent):
    agent.set_script("ab12.apply", "write_result 'status: failure' 'reason: too hard'")
    assert project.run_until_stopped("ab12", "--best-of", "2")["evidence"].count("too hard") == 2
    agent.set_script("ab12.apply", "make_edits; write_success")
    project.run("ab12")
