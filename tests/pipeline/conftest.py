import json

import pytest

from tests.support.scripted_agent import ScriptedAgent


class Project:
    """A repository with the scripted agent and the change ab12, all committed."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.agent = ScriptedAgent(sandbox)
        self.change_directories = {}
        self.add_changes("ab12")

    def add_changes(self, *change_ids, **options):
        """Create and commit the changes. `options` are passed to `Sandbox.add_change`."""
        for change in change_ids:
            directory = self.sandbox.add_change(change, f"do-{change}", **options)
            self.change_directories[change] = directory
        self.sandbox.commit_all()

    def run(self, *args, code=0, **options):
        """Run `fab run` with `args`, assert the exit code `code`, and return the events."""
        completed = self.sandbox.run_fab("run", *args, "--json", code=code, **options)
        return [json.loads(line) for line in completed.stdout.splitlines()]

    def run_until_stopped(self, *args, change="ab12"):
        """Run `fab run`, assert that it fails, and return the stored stop of `change`."""
        self.run(*args, code=1)
        return self.read_run_state(change)["stop"]

    def spawn_run(self, *args):
        """Start `fab run` with `args`, and return the process without waiting for it."""
        return self.sandbox.spawn("fab", "run", *args)

    def read_run_state(self, change="ab12"):
        """Return the stored run state of `change` as a dict."""
        return json.loads(self.sandbox.read_file(f".fab-run/changes/{change}.json"))

    def get_branch(self, change="ab12"):
        return self.change_directories[change].name

    def get_worktree_path(self, change="ab12"):
        return self.sandbox.worktree_root / self.get_branch(change)

    def get_worktree_change_path(self, change="ab12"):
        """Return the path of the change's directory inside its worktree."""
        return self.get_worktree_path(change) / "fab/changes" / self.get_branch(change)

    def read_history(self, change="ab12"):
        """Return the parsed lines of the worktree's `.history.jsonl`."""
        path = self.get_worktree_change_path(change) / ".history.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]

    def list_stages(self):
        """Return `stage:state` by change id, as `fab change list` prints it in the checkout."""
        rows = (line.split(":") for line in self.sandbox.get_output("change", "list").splitlines())
        return {row[0].split("-")[1]: f"{row[1]}:{row[2]}" for row in rows}


@pytest.fixture
def project(repo):
    return Project(repo)


@pytest.fixture
def agent(project):
    return project.agent
