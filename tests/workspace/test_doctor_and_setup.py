import os
import pty

import pytest

from fab.config.locations import get_project_config_file
from fab.project import Project
from fab.workspace import wizard
from supervisor.storage import yaml
from tests.support.directory_snapshot import snapshot_directory

SYSTEM = "../home/.fab-kit/config.yaml"


def test_doctor_passes_without_optional_tools_and_counts_failures(sandbox):
    output = sandbox.get_output("doctor", env={"FAB_KIT_PATH": "nowhere"})
    assert output.startswith(f"kit: {sandbox.root}/nowhere (FAB_KIT_PATH override)\n✓ fab ")
    assert "✓ git 2." in output
    assert "⚠ gh — not found" in output
    assert sandbox.get_output("doctor", "--porcelain") == ""
    fab = sandbox.run("sh", "-c", "command -v fab").stdout.strip()
    process = sandbox.run(fab, "doctor", "--porcelain", env={"PATH": str(sandbox.bin)}, code=2)
    assert process.stdout == "fab — not found on PATH\ngit — not found\n"
    sandbox.write_script("git", "echo git version 2.17.1")
    sandbox.write_script("fab", "exit 0")
    output = sandbox.run(fab, "doctor", code=1).stdout
    assert "✗ git 2.17.1 — older than" in output
    assert f"⚠ fab — another one, {sandbox.bin}/fab" in output


@pytest.mark.parametrize(("version", "exit_code"), [("2.37.7", 1), ("2.38.0", 0)])
def test_doctor_requires_the_git_that_fab_run_needs(sandbox, version, exit_code):
    sandbox.write_script("git", f"echo git version {version}")
    output = sandbox.get_output("doctor", code=exit_code)
    assert ("2.38 or later for `fab run`" in output) == bool(exit_code)


def test_fab_help_groups_the_user_invocable_skills(sandbox):
    output = sandbox.get_output("fab-help")
    assert output.index("Planning") < output.index("    /fab-ff ") < output.index("Completion")
    assert "fab batch archive" in output
    assert not any(word in output for word in ("_preamble", "internal-", "Other"))


def test_check_fails_only_for_a_provider_in_use_and_writes_nothing(sandbox):
    assert "claude not found on PATH" in sandbox.get_output("setup", "check", code=1)
    sandbox.write_script("claude", "exit 1")
    before = snapshot_directory(sandbox.base)
    output = sandbox.get_output("setup", "check", env={"FAB_DISPATCH_MODE": "pane"})
    assert "· kimi (interactive, headless) — not installed" in output
    assert "⚠ dispatch.mode pane with claude — mode: native (descended: pane unavailable" in output
    assert snapshot_directory(sandbox.base) == before


def test_check_reports_version_skew_and_an_unavailable_mode(repo):
    repo.write_script("claude", "exit 1")
    repo.write_file("fab/.fab-version", "2.19.0\n")
    providers = {"mine": {"interactive_command": "cat"}, "codex": {"native": True}}
    repo.write_config(agent={"workers": "mine"}, providers=providers)
    output = repo.get_output("setup", "check", code=1)
    assert "⚠ project pinned to 2.19.0" in output
    assert "⚠ providers.codex.native in project" in output
    assert '✗ provider "mine" has no dispatch capability' in output


def test_the_wizard_on_a_terminal_writes_what_changed(sandbox):
    sandbox.write_script("claude", "exit 1")
    sandbox.write_script("codex", "exit 1")
    own_fab, other_fab = pty.openpty()
    child = sandbox.spawn("fab", "setup", stdin=other_fab)
    os.write(own_fab, b"\nkimi\n2\nHeadless\n\n\n")
    output = child.communicate()[0]
    os.close(own_fab)
    os.close(other_fab)
    assert child.returncode == 0
    assert "answer claude or codex" in output
    assert "agent.workers: claude → codex" in output
    system_directory = sandbox.home / ".config/fab-kit"
    assert yaml.load_file(system_directory / "agents.yaml") == {"agent": {"workers": "codex"}}
    assert yaml.load_file(system_directory / "config.yaml") == {"dispatch": {"mode": "headless"}}


def test_wizard_without_a_terminal_requires_defaults_and_writes_no_preference(sandbox):
    assert "--defaults" in sandbox.run_fab("setup", code=1).stderr
    assert (
        "fab/ directory not found"
        in sandbox.run_fab("setup", "--project", "--defaults", code=1).stderr
    )
    assert sandbox.get_output("setup", "--defaults").endswith("nothing to change")
    assert snapshot_directory(sandbox.home) == {}


@pytest.mark.parametrize("confirmation", ["", "n"])
def test_advanced_answers_go_to_the_project_once_confirmed(current_repo, capsys, confirmation):
    current_repo.write_script("claude", "exit 1")
    current_repo.write_file(SYSTEM, "dispatch:\n  column_width: 40\n")
    project = Project(current_repo.root)
    replies = iter(["", "", "", "y", "", "claude", "200", "30", "false", confirmation])
    prompts = []
    wizard.run_wizard(
        project,
        get_project_config_file(project),
        lambda path: prompts.append(path) or next(replies),
    )
    assert "agent.profiles.operator.provider [(inherit agent.session)]: " in prompts
    output = capsys.readouterr()
    assert "Refreshed the reference" in output.out
    written = {
        "agent": {"profiles": {"review": {"provider": "claude"}}},
        "dispatch": {"column_width": 30, "reap_done": False},
    }
    expected = {"project": {"name": "sample"}} | ({} if confirmation else written)
    assert yaml.load_file(project.config_path) == expected
    assert ("dispatch.column_width is shadowed by system" in output.err) == (not confirmation)
