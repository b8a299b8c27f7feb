import json

import pytest

from tests.support.events import filter_events, wait_for_event
from tests.support.mock_model import ShellReply, script_replies
from tests.support.pane_agent import CONTINUATION_INSTRUCTION, PROMPT_INSTRUCTION, PaneAgent
from tests.support.real_agents import RealAgents
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.slow

RUN_ARGUMENTS = ("run", "--pane", "--json")


def parse_events(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_outside_tmux_a_session_is_made_and_a_dead_pane_is_restarted_once(repo):
    repo.add_change(stage="apply")
    pane_agent = PaneAgent(repo)
    pane_agent.write_config("sh -c 'echo no such model'")
    repo.commit_all()
    process = repo.run_fab(*RUN_ARGUMENTS, "ab12", code=1)
    events = parse_events(process)
    assert filter_events(events, "notice")[0]["message"].endswith("tmux attach -t fab-repo")
    assert [event["mode"] for event in filter_events(events, "worker-started")] == ["pane"] * 2
    stop = json.loads(repo.read_file(".fab-run/changes/ab12.json"))["stop"]
    assert stop["evidence"] == "no such model"
    wait_until(lambda: repo.run("tmux", "has-session", code=None).returncode)


def test_run_killed_at_each_step_delivers_every_prompt_once(pane_agent, tmux_server):
    pane_agent.set_script("ab12.review.1", "write_rejection 'It is wrong'")
    pane_agent.write_config(dispatch={"mode": "pane"})
    pane_agent.sandbox.commit_all()
    for step in [
        ("after", "split-window"),
        ("after", "paste-buffer", 1),
        ("after", "Enter"),
        ("before", "capture-pane -p -t %3 -S"),
        ("after", "paste-buffer", 1),
        ("after", "Enter"),
    ]:
        pane_agent.kill_fab(*step)
        pane_agent.sandbox.run_fab("run", "ab12", env=pane_agent.env, code=-9)
    pane_agent.sandbox.run_fab("run", "ab12", "--until", "review", env=pane_agent.env)

    assert pane_agent.list_invocations("ab12") == ["apply", "review", "apply", "review"]
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION, CONTINUATION_INSTRUCTION]
    assert "It is wrong" in pane_agent.read_prompt("ab12.apply.2")
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]


def test_parked_change_releases_slot_and_resumes_when_dialog_is_answered(pane_agent, tmux_server):
    pane_agent.sandbox.add_change("cd34", "other", stage="apply")
    pane_agent.sandbox.commit_all()
    pane_agent.set_quirks("ab12.apply", "dialog")
    options = ("--all", "--jobs", "1", "--until", "apply")
    run = pane_agent.sandbox.spawn("fab", *RUN_ARGUMENTS, *options, env=pane_agent.env)
    parked = wait_for_event(run, "waiting")
    assert (parked["change"], parked["needs_person"]) == ("ab12", True)
    assert "Do you trust this folder?" in parked["screen"]
    pane_agent.wait_for_invocation("cd34 apply")
    assert pane_agent.read_events("answer") == []

    tmux_server("send-keys", "-t", parked["pane"], "1")
    remaining_events = [json.loads(line) for line in run.stdout]
    assert run.wait() == 0
    assert filter_events(remaining_events, "waiting") == []
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION]


def test_a_must_fix_appended_after_a_passing_verdict_fails_the_review(pane_agent):
    append = "echo 'findings: {must_fix: [It loses data]}' >>$FAB_WORKER_RESULT"
    pane_agent.set_script("ab12.review.1", f"make_edits; write_success; sleep 1; {append}")
    pane_agent.sandbox.commit_all()
    pane_agent.sandbox.run_fab(*RUN_ARGUMENTS, "ab12", "--until", "review", env=pane_agent.env)
    assert pane_agent.list_invocations("ab12") == ["apply", "review", "apply", "review"]
    assert "It loses data" in pane_agent.read_prompt("ab12.apply.2")


def test_dispatch_run_returns_for_idle_agent_and_adopts_it_later(pane_agent, tmux_server):
    pane_agent.set_script("ab12.apply", "make_edits")
    pane_agent.write_config(run={"stall": 1})
    pane_agent.sandbox.commit_all()
    refused = pane_agent.run_dispatch_command("run", "--pane", code=1).stderr
    assert "pane %1 has gone idle with no result" in refused
    assert PROMPT_INSTRUCTION in refused
    assert pane_agent.get_state() == "running"

    second_run = pane_agent.sandbox.spawn(
        "fab", "dispatch", "run", "ab12", "apply", "--pane", env=pane_agent.env
    )
    assert "adopted" in second_run.stderr.readline()
    pane_agent.apply_dispatch.result_path.write_text("stage: apply\nstatus: success\n")
    assert second_run.wait(60) == 0
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION]


def test_dispatch_run_gives_a_piped_prompt_to_the_pane_that_it_continues(pane_agent):
    pane_agent.sandbox.commit_all()
    for prompt in ("First this.", "Now that."):
        pane_agent.run_dispatch_command("run", "--pane", stdin=prompt)
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION, CONTINUATION_INSTRUCTION]
    assert "Now that." in pane_agent.read_prompt("ab12.apply.2")


def test_idle_agent_waits_for_user_and_resumes_after_input(pane_agent, tmux_server):
    pane_agent.set_script("ab12.apply.1", "true")
    pane_agent.set_script("ab12.apply.2", "wait_barrier go; make_edits; write_success")
    pane_agent.write_config(run={"stall": 1})
    pane_agent.sandbox.commit_all()
    run = pane_agent.sandbox.spawn(
        "fab", *RUN_ARGUMENTS, "ab12", "--until", "apply", env=pane_agent.env
    )
    idle = wait_for_event(run, "waiting")
    assert idle["needs_person"]
    assert "idle with no result" in idle["message"]
    tmux_server("send-keys", "-t", idle["pane"], "Read .gitignore", "Enter")
    wait_for_event(run, "worker-resumed")
    pane_agent.release_barrier("go")
    assert run.wait(60) == 0


def test_the_demo_lands_every_change_from_panes(sandbox):
    output = sandbox.get_output("demo", "--pane", "--dir", sandbox.root)
    assert "6 of 6 reached hydrate, and 6 landed" in output
    attempts = sandbox.get_json("dispatch", "explain", "add-slug", "apply")
    assert [each["mode"] for each in attempts] == ["pane"] * 2
    assert attempts[0]["worker"] == attempts[1]["worker"]


STAGE_REPLY = ShellReply("""
dir=$(echo fab/changes/*-ab12-*)
write_plan() {
    printf '## Tasks\\n\\n- [x] T001 Do\\n\\n## Acceptance\\n\\n- [%s] A-001 Ok\\n' "$1"
}
verdict=pass
case $FAB_WORKER_STAGE in
    apply) echo hello >>greeting.txt; write_plan ' ' >$dir/plan.md ;;
    review) [ $(wc -l <greeting.txt) = 2 ] && write_plan x >$dir/plan.md || verdict=fail ;;
esac
printf 'stage: %s\\nstatus: success\\nverdict: %s\\n' $FAB_WORKER_STAGE $verdict \\
    >"$FAB_WORKER_RESULT"
""")


@pytest.mark.agents
@pytest.mark.parametrize("provider", ["claude", "codex"])
def test_real_cli_completes_rework_in_fresh_worktree(repo, provider):
    repo.write_config(agent={"workers": provider})
    repo.add_change()
    repo.commit_all()
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(STAGE_REPLY)
        events = parse_events(repo.run_fab(*RUN_ARGUMENTS, "ab12", timeout_s=300))
    review, hydrate = (
        PROMPT_INSTRUCTION.replace("apply", stage) for stage in ("review", "hydrate")
    )
    assert agents.model.prompts == [
        PROMPT_INSTRUCTION,
        review,
        CONTINUATION_INSTRUCTION,
        review,
        hydrate,
    ]
    assert filter_events(events, "waiting") == []
