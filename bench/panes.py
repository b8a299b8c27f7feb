"""`fab pane`: readiness and delivery on an idle scripted agent, and the map of many panes."""

from bench.harness import TOOLS, benchmark_command
from tests.support.sandbox import Sandbox
from tests.support.tmux import TmuxServer


def run_benchmark():
    with Sandbox() as sandbox:
        server = TmuxServer(sandbox.create_project())
        agent = server.open_agent()
        yield benchmark_command(
            sandbox, "pane", "ready", agent.id, label="`pane ready`, idle pane", runs=15
        )
        text = ("--text", "Read .fab-dispatch/ab12/apply-prompt.md and execute it.")
        yield benchmark_command(
            sandbox, "pane", "deliver", agent.id, *text, label="`pane deliver`, idle pane", runs=7
        )
        assert len(agent.submitted) == 8 * len(TOOLS)
        yield benchmark_command(
            sandbox, "pane", "capture", agent.id, label="`pane capture`", runs=15
        )
        change = sandbox.add_change(stage="apply").name
        sandbox.commit_all()
        opened = len(server.list_pane_ids())
        for count in (100, 500):
            for index in range(opened, count):
                worktree = sandbox.base / f"trees/{index}"
                sandbox.run_git("worktree", "add", "--detach", worktree)
                (worktree / ".fab-status.yaml").symlink_to(f"fab/changes/{change}/.status.yaml")
                server("new-window", "-d", "-c", worktree, "sleep", "1000")
            opened = count
            label = f"`pane map`, {count} panes in their own worktrees"
            yield benchmark_command(
                sandbox, "pane", "map", "--all-sessions", label=label, runs=500 // count + 2
            )
