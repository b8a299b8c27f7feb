"""`fab run` with the real CLIs on the built-in provider commands. Only the model is a mock."""

import json
import time

import pytest

from supervisor.dispatch_paths import Dispatch
from tests.support.events import filter_events, wait_for_event
from tests.support.mock_model import ErrorReply, ShellReply, script_replies
from tests.support.real_agents import RealAgents

pytestmark = pytest.mark.agents

NAME = "260101-ab12-add-thing"
WORK = ShellReply(f"""
dir=fab/changes/{NAME}
write_plan() {{
    printf '## Tasks\\n\\n- [x] T001 Do\\n\\n## Acceptance\\n\\n- [%s] A-001 Ok\\n' "$1"
}}
case $FAB_WORKER_STAGE in
    apply) echo hello >greeting.txt; write_plan ' ' >$dir/plan.md ;;
    review) grep -q hello greeting.txt && write_plan x >$dir/plan.md ;;
    hydrate) fab status set-summary "$FAB_WORKER_CHANGE" 'Adds a greeting' ;;
esac &&
fab status refresh "$FAB_WORKER_CHANGE" &&
printf 'stage: %s\\nstatus: success\\nverdict: pass\\n' "$FAB_WORKER_STAGE" >"$FAB_WORKER_RESULT"
""")
both = pytest.mark.parametrize("provider", ["claude", "codex"])


def prepare_change(repo, provider):
    repo.write_config(agent={"workers": provider})
    repo.add_change()
    repo.commit_all()


def run_change(repo, code=0):
    lines = repo.run_fab("run", "ab12", "--json", code=code).stdout.splitlines()
    return [json.loads(line) for line in lines]


@both
def test_change_completes_hydrate(repo, provider):
    prepare_change(repo, provider)
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(WORK)
        events = run_change(repo)

    tree = repo.worktree_root / NAME
    for stage, prompt in zip(("apply", "review", "hydrate"), agents.model.prompts, strict=True):
        assert prompt == repo.read_file(Dispatch(tree, "ab12", stage).prompt_path).strip()
        assert f"fab/changes/{NAME}/" in prompt
        assert f".fab-dispatch/ab12/{stage}-result.yaml" in prompt
    asked = {(item.model, get_effort(item.body)) for item in agents.model.requests[:4]}
    assert asked == {
        {"claude": ("claude-opus-5-6", "high"), "codex": ("gpt-6-sol", "xhigh")}[provider]
    }
    costs = [event.get("cost_usd") for event in filter_events(events, "worker-ended")]
    assert costs == [0.016 if provider == "claude" else None] * 3

    assert repo.run_git("status", "--porcelain") == ""
    repo.run_git("merge", "-q", NAME)
    assert repo.read_file("greeting.txt") == "hello\n"
    status = repo.read_file(f"fab/changes/{NAME}/.status.yaml")
    assert "hydrate: done" in status
    assert "Adds a greeting" in status


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_change_lands_under_landlock(repo, provider):
    prepare_change(repo, provider)
    outside_path = repo.home / "outside"
    probe = ShellReply(f'echo "$FAB_SANDBOX" >$FAB_WORKER_STAGE.md; echo >{outside_path}')
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(probe, WORK)
        agents.run_fab_with_landlock("run", "ab12", "--land")
    assert repo.read_file("greeting.txt") == "hello\n"
    assert repo.read_file("apply.md").lower() == "landlock\n"
    assert not outside_path.exists()


def get_effort(body):
    return (body.get("output_config") or body["reasoning"])["effort"]


@both
def test_429_backoff_persists_into_the_next_run(repo, provider):
    prepare_change(repo, provider)
    # With a reset an hour away, no machine is slow enough for the hold to run out.
    is_exhausted = {"type": "usage_limit_reached", "resets_at": int(time.time()) + 3600}
    refusal = ErrorReply(
        429, build_limit_headers(3600), {"error": is_exhausted} if provider == "codex" else None
    )
    with RealAgents(repo, subscription=True) as agents:
        agents.model.script = lambda _: refusal
        first = repo.spawn("fab", "run", "ab12", "--json")
        backoff = wait_for_event(first, "provider-held")
        first.kill()
        first.wait()
        waiting = wait_for_event(repo.spawn("fab", "run", "ab12", "--json"), "waiting")
    assert backoff["provider"] == provider
    assert f"{provider} is held until {backoff['until']}" in waiting["message"]
    assert len(agents.model.requests) == 1


def build_limit_headers(reset_in_s):
    return {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": int(time.time()) + reset_in_s,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }


def test_rate_limit_backoff_does_not_consume_a_restart(repo):
    prepare_change(repo, "claude")
    refusals = [lambda: ErrorReply(529), lambda: ErrorReply(429, build_limit_headers(3))]
    with RealAgents(repo, subscription=True) as agents:
        agents.model.script = lambda request: (
            refusals.pop()() if refusals else script_replies(WORK)(request)
        )
        events = run_change(repo)
    outcomes = [event["outcome"] for event in filter_events(events, "worker-ended")]
    assert outcomes == ["limit", "transient", "success", "success", "success"]
    assert (
        filter_events(events, "worker-started")[1]["ts"]
        >= filter_events(events, "provider-held")[0]["until"]
    )


@both
def test_401_stops_the_change_until_it_is_retried_by_id(repo, provider):
    prepare_change(repo, provider)
    with RealAgents(repo) as agents:
        agents.model.script = lambda _: ErrorReply(401)
        events = run_change(repo, code=1)
        [stopped] = filter_events(events, "change-stopped")
        assert f"{provider} needs a login" in stopped["reason"]
        assert "API key" in stopped["reason"]
        assert len(filter_events(events, "worker-started")) == 1
        agents.model.script = script_replies(WORK)
        assert filter_events(run_change(repo), "change-finished")


def test_blocked_command_runs_after_approval_and_an_answer(repo):
    prepare_change(repo, "claude")
    repo.run_git("branch", "scratch")
    repo.run_fab("guard", "install")
    delete = ShellReply("git branch -D scratch")
    pause = ShellReply("printf 'status: paused\\nquestion: Approve?\\n' >\"$FAB_WORKER_RESULT\"")
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(delete, pause)
        run_change(repo, code=1)
        assert "status: paused" in agents.model.requests[-1].outputs[0]
        assert repo.run_git("branch", "--list", "scratch")

        assert "the apply worker of ab12" in repo.get_output("guard", "approve")
        repo.run_fab("pause", "resolve", "ab12", "--answer", "Approved")
        agents.model.script = lambda request: (
            script_replies(delete, WORK)
            if "> Approve?" in request.prompts[-1]
            else script_replies(WORK)
        )(request)
        run_change(repo)
    outputs = [output for request in agents.model.requests for output in request.outputs]
    assert sum("Deleted branch scratch" in output for output in set(outputs)) == 1
