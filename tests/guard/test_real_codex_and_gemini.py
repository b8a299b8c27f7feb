"""The guard under the real Codex and Gemini CLI, on scratch repositories inside the sandbox."""

import pytest

from tests.support.mock_model import ShellReply, ToolCallReply, script_replies
from tests.support.real_agents import HEADLESS_COMMANDS, RealAgents

pytestmark = pytest.mark.agents
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: src/a\n+x\n*** End Patch\nEND"
SOURCE_WRITES = {
    "codex": ShellReply(PATCH),
    "gemini": ToolCallReply("write_file", {"file_path": "src/a", "content": "x"}),
}


@pytest.mark.parametrize("program", ["codex", "gemini"])
def test_the_guard_covers_worktrees_and_no_other_repository(repo, program):
    repo.write_config(source_paths=["src/"], guard={"protect_source": True})
    repo.commit_all()
    worktree, clone = repo.worktree_root / "one", repo.base / "clone"
    repo.run_git("worktree", "add", "-q", worktree)
    repo.run_git("clone", "-q", ".", clone)
    command = HEADLESS_COMMANDS[program] + (" --skip-trust" if program == "gemini" else "")
    with RealAgents(repo) as agents:
        assert repo.get_output("guard", "install").count("Installed in") == 3
        assert repo.get_json("guard", "status")["fault"] is None
        agents.model.script = script_replies(ShellReply("git clean -fdx"), SOURCE_WRITES[program])
        for tree in (clone, worktree):
            untracked = repo.write_file(tree / "untracked", "Unsaved\n")
            repo.run("sh", "-c", command, stdin="Go", cwd=tree)
            is_guarded = tree == worktree
            assert (untracked.exists(), (tree / "src/a").exists()) == (is_guarded, not is_guarded)
        held, refused = agents.model.requests[-1].outputs
        assert "fab guard held" in held
        assert "protect_source" in refused
        assert repo.get_output("guard", "uninstall").count("Removed from") == 3
    for name in (".codex/hooks.json", ".gemini/settings.json"):
        assert "fab.guard" not in repo.read_file(repo.home / name)
