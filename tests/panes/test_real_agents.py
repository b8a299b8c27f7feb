import pytest

from readiness.readiness_probe import ReadinessState
from tests.support.real_agents import INTERACTIVE_COMMANDS, RealAgents
from tests.support.sandbox import wait_until
from tests.support.tmux import wait_for_pane_ready

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("name", INTERACTIVE_COMMANDS)]


def test_delivery_immediately_after_spawn_arrives_once(repo, tmux_server, name):
    repo.write_config(
        providers={"real": {"interactive_command": f"{INTERACTIVE_COMMANDS[name]} # {{model}}"}}
    )
    repo.write_file("task.md", "Do nothing.")
    long_text = "-n " + " ".join(f"src/part{number}.py" for number in range(20))
    with RealAgents(repo) as agents:
        pane = repo.get_json("pane", "open", "--provider", "real")["pane"]
        repo.run_fab("pane", "deliver", pane, "--prompt-file", "task.md", "--timeout", "100")
        wait_until(lambda: agents.model.prompts)
        repo.run_fab("pane", "deliver", pane, "--text", long_text)
        wait_until(lambda: long_text in agents.model.prompts)
        tmux_server("send-keys", "-t", pane, "-l", "my draft")
        tmux_server.wait_for_text(pane, "my draft")
        assert "has a draft" in repo.run_fab("pane", "deliver", pane, "--text", "x", code=1).stderr
        assert "my draft" in tmux_server.capture_screen(pane)
        assert agents.model.prompts == ["Read task.md and execute it.", long_text]


async def test_trust_dialog_is_parked_and_unchanged(repo, tmux_server, name):
    with RealAgents(repo, trust=False) as agents:
        pane = tmux_server.open_pane(INTERACTIVE_COMMANDS[name])
        before = await wait_for_pane_ready(pane, 100)
        assert "trust" in before.snippet.lower()
        report = repo.get_json("pane", "ready", pane.id)
        assert (report["state"], report["snippet"]) == ("parked", before.snippet)
        assert "parked" in repo.run_fab("pane", "deliver", pane.id, "--text", "1 y", code=1).stderr
        assert await wait_for_pane_ready(pane) == before
        assert not agents.model.requests


async def test_sibling_worktree_inherits_trust_except_in_gemini(repo, tmux_server, name):
    async def probe_state_in(worktree):
        repo.run_git("worktree", "add", "--detach", worktree)
        return (
            await wait_for_pane_ready(
                tmux_server.open_pane(INTERACTIVE_COMMANDS[name], cwd=worktree), 100
            )
        ).state

    with RealAgents(repo):
        expected_state = ReadinessState.PARKED if name == "gemini" else ReadinessState.READY
        assert await probe_state_in(repo.worktree_root / "change") is expected_state
