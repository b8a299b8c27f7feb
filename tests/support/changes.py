"""Helpers and fixtures for tests of the workflow commands."""

import json

import pytest

from fab.change.resolve import Change
from fab.cli.main import invoke_command
from fab.project import Project
from fab.worktrees.managed import Worktree

ASSUMPTIONS_HEADER = (
    "## Assumptions\n\n| # | Grade | Decision | Rationale | Scores |\n|---|---|---|---|---|\n"
)
PLAN = """\
# Plan

## Tasks

### Phase 1
- [x] T001 Write it
- [ ] T002 Test it

## Acceptance

- [x] A-001 It works
### Human
- [ ] A-002 It looks right
- [ ] A-003 It reads well
"""
ENCODING_VARIANTS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "no last newline": lambda text: text.rstrip("\n"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n"),
}
FORMATTING_VARIANTS = ENCODING_VARIANTS | {
    "lower case": str.lower,
    "upper case": str.upper,
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
}


def format_assumption_row(rating, decision="A choice"):
    """Return an Assumptions table row whose four scores are all `rating`."""
    return f"| 1 | Certain | {decision} | Because | S:{rating} R:{rating} A:{rating} D:{rating} |\n"


def load_change(directory):
    """Return the `Change` that is stored in `directory`."""
    return Change(Project(directory.parents[2]), directory.name)


def create_worktree(checkout, name):
    """Create a detached worktree of HEAD as fab does, and return the project in it."""
    worktree = Worktree(checkout, name)
    worktree.create("HEAD", detached=True)
    return worktree.project


def read_history(change):
    """Return the parsed lines of the history file of `change`, which may be absent."""
    path = change.history_path
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def run_with_disk_limit(sandbox, blocks, *args, code=1):
    """Run fab with files limited to `blocks` blocks of 512 bytes, to simulate a full disk."""
    script = f'ulimit -f {blocks}; exec fab "$@"'
    env = {"PYTHONDONTWRITEBYTECODE": "1", "POSIXLY_CORRECT": "1"}
    return sandbox.run("sh", "-c", script, "sh", *args, code=code, env=env)


def read_directory_contents(directory):
    """Map each file under `directory`, except lock files, to its bytes."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def run_fab(current_repo, capfd):
    """A function that runs a command in this process. It returns stdout, or stderr if `code`."""

    def run(*args, code=0):
        exit_code = invoke_command([str(arg) for arg in args])
        stdout, run.stderr = capfd.readouterr()
        run.stdout = stdout
        assert exit_code == code, f"{args}\n{stdout}\n{run.stderr}"
        return (run.stderr if code else stdout).removesuffix("\n")

    return run


@pytest.fixture
def change(current_repo):
    """The change ab12, with its intake active."""
    return load_change(current_repo.add_change())
