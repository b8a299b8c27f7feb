import pytest

pytestmark = pytest.mark.slow

SECOND = {"second": {"headless_command": "env REVIEWER=second scripted"}}


def test_reviewers_run_in_parallel_are_adopted_and_any_must_fix_blocks(project):
    agent = project.agent
    agent.write_config(providers=SECOND, run={"reviewers": ["scripted", "second"]})
    project.sandbox.commit_all()
    agent.set_script(
        "ab12.review",
        """wait_barrier reviews
        if [ -z "$REVIEWER" ]; then make_edits; write_success 'should_fix: [from first]'
        elif [ $n -le 2 ]; then write_rejection 'from second'
        else write_success 'should_fix: [From  first, also second]'; fi""",
    )
    run = project.spawn_run("ab12")
    agent.wait_for_invocation("ab12 review", 2)
    run.kill()
    run.wait()
    agent.release_barrier("reviews")

    project.run("ab12", "--until", "review")

    assert agent.list_invocations("ab12") == ["apply", "review", "review"] * 2
    assert "- from second" in agent.read_prompt("ab12.apply.2")
    assert "- from first" in agent.read_prompt("ab12.apply.2")
    prompts = [agent.read_prompt(f"ab12.review.{number}") for number in (1, 2)]
    assert sorted("review-2-result.yaml" in prompt for prompt in prompts) == [False, True]
    assert project.read_run_state()["last_review"]["should_fix"] == ["from first", "also second"]


def test_a_failed_reviewer_stops_the_change_and_a_retry_runs_it_again(project):
    agent = project.agent
    agent.write_config(providers=SECOND, run={"reviewers": ["scripted", "second"]})
    project.sandbox.commit_all()
    agent.set_script("ab12.review", '[ -z "$REVIEWER" ] || exit 3; make_edits; write_success')
    stop = project.run_until_stopped("ab12")
    assert (stop["stage"], stop["path"].rpartition("/")[2]) == ("review", "review-2.log")
    assert "failed" in project.sandbox.get_output("dispatch", "status", "ab12", "review-2")
    agent.set_script("ab12.review", '[ -n "$REVIEWER" ] || make_edits; write_success')
    project.run("ab12", "--until", "review")
    assert project.read_run_state()["last_review"]["passed"]


def test_the_reviewer_is_from_another_vendor_than_the_actual_author(project):
    agent = project.agent
    agent.write_config(run={"require_other_vendor": True})
    assert "another vendor" in project.sandbox.run_fab("run", "ab12", code=1).stderr
    agent.write_config(providers=SECOND)
    project.sandbox.commit_all()
    project.run("ab12", "--until", "apply", env={"FAB_AGENT_WORKERS": "second"})
    agent.write_config(
        providers={"second": SECOND["second"] | {"fallback": "scripted"}},
        run={"require_other_vendor": True, "reviewers": ["second"]},
    )
    events = project.run("ab12", "--until", "review")
    assert [e["provider"] for e in events if e["event"] == "worker-started"] == ["scripted"]
