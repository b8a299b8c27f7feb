"""The modules that each command imports, which account for most of its run time."""

import sys
from importlib.util import find_spec

import pytest

from tests.support.scripted_agent import ScriptedAgent

SLOW_LIBRARIES = {"pydantic", "anyio", "asyncio", "psutil", "rich", "libtmux"}
ONE_SHOT_COMMANDS = [
    "--help",
    "--version",
    "agent apply -o yaml --repo .",
    "change list",
    "change resolve ab12",
    "completion bash --after fab",
    "config explain",
    "config set run.jobs 2",
    "config show",
    "config upgrade",
    "dispatch logs ab12 apply --tail 5",
    "kit-path",
    "log command fab-ff ab12",
    "memory-index",
    "preflight ab12",
    "resolve ab12",
    "resolve-agent apply",
    "score ab12",
    "skill",
    "status advance ab12 intake",
    "status all-stages",
    "status confidence ab12 --json",
    "status current-stage ab12",
    "status display-stage ab12",
    "status get-issues ab12",
    "status get-prs ab12",
    "status get-summary ab12",
    "status plan ab12",
    "status progress-line ab12",
    "status progress-map ab12",
    "status validate-status-file ab12",
]
PROBE_SCRIPT = """
import sys
from fab.cli.main import invoke_command
codes = [invoke_command(line.split()) for line in sys.argv[1:]]
print(*codes, "/", *sys.modules, file=sys.stderr)
"""


def list_imported_modules(repo, *commands):
    """Run `commands` successfully in a new interpreter and return the modules it imported."""
    result = repo.run(sys.executable, "-c", PROBE_SCRIPT, *commands)
    exit_codes, _, modules = result.stderr.splitlines()[-1].partition(" / ")
    assert dict(zip(commands, exit_codes.split(), strict=True)) == dict.fromkeys(commands, "0")
    assert "fab.change.resolve" in modules
    return set(modules.split())


def assert_not_imported(repo, modules, *commands):
    # A misspelled or renamed module would never be imported, and the check would pass.
    assert [name for name in modules if find_spec(name) is None] == []
    assert not modules & list_imported_modules(repo, *commands)


def test_one_shot_commands_import_no_slow_library(repo):
    repo.add_change()
    repo.write_file("docs/memory/index.md", "")
    repo.write_file(".fab-dispatch/ab12/apply.log", "A line.\n")
    assert_not_imported(repo, SLOW_LIBRARIES, *ONE_SHOT_COMMANDS)


@pytest.mark.parametrize(
    ("command", "unused_modules"),
    [
        ("resolve ab12", {"ruamel.yaml", "fab.config"}),
        ("log command x ab12", {"ruamel.yaml", "fab.config"}),
        ("status current-stage ab12", {"fab.config", "fab.change.status_transaction"}),
        ("change list", {"fab.config", "fab.change.status_transaction"}),
        ("preflight ab12", {"fab.config"}),
        ("status finish ab12 apply", set()),
        ("change archive ab12", set()),
    ],
)
def test_command_imports_only_what_it_uses(repo, command, unused_modules):
    repo.add_change(stage="apply")
    assert_not_imported(repo, SLOW_LIBRARIES | unused_modules, command)


def test_queries_during_a_run_import_neither_pydantic_nor_libtmux(repo):
    """Queries take other code paths once a change has a worktree, a run state and a worker."""
    agent = ScriptedAgent(repo)
    repo.add_change(stage="apply")
    agent.set_script("ab12.apply", "wait_barrier never")
    repo.spawn("fab", "run", "ab12")
    agent.wait_for_invocation("ab12 apply")
    queries = [
        "resolve ab12",
        "resolve --worktree ab12",
        "status current-stage ab12",
        "status plan ab12",
        "preflight ab12",
        "change list",
        "dispatch status ab12 apply --json",
        "dispatch wait ab12 apply --timeout 0.01",
        "dispatch wait --any --timeout 0.01",
    ]
    assert_not_imported(repo, {"pydantic", "libtmux"}, *queries)
