"""`fab mcp`, through a real process."""

import json

import pytest

from fab.mcp_server.models import MAX_PAGE_CHARS
from tests.support.scripted_agent import ScriptedAgent
from tests.support.stdio_clients import McpClient

pytestmark = pytest.mark.slow


def run_to_end(client, **arguments):
    """Start a run, wait for its end, and return the kinds of its events."""
    cursor, kinds = client.call_tool("start_run", **arguments)["cursor"], []
    while "run-finished" not in kinds:
        news = client.call_tool("wait_for_news", cursor=cursor, timeout_s=90)
        assert news["events"]
        cursor = news["cursor"]
        kinds += [event["event"] for event in news["events"]]
    return kinds


def test_agent_takes_a_change_as_far_as_the_approval(repo):
    agent = ScriptedAgent(repo, run={"require_approval": True})
    agent.set_script(
        "ab12.apply.1", "echo thinking; write_result 'status: paused' 'question: Why?'"
    )
    agent.set_script(
        "ab12.apply", r"make_edits; printf 'caf\351\n' >src/a; seq 9000 >src/b; write_success"
    )
    repo.add_change()
    repo.commit_all()
    client = McpClient(repo)
    assert client.call_tool("wait_for_news", timeout_s=0.01)["events"] == []
    assert "change-stopped" in run_to_end(client, changes=["ab12"])
    assert client.call_tool("get_status", change="ab12")["stop"]["evidence"] == "Why?"
    assert client.call_tool("get_log", change="ab12", stage="apply")["text"] == "thinking\n"
    client.call_tool("answer_question", change="ab12", answer="Because.")
    assert client.call_tool("get_status", change="ab12")["stop"] is None
    client.call_tool("revise_change", change="ab12", comment="Call it $(date).")
    assert "reports no cost" in client.get_tool_error("start_run", budget_usd=5)
    assert "change-landed" not in run_to_end(client, land=True, jobs=1)
    assert "Call it $(date)." in agent.read_prompt("ab12.apply.2")
    assert client.call_tool("get_status", change="ab12")["stop"]["code"] == "approval"
    assert "no open question" in client.get_tool_error("answer_question", change="ab12", answer="y")
    assert client.call_tool("list_changes")["changes"][0]["needs_attention"]

    first = client.call_tool("get_diff", change="ab12")
    assert (len(first["text"]), first["file_count"]) == (MAX_PAGE_CHARS, 3)
    assert "+caf?" in first["text"]
    last = client.call_tool("get_diff", change="ab12", offset=first["total_chars"] - 6)
    assert (last["text"], last["next_offset"]) == ("+9000\n", None)
    assert "ab12" in client.call_tool("get_report")["text"]
    client.call_tool("cancel_change", change="ab12")
    assert repo.get_json("queue", "list")["changes"][0]["requests"] == ["cancel"]


def test_adding_the_bus_and_errors(repo):
    client = McpClient(repo)
    tools = client.call_method("tools/list")["tools"]
    assert all("outputSchema" in tool for tool in tools)
    interface = json.dumps([(tool["name"], tool["inputSchema"]) for tool in tools])
    assert not [word for word in ("force", "approv", "human") if word in interface.lower()]
    change = client.call_tool("add_change", text="Export as CSV")["change"]
    assert not client.call_tool("add_change", text="export as csv")["created"]
    assert client.call_tool("get_status", change=change)["stage"] == "intake"
    client.call_tool("post_result", change=change, agent="a", summary="s", payload="é" * 30_000)
    [posted] = client.call_tool("list_results", change=change)["results"]
    page = client.call_tool("read_result", change=change, result_id=posted["id"], offset=20_000)
    assert page == {"text": "é" * 10_000, "total_chars": 30_000, "next_offset": None}
    assert 'No change matches "--force"' in client.get_tool_error("start_run", changes=["--force"])
    assert "until" in client.get_tool_error("start_run", until="apply --force")
    assert "whole id" in client.get_tool_error("cancel_change", change="export")
    assert "no such log" in client.get_tool_error("get_log", change=change)
    client.process.stdin.close()
    assert client.process.wait() == 0


def test_worker_gets_no_tool_that_steers_a_run(repo):
    tools = McpClient(repo, env={"FAB_WORKER_CHANGE": "ab12"}).call_method("tools/list")["tools"]
    writing_tools = [tool["name"] for tool in tools if not tool["annotations"]["readOnlyHint"]]
    assert writing_tools == ["post_result"]
