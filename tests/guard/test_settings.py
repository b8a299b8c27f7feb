import json
import sys

import pytest

from fab.guard import settings
from fab.project import Project
from supervisor.errors import BadFileError

LOCAL = ".claude/settings.local.json"
USER_SETTINGS = {
    "permissions": {"allow": ["Bash(ls *)", "Read(é)"]},
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "say done"}]}],
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}],
    },
}


def read_installed_command(sandbox):
    return json.loads(sandbox.read_file(LOCAL))["hooks"]["PreToolUse"][-1]["hooks"][0]["command"]


def test_install_and_uninstall_preserve_other_settings(repo):
    before = "\ufeff" + (json.dumps(USER_SETTINGS, indent=4, ensure_ascii=False) + "\n").replace(
        "\n", "\r\n"
    )
    repo.write_file(LOCAL, before)
    assert repo.get_output("guard", "install").startswith("Installed")
    merged = json.loads(repo.read_file(LOCAL)[1:])
    assert "fab.guard" in merged["hooks"]["PreToolUse"].pop()["hooks"][0]["command"]
    assert merged == USER_SETTINGS
    assert repo.get_output("guard", "install").startswith("Already")
    assert repo.get_output("guard", "uninstall").startswith("Removed")
    assert repo.read_file(LOCAL) == before


def test_installing_from_a_worktree_writes_the_checkouts_file_and_git_ignores_it(current_repo):
    current_repo.run_git("worktree", "add", "-q", current_repo.base / "beside")
    settings.install_hook(Project(current_repo.base / "beside"))
    assert settings.is_installed(Project(current_repo.root))
    assert current_repo.run_git("status", "--porcelain") == ""


def test_a_hook_whose_python_is_gone_stops_calls_until_it_is_installed_again(
    current_repo, monkeypatch
):
    project = Project(current_repo.root)
    with monkeypatch.context() as moved:
        moved.setattr(sys, "executable", str(current_repo.base / "old env/python"))
        settings.install_hook(project)
    current_repo.run("sh", "-c", read_installed_command(current_repo), code=2)
    assert "old env/python is gone" in current_repo.run_fab("guard", "status").stderr
    assert settings.install_hook(project)
    assert current_repo.read_file(LOCAL).count("fab.guard") == 1
    event = json.dumps({"cwd": str(current_repo.root), "tool_input": {"command": "ls"}})
    current_repo.run("sh", "-c", read_installed_command(current_repo), stdin=event)


def test_install_fails_if_hooks_are_disabled(repo):
    repo.write_file(repo.home / ".claude/settings.json", '{"disableAllHooks": true}')
    assert "disableAllHooks" in repo.run_fab("guard", "install", code=1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": 1,\n}', r"settings.local.json:\d: is not valid JSON"),
        ("[]", "should hold a JSON object"),
        ('{"hooks": {"PreToolUse": {}}}', "should have the shape"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=["comma", "list", "hooks", "deep"],
)
def test_invalid_settings_are_reported_and_unchanged(sandbox, text, cause):
    sandbox.write_file(LOCAL, text)
    with pytest.raises(BadFileError, match=cause):
        settings.install_hook(Project(sandbox.root))
    assert sandbox.read_file(LOCAL) == text


def test_corrupt_hook_command_is_reported_and_fixed_by_install(repo):
    hook = {"type": "command", "command": "'/my python -I -m fab.guard || exit 2"}
    settings = {"hooks": {"PreToolUse": [{"hooks": [hook]}]}}
    repo.write_file(".claude/settings.local.json", json.dumps(settings))
    assert "unclosed quote" in repo.get_json("guard", "status")["fault"]
    repo.run_fab("guard", "install")
    assert repo.get_json("guard", "status")["fault"] is None
