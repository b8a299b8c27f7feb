"""The guard under the real Claude Code, aimed at scratch repositories inside the sandbox."""

import pytest

from tests.support.mock_model import ShellReply, TextReply, ToolCallReply, script_replies
from tests.support.real_agents import HEADLESS_COMMANDS, RealAgents

pytestmark = pytest.mark.agents
WORKER = {"FAB_WORKER_CHANGE": "ab12", "FAB_WORKER_STAGE": "apply"}


@pytest.fixture
def claude(repo):
    """Return a function that makes Claude Code issue tool calls and returns their results."""
    repo.run_fab("guard", "install")
    with RealAgents(repo) as agents:

        def run(*calls, **options):
            agents.model.script = script_replies(*calls)
            repo.run("sh", "-c", HEADLESS_COMMANDS["claude"], stdin="Go", **options)
            return agents.model.requests[-1].outputs

        run.model = agents.model
        yield run


@pytest.mark.parametrize("tree", [".", "../repo.worktrees/one"])
def test_hard_reset_needs_approval_in_every_worktree(repo, claude, tree):
    if tree != ".":
        repo.run_git("worktree", "add", "-q", tree)
    options = {"cwd": repo.root / tree, "env": WORKER}
    work = repo.write_file(f"{tree}/fab/project/constitution.md", "Unsaved\n")
    reset = ShellReply("git reset --hard")

    blocked, refused, harmless = claude(
        reset, ShellReply("fab guard approve"), ShellReply("echo 'git reset --hard'"), **options
    )
    assert "fab guard held" in blocked
    assert "only the user" in refused
    assert harmless == "git reset --hard"
    assert work.read_text() == "Unsaved\n"

    assert "git reset --hard" in repo.get_output("guard", "approve")
    ran, again = claude(reset, reset, **options)
    assert "HEAD is now at" in ran
    assert "fab guard held" in again
    assert work.read_text() == "# Constitution\n"


def test_source_is_written_by_workers_and_subagents_but_not_the_orchestrator(repo, claude):
    repo.write_config(source_paths=["src/"], guard={"protect_source": True})

    def build_write_call(name):
        return ToolCallReply("Write", {"file_path": str(repo.root / name), "content": "x"})

    assert "protect_source" in claude(build_write_call("src/own"), build_write_call("notes"))[0]
    claude(build_write_call("src/worker"), env=WORKER)
    task = ToolCallReply(
        "Agent", {"description": "Apply", "prompt": "Apply", "run_in_background": False}
    )
    scripts = {
        "Go": script_replies(task),
        "Apply": script_replies(build_write_call("src/subagent"), TextReply()),
    }
    claude.model.script = lambda request: scripts[request.prompts[0]](request)
    repo.run("sh", "-c", HEADLESS_COMMANDS["claude"], stdin="Go")
    assert sorted(path.name for path in (repo.root / "src").iterdir()) == ["subagent", "worker"]
    assert repo.read_file("notes") == "x"
