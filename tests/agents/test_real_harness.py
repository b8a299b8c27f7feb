"""The real CLIs run in a sandbox, headless and in a pane, and reach only the mock."""

import pytest

from tests.support.mock_model import ShellReply, script_replies
from tests.support.real_agents import HEADLESS_COMMANDS, INTERACTIVE_COMMANDS, RealAgents
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("cli", HEADLESS_COMMANDS)
def test_a_cli_runs_the_scripted_command_with_loopback_as_its_only_network(repo, cli):
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(
            ShellReply("cut -s -d: -f1 /proc/net/dev >devices; fab --help >help; git branch")
        )
        assert "Done." in repo.run("sh", "-c", HEADLESS_COMMANDS[cli], stdin="Look around").stdout
    assert agents.model.prompts == ["Look around"]
    assert "* main" in agents.model.requests[-1].outputs[0]
    assert repo.read_file("devices").split() == ["lo"]
    assert "Usage: fab" in repo.read_file("help")


@pytest.mark.parametrize("cli", INTERACTIVE_COMMANDS)
def test_a_cli_reaches_the_mock_from_a_pane(repo, cli):
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(ShellReply("touch seen"))
        first = "-i hello" if cli == "gemini" else "hello"
        repo.run("tmux", "new-session", "-d", f"exec {INTERACTIVE_COMMANDS[cli]} {first}")
        wait_until((repo.root / "seen").exists, timeout_s=90)
    assert agents.model.prompts == ["hello"]
