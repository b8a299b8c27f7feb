"""Read-only and idempotent commands on a clone of FAB_PEER_REPO, with its own pin."""

import pytest

from fab.change.resolve import list_changes
from fab.project import Project
from tests.support.parity import PEER_REPO
from tests.support.random_commands import QUERIES

pytestmark = [
    pytest.mark.peer,
    pytest.mark.skipif(not PEER_REPO, reason="set FAB_PEER_REPO to a repository that uses fab-kit"),
]

PROJECT_COMMANDS = [
    "change list --show-stats",
    "change list --archive",
    "change archive-list",
    "batch archive --dry-run",
    "batch switch --list",
    "resolve --default-branch",
    "config show",
    "migrations-status",
    "run --all --dry-run",
    "docs-index --check",
    "docs-index",
    "memory-index",
    "sync --shim",
]
CHANGE_COMMANDS = [
    *(f"status {query}" for query in (*QUERIES, "get-base-branch", "progress-line")),
    "resolve --base-branch",
    "score --check-gate",
    "pr-meta --type feat",
    "change switch",
]


def test_git_status_stays_clean(sandbox):
    sandbox.run_git("clone", "-q", "--shared", PEER_REPO, ".")
    name = list_changes(Project(sandbox.root))[-1].name
    modified_paths = {}
    for command in (*PROJECT_COMMANDS, *(f"{command} {name}" for command in CHANGE_COMMANDS)):
        completed = sandbox.run_fab(*command.split(), code=None)
        assert "Usage:" not in completed.stderr, f"{command}\n{completed.stderr}"
        if status := sandbox.run_git("status", "--short"):
            modified_paths[command] = status
            sandbox.commit_all()
    assert modified_paths == {}
