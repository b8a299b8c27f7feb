"""`fab mcp install`."""

import json
import shlex
import tomllib

import pytest

from tests.support.mock_model import ShellReply, TextReply, ToolCallReply
from tests.support.real_agents import HEADLESS_COMMANDS, RealAgents

PATHS = (".mcp.json", ".codex/config.toml", ".gemini/settings.json")
TOOL_CALLS = {
    "claude": ToolCallReply("mcp__fab__get_status", {"change": "ab12"}),
    "codex": ToolCallReply(
        "exec", {"code": 'text(await tools.mcp__fab__get_status({change: "ab12"}))'}
    ),
    "gemini": ToolCallReply("mcp_fab_get_status", {"change": "ab12"}),
}


@pytest.mark.parametrize(
    "codex_text",
    [
        "\ufeff# Mine\r\nmodel = 'm'\r\n\r\n[mcp_servers.other]\r\ncommand = 'x'\r\n",
        "# Mine\nmcp_servers = { other = { command = 'x' } }",
        "# Mine\nmcp_servers.other.command = 'x'\nmodel = 'm'\n",
        "# Mine\n[mcp_servers.other]\ncommand = 'x'\n[tui]\n[mcp_servers.fab]\ncommand = 'old'\n",
    ],
)
def test_other_settings_are_kept_and_a_second_call_changes_nothing(repo, run_fab, codex_text):
    repo.write_file(PATHS[0], '{\n\t"mcpServers": {"other": {}, "fab": {"env": {"A": "1"}}}\n}')
    repo.write_file(PATHS[1], codex_text)
    assert run_fab("mcp", "install").count("added to") == 3
    claude, codex, gemini = texts = [repo.read_file(path) for path in PATHS]
    assert json.loads(claude)["mcpServers"]["fab"]["env"] == {"A": "1"}
    assert json.loads(gemini)["mcpServers"]["fab"]["args"][-1] == "mcp"
    before, after = (tomllib.loads(text.lstrip("\ufeff")) for text in (codex_text, codex))
    assert after["mcp_servers"].pop("fab")["args"][-1] == "mcp"
    assert after.pop("mcp_optional_startup_grace_ms") > 1000
    before["mcp_servers"].pop("fab", None)
    assert after == before
    assert codex.partition("\n")[0] == codex_text.partition("\n")[0]
    assert run_fab("mcp", "install").count("already in") == 3
    assert [repo.read_file(path) for path in PATHS] == texts


@pytest.mark.parametrize(
    ("path", "text"), [(PATHS[1], "a = "), (PATHS[2], "{"), (PATHS[2], '{"mcpServers": []}')]
)
def test_invalid_file_is_named_and_nothing_is_written(repo, run_fab, path, text):
    repo.write_file(path, text)
    assert path in run_fab("mcp", "install", code=1)
    assert (repo.read_file(path), (repo.root / PATHS[0]).exists()) == (text, False)


@pytest.mark.parametrize(
    "members",
    ["", '"a": "http://b"', '"mcpServers": {/* None */}', '"mcpServers": {"fab": {"trust": true}}'],
)
def test_comments_in_geminis_settings_are_kept(repo, run_fab, members):
    repo.write_file(PATHS[2], f"// Mine {{\n{{ {members} }}\n")
    assert "added to" in run_fab("mcp", "install", "gemini")
    comment, _, text = repo.read_file(PATHS[2]).partition("\n")
    assert (comment, "None" in text, "trust" in text) == (
        "// Mine {",
        "None" in members,
        "trust" in members,
    )
    assert json.loads(text.replace("/* None */", ""))["mcpServers"]["fab"]["args"][-1] == "mcp"


@pytest.mark.agents
@pytest.mark.parametrize("flags", [(), ("--user",)], ids=["project", "user"])
@pytest.mark.parametrize("cli", TOOL_CALLS)
def test_real_cli_calls_a_tool(repo, cli, flags):
    def choose_reply(request):
        """A CLI does not wait long for a server, so the model tries again if the tool is absent."""
        if len(request.outputs) > 40 or any(
            "found-by-the-tool" in text for text in request.outputs
        ):
            return TextReply()
        return ShellReply("sleep 1") if len(request.outputs) % 2 else TOOL_CALLS[cli]

    repo.add_change(slug="found-by-the-tool")
    with RealAgents(repo) as agents:
        repo.run_fab("mcp", "install", cli, *flags)
        agents.model.script = choose_reply
        repo.run(*shlex.split(HEADLESS_COMMANDS[cli]), stdin="Get the status.")
        assert "found-by-the-tool" in agents.model.requests[-1].outputs[-1]
