"""Each real CLI recovers from every kind of failure in one conversation, and is billed once."""

import json

import pytest

from tests.agents.test_real_run import WORK, build_limit_headers, prepare_change
from tests.support.events import filter_events, wait_for_event
from tests.support.mock_model import (
    DroppedReply,
    ErrorReply,
    ShellReply,
    TextReply,
    script_replies,
)
from tests.support.mock_model_dialects import INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.real_agents import RealAgents
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.agents

RECORD_PATH = '"${FAB_WORKER_RESULT%-result.yaml}.yaml"'
OPUS_REQUEST_USD = 0.008


def build_limit_reply(provider):
    body = {
        "claude": None,
        "codex": {"error": {"type": "rate_limit_exceeded", "message": "Try again in 2s."}},
        "gemini": {"error": {"code": 429, "message": "Your quota will reset after 2s."}},
    }[provider]
    return ErrorReply(429, build_limit_headers(2), body)


def build_kill_reply(signal_name):
    return ShellReply(
        f"sleep 1; kill -{signal_name} -$(sed -n 's/^pgid: //p' {RECORD_PATH}); sleep 9"
    )


def read_attempt_count(repo):
    path = repo.root / ".fab-run/metrics.jsonl"
    return len(path.read_text().splitlines()) if path.exists() else 0


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_run_survives_every_failure_in_one_conversation(repo, provider):
    prepare_change(repo, provider)
    # One failure is a kill of the wrapper, which a confined worker cannot see.
    repo.env["FAB_RUN_SANDBOX"] = "none"
    scripts = [
        script_replies(ShellReply("echo first-tool-output"), ErrorReply(500)),
        lambda _: build_limit_reply(provider),
        lambda _: DroppedReply(),
        script_replies(build_kill_reply("KILL")),
        script_replies(ShellReply("echo 'status: [oops' >\"$FAB_WORKER_RESULT\"")),
        script_replies(WORK, TextReply()),
    ]
    with RealAgents(repo, subscription=True) as agents:
        agents.model.script = lambda request: scripts[read_attempt_count(repo)](request)
        process = repo.spawn("fab", "run", "ab12", "--until", "apply", "--json")
        output, _ = process.communicate(timeout=400)
    events = [json.loads(line) for line in output.splitlines()]
    attempts = filter_events(events, "worker-ended")
    outcomes = [attempt["outcome"] for attempt in attempts]
    assert outcomes == ["transient", "limit", "transient", "orphaned", "unreadable", "success"]
    assert process.returncode == 0
    assert all("first-tool-output" in json.dumps(each.body) for each in agents.model.requests[1:])
    assert "apply-result.yaml:" in agents.model.requests[-1].prompts[-1]

    def sum_values(key):
        return sum(attempt.get(key) or 0 for attempt in attempts)

    billed_count = agents.model.billed_request_count
    assert sum_values("input_tokens") == billed_count * INPUT_TOKENS
    assert sum_values("output_tokens") == billed_count * OUTPUT_TOKENS
    if provider == "claude":
        assert sum_values("cost_usd") == pytest.approx(billed_count * OPUS_REQUEST_USD)


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_context_limit_starts_a_new_conversation(repo, provider):
    prepare_change(repo, provider)
    repo.write_config(agent={"workers": provider}, run={"context_limit": INPUT_TOKENS})
    repo.commit_all()
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(ShellReply("sleep 25; echo unfinished"))
        process = repo.spawn("fab", "run", "ab12", "--json")
        attempt = wait_for_event(process, "worker-ended")
        wait_until(lambda: len(agents.model.requests) > 1, timeout_s=90)
        process.kill()
    assert (attempt["outcome"], attempt["input_tokens"]) == ("context", INPUT_TOKENS)
    assert attempt.get("cost_usd") == (OPUS_REQUEST_USD if provider == "claude" else None)
    [prompt] = agents.model.requests[1].prompts
    assert prompt.startswith("# Handover")
    assert "echo unfinished" in prompt


def test_cost_of_claude_is_counted_once_after_sigterm(repo):
    prepare_change(repo, "claude")
    # A confined worker cannot see the wrapper that it must signal.
    repo.env["FAB_RUN_SANDBOX"] = "none"
    scripts = [script_replies(build_kill_reply("TERM")), script_replies(WORK)]
    with RealAgents(repo) as agents:
        agents.model.script = lambda request: scripts[read_attempt_count(repo)](request)
        output = repo.get_output("run", "ab12", "--until", "apply", "--json")
    attempts = filter_events(map(json.loads, output.splitlines()), "worker-ended")
    assert [attempt["input_tokens"] for attempt in attempts] == [INPUT_TOKENS, 2 * INPUT_TOKENS]
    assert [attempt.get("cost_usd") for attempt in attempts] == [None, 3 * OPUS_REQUEST_USD]


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_setup_check_finds_a_rejected_login(repo, provider):
    prepare_change(repo, provider)
    with RealAgents(repo, trust=False) as agents:
        output = repo.run_fab("setup", "check", code=None).stdout
        assert f"{provider} starts and answers" in output
        agents.model.script = lambda _: ErrorReply(401)
        assert "log in" in repo.run_fab("setup", "check", code=1).stdout
