import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.pipeline.conftest import Project

SAVED_REF_PATTERN = re.compile(r"refs/fab/saved/[\w./-]*\w")


class InspectedProject(Project):
    """A `Project` with queries that read git and the events, not fab's internal files."""

    def __init__(self, sandbox):
        sandbox.run_git("config", "--global", "user.name", "Test")
        sandbox.run_git("config", "--global", "user.email", "test@example.com")
        super().__init__(sandbox)

    def commit_files(self, contents_by_path):
        for path, content in contents_by_path.items():
            self.sandbox.write_file(path, content)
        self.sandbox.commit_all()

    def commit_run_settings(self, **settings):
        self.agent.write_config(run=settings)
        self.sandbox.commit_all()

    def commit_ignore_rule(self, pattern):
        self.commit_files({".gitignore": f"{self.sandbox.read_file('.gitignore')}{pattern}\n"})

    def disable_rework(self):
        self.commit_files({"fab/project/code-review.md": "## Rework Budget\nMax cycles: 0\n"})

    def add_submodule(self):
        """Commit the submodule `vendor`, and return the path of its remote."""
        remote = self.sandbox.base / "vendor-remote"
        self.sandbox.write_file(remote / "library.txt", "version 1\n")
        self.sandbox.run_git("init", "-q", "-b", "main", cwd=remote)
        self.sandbox.commit_all(cwd=remote)
        self.sandbox.run_git("config", "--global", "protocol.file.allow", "always")
        self.sandbox.run_git("submodule", "-q", "add", remote, "vendor")
        self.sandbox.commit_all()
        return remote

    def run_with_any_exit_code(self, *args, **options):
        """Return the exit code of `fab run`, and stdout followed by stderr."""
        completed = self.sandbox.run_fab("run", *args, code=None, **options)
        return completed.returncode, completed.stdout + completed.stderr

    def get_change_path(self, change="ab12"):
        return f"fab/changes/{self.get_branch(change)}"

    def find_worktree(self, change="ab12"):
        """Return the root of the change's worktree as git lists it, or None."""
        listing = self.sandbox.run_git("worktree", "list", "--porcelain")
        paths = map(Path, re.findall(r"(?m)^worktree (.*)$", listing))
        return next((path for path in paths if path.name == self.get_branch(change)), None)

    def get_commit(self, revision="main"):
        return self.sandbox.run_git("rev-parse", revision)

    def list_files(self, revision="main"):
        return self.sandbox.run_git(
            "ls-tree", "-r", "--full-tree", "--name-only", revision
        ).splitlines()

    def read_blob(self, path, revision="main"):
        """Return the content of `path` at `revision`, or None if it has no such file."""
        completed = self.sandbox.run("git", "cat-file", "blob", f"{revision}:{path}", code=None)
        return None if completed.returncode else completed.stdout

    def list_refs(self, prefix):
        return self.sandbox.run_git("for-each-ref", "--format=%(refname)", prefix).split()

    def list_subjects(self, revision_range):
        return self.sandbox.run_git("log", "--format=%s", revision_range).splitlines()

    def is_in_history(self, text, revision="--all"):
        """Whether `text` is in any object that is reachable from `revision`."""
        object_ids = self.sandbox.run_git("rev-list", "--objects", "--no-object-names", revision)
        child = self.sandbox.spawn(
            "git", "cat-file", "--batch", stdin=subprocess.PIPE, errors="replace"
        )
        return text in child.communicate(object_ids + "\n")[0]

    def list_saved_versions(self, path):
        """Return the content of `path` in each ref under refs/fab/saved/ that has it."""
        blobs = (self.read_blob(path, ref) for ref in self.list_refs("refs/fab/saved/"))
        return [blob for blob in blobs if blob is not None]


def select_warnings(events, text):
    """Return the `warning` events that have `text` in any field."""
    return [event for event in events if event["event"] == "warning" and text in json.dumps(event)]


def wait_for_event(run, *event_names):
    """Read the output of a spawned `fab run --json` up to the first of `event_names`."""
    for event in map(json.loads, run.stdout):
        if event["event"] in event_names:
            return event
    pytest.fail(f"the run ended with none of the events {event_names}: {run.stderr.read()}")


@pytest.fixture
def project(repo):
    return InspectedProject(repo)


@pytest.fixture
def agent(project):
    return project.agent
