"""Recovery from provider, protocol and context failures, with a scripted agent."""

import json
from pathlib import Path

from tests.support.events import filter_events

# Prints Claude Code's events, with a cost that accumulates in each conversation.
SCRIPTED_CLAUDE = r"""
conversation=$(echo "$*" | sed -n 's/.*--resume //p')
if [ -n "$conversation" ] && [ ! -e "$control_dir/$conversation" ]; then
    echo "No conversation found with session ID: $conversation"; exit 1
fi
export conversation=${conversation:-conversation-$FAB_ATTEMPT}
echo "$FAB_WORKER_STAGE $conversation" >>"$control_dir/conversations"
echo >>"$control_dir/$conversation"
echo "{\"type\":\"system\",\"subtype\":\"init\",\"session_id\":\"$conversation\"}"
print_usage() {
    cost=$(wc -l <"$control_dir/$conversation")
    echo "{\"type\":\"result\",\"num_turns\":1,\"total_cost_usd\":$cost}"
}
trap 'print_usage; exit' INT
scripted && print_usage
"""
TOOL_CALL = {
    "type": "assistant",
    "message": {
        "id": "1",
        "content": [{"type": "tool_use", "name": "Bash", "input": {"command": "make part-one"}}],
        "usage": {"input_tokens": 5000, "output_tokens": 10},
    },
}


def install_scripted_claude(repo, agent, **sections):
    repo.write_script("claude", f"control_dir={agent.control_directory}{SCRIPTED_CLAUDE}")
    agent.write_config({"headless_command": "claude -p"}, **sections)


def list_conversations(agent):
    """Return the stage and the conversation's ordinal of each invocation."""
    lines = (agent.control_directory / "conversations").read_text().splitlines()
    pairs = [line.split() for line in lines]
    identifiers = list(dict.fromkeys(identifier for _, identifier in pairs))
    return [f"{stage} {identifiers.index(identifier)}" for stage, identifier in pairs]


def list_values(events, key):
    return [event.get(key) for event in filter_events(events, "worker-ended")]


def test_retries_and_rework_resume_the_conversation_of_their_stage(repo, project, agent):
    install_scripted_claude(repo, agent)
    agent.set_script("ab12.apply.1", "echo 'API Error: Connection closed mid-response'; exit 1")
    agent.set_script("ab12.apply.2", "make_edits")
    agent.set_script("ab12.apply.3", "write_result 'status: [oops'")
    agent.set_script("ab12.review.1", "write_rejection 'a bug'")
    agent.set_script("ab12.review.2", 'rm "$control_dir/$conversation"; kill -9 0')
    events = project.run("ab12", "--until", "review")
    assert list_values(events, "outcome") == [
        *("transient", "incomplete", "unreadable", "success", "rejected"),
        *("success", "orphaned", "unresumable", "success"),
    ]
    assert list_conversations(agent) == [
        *["apply 0"] * 4,
        *("review 1", "apply 0", "review 2", "review 3"),
    ]
    assert sum(filter(None, list_values(events, "cost_usd"))) == 7
    assert "ended without a result" in agent.read_prompt("ab12.apply.3")
    assert "apply-result.yaml:" in agent.read_prompt("ab12.apply.4")
    assert project.read_run_state()["cycles"] == 1


def test_context_limit_and_overflow_start_a_new_conversation(repo, project, agent):
    install_scripted_claude(repo, agent, run={"context_limit": 4000})
    agent.set_script("ab12.apply.1", f"echo '{json.dumps(TOOL_CALL)}'; sleep 600")
    agent.set_script("ab12.apply.2", "echo 'Prompt is too long'; exit 1")
    events = project.run("ab12", "--until", "apply")
    assert list_values(events, "outcome") == ["context", "context", "success"]
    assert list_values(events, "cost_usd") == [1, None, 1]
    assert list_conversations(agent) == ["apply 0", "apply 1", "apply 2"]
    assert "> Bash: make part-one" in agent.read_prompt("ab12.apply.2")
    assert not filter_events(events, "rework")
    arguments = ("dispatch", "logs", "ab12", "apply", "--attempt", "1")
    assert "\n> Bash: make part-one\n" in repo.get_output(*arguments)
    assert json.dumps(TOOL_CALL) in repo.get_output(*arguments, "--raw")


def test_corrected_result_is_used(project, agent):
    agent.set_script("ab12.apply", "make_edits; write_result 'status: [oops'")
    stop = project.run_until_stopped("--all", "--until", "apply")
    Path(stop["path"]).write_text("status: success\n")
    project.run("--all", "--until", "apply")
    assert agent.list_invocations("ab12") == ["apply"] * 3
    assert project.list_stages() == {"ab12": "review:active"}


def test_login_error_stops_the_provider_once(project, agent):
    project.add_changes("cd34", "ef56")
    agent.set_script("any.apply", "echo 'Invalid API key'; exit 1")
    events = project.run("--all", "--until", "apply", "--jobs", "1", code=1)
    codes = [event["why"] for event in filter_events(events, "change-stopped")]
    assert codes == ["login", "provider", "provider"]
    assert len(agent.list_invocations()) == 1
    agent.set_script("any.apply", "make_edits; write_success")
    project.run("--all", "--until", "apply")


def test_model_limit_does_not_hold_other_models(project, agent):
    profiles = {"doing": {"model": "opus"}, "default": {"model": "sonnet"}}
    backup = {"backup": {"headless_command": "scripted"}}
    agent.write_config({"profiles": profiles, "fallback": "backup"}, backup)
    agent.set_script("ab12.apply.1", 'echo "You\'ve hit your Opus limit · resets in 5d"; exit 1')
    events = project.run("ab12", "--until", "review")
    assert list_values(events, "provider") == ["scripted", "backup", "scripted"]
    assert filter_events(events, "provider-held")[0]["model"] == "opus"
