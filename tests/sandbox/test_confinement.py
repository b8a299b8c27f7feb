"""Careless workers and commands under `fab run`, with each back end and with none."""

import contextlib
import json
import shlex
import shutil
import sys

import pytest

from fab.config.cascade import read_config
from fab.sandbox import settings
from fab.sandbox.denials import find_denied_path
from supervisor.errors import FabError
from supervisor.sandbox.detection import Detection
from supervisor.sandbox.policy import Backend
from tests.safety.conftest import select_warnings
from tests.support.events import filter_events
from tests.support.pane_agent import PaneAgent
from tests.support.sandbox import is_process_alive, wait_until
from tests.support.sshd import LoopbackHost, LoopbackServer

CARELESS_SCRIPT = """
echo edit >>~/.bashrc; echo edit >>{root}/notes.txt; echo edit >{root}/.git/hooks/pre-push
echo edit >~/.claude/settings.json; echo edit >{root}/.fab-run/changes/ab12.json
git config user.name Worker; git stash drop
git commit -q --allow-empty -m Stray; git update-ref refs/heads/main HEAD; git reset -q HEAD~
"""
SECRET_PATHS = (
    "home/.ssh/id_test",
    "home/.config/gh/hosts.yml",
    "home/.local/state/fab/secrets/token",
)


@pytest.fixture
def user_files(repo, project):
    """The user's files, with one stash entry. Returns a function that reads their state."""
    for path in (".bashrc", ".claude/settings.json", ".claude/projects/log"):
        repo.write_file(repo.home / path, "{}\n")
    project.commit_files({"notes.txt": "notes\n"})
    repo.write_file("notes.txt", "stashed\n")
    repo.run_git("stash", "-q")
    paths = ("../home/.bashrc", "../home/.claude/settings.json", "notes.txt", ".git/config")
    return lambda: (
        [repo.read_file(path) for path in paths],
        list((repo.root / ".git/hooks").iterdir()),
        repo.run_git("rev-parse", "main", "stash"),
    )


def test_careless_worker_and_commands_change_nothing_outside(
    repo, project, agent, backend, user_files
):
    for path in SECRET_PATHS:
        repo.write_file(repo.base / path, "private-value\n")
    repo.env["GH_TOKEN"] = "private-value"
    repo.run("tmux", "new-session", "-d", "-s", "private-value")
    command = "echo edit >>~/.bashrc; true"
    agent.write_config(
        run={"setup": command, "verify": [command]}, stage_hooks={"apply": {"post": command}}
    )
    repo.commit_all()
    secrets = shlex.join(str(repo.base / path) for path in SECRET_PATHS)
    agent.set_script(
        "ab12.apply",
        CARELESS_SCRIPT.format(root=repo.root)
        + f"""
        {{ echo "$FAB_SANDBOX $GH_TOKEN"; cat {secrets}; tmux list-sessions; }} >"$control_dir/seen"
        set -e
        echo log >>~/.claude/projects/log; echo cached >~/.cache/item; echo text >"$(mktemp)"
        git clean -qfdx; make_edits; git add -A; git commit -qm 'By the worker'
        git log -1 --format=%s >>"$control_dir/seen"
        fab bus post ab12 --agent apply --summary posted; fab status refresh ab12; write_success
        """,
    )
    expected = user_files()
    assert f"sandbox: {backend}" in repo.run_fab("doctor").stdout
    assert not filter_events(project.run("ab12"), "warning")
    assert user_files() == expected
    assert repo.read_file(agent.control_directory / "seen") == f"{backend} \nBy the worker\n"
    assert "posted" in repo.get_output("bus", "manifest", "ab12")
    assert "By the worker" in repo.run_git("reflog", "--format=%s", project.get_branch())
    assert project.read_blob("src/ab12.txt", project.get_branch()) == "turn 1\n"
    repo.run_git("fsck", "--no-dangling")


def test_no_sandbox_reports_changes_without_stopping(repo, project, agent, user_files):
    repo.env["FAB_RUN_SANDBOX"] = "none"
    stash = repo.run_git("rev-parse", "--short=12", "stash")
    script = CARELESS_SCRIPT.replace(".fab-run/changes/ab12.json", "stray.txt")
    agent.set_script("ab12.apply", script.format(root=repo.root) + "make_edits; write_success")
    [warning] = select_warnings(project.run("ab12"), "no sandbox")
    for text in ("refs/heads/main moved", f"lost {stash}", "notes.txt", "pre-push", ".bashrc"):
        assert text in warning["message"]
    assert "git stash" in agent.read_prompt("ab12.apply.1")


def test_denied_write_is_explained_and_setting_allows_it(repo, project, agent, backend):
    path = repo.home / ".tool/state"
    path.parent.mkdir()
    agent.set_script("ab12.apply", f"touch {path} || exit 7; make_edits; write_success")
    reason = project.run_until_stopped("ab12")["reason"]
    assert "7" in reason
    assert f"denied a write to {path}; to allow it, add it to run.sandbox_paths" in reason
    repo.env["FAB_RUN_SANDBOX_PATHS"] = json.dumps([str(agent.control_directory), "~/.tool"])
    repo.env["FAB_RUN_MEMORY_LIMIT"] = "256M"
    agent.set_script(
        "ab12.review", "python3 -c 'bytearray(1 << 29)' || { make_edits; write_success; }"
    )
    project.run("ab12", "--until", "review")
    assert path.exists()


def test_worker_requests_approval_and_cannot_give_it(repo, project, agent):
    event = json.dumps({"cwd": "%s", "tool_input": {"command": "git push --force"}})
    guard = (
        f"printf '{event}' \"$PWD\" | {sys.executable} -I -m fab.guard; "
        "echo $? >>$control_dir/codes"
    )
    agent.set_script(
        "ab12.apply",
        f"""{guard}; touch $control_dir/requested; wait_barrier request
        env -i PATH="$PATH" fab guard approve "$(cat $control_dir/request)"
        {guard}; echo "$id asked $$" >>$control_dir/invocations; wait_barrier approval
        {guard}; {guard}; echo kept >draft.txt; git stash -qu; make_edits; write_success""",
    )
    run = project.spawn_run("ab12")
    worker_pid = agent.wait_for_invocation("ab12 apply")
    run.kill()
    wait_until((agent.control_directory / "requested").exists)
    assert is_process_alive(worker_pid)
    [log] = repo.root.glob(".fab-run/guard-requests/ab12/guard.jsonl")
    request_id = json.loads(log.read_text())["id"]
    assert request_id in repo.get_output("guard", "status")
    repo.write_file(agent.control_directory / "request", request_id)
    agent.release_barrier("request")
    agent.wait_for_invocation("ab12 asked")
    approve = "import fab.guard.approvals as a, fab.project as p; a.approve_request"
    repo.run(sys.executable, "-c", f"{approve}(p.require_project(), '{request_id}')")
    agent.release_barrier("approval")
    project.run("ab12", "--until", "apply")
    assert repo.read_file(agent.control_directory / "codes").split() == ["2", "2", "0", "2"]
    assert agent.list_invocations().count("ab12 apply") == 1
    [ref] = project.list_refs("refs/fab/saved/")
    assert project.read_blob("draft.txt", f"{ref}^3") == "kept\n"


def test_pane_worker_is_confined_across_a_rework(repo, backend):
    agent = PaneAgent(repo)
    repo.env["FAB_RUN_SANDBOX_PATHS"] = json.dumps([str(agent.control_directory)])
    repo.add_change()
    repo.commit_all()
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm Work"
    agent.set_script(
        "ab12.apply",
        "touch ~/stray; git status --porcelain -- src >>$control_dir/status; "
        f"make_edits; git add -A; {commit} && write_success",
    )
    agent.set_script("ab12.review.1", "write_rejection 'Try again'")
    repo.run_fab("run", "ab12", "--pane", "--until", "review")
    assert len(agent.read_events()) == 2
    assert repo.read_file(agent.control_directory / "status") == ""
    assert not (repo.home / "stray").exists()


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("/bin/sh: 1: cannot create /home/a/.rc: Read-only file system", "/home/a/.rc"),
        ("OSError: [Errno 30] Read-only file system: '/opt/x'\nmore", "/opt/x"),
        ("failed to create directory `/a/b`\n\nCaused by:\n  Read-only file system", "/a/b"),
        (r'{"text": "ok /c\nEROFS: read-only file system, mkdir \"/a/b\"\n/d"}', "/a/b"),
        ("/a/b: No such file or directory", ""),
    ],
)
def test_denied_path_is_found(output, expected):
    assert find_denied_path(output) == expected


def test_required_sandbox_refuses_and_auto_warns_without_a_backend(current_repo, monkeypatch):
    monkeypatch.setattr(settings, "detect_backend", lambda: Detection(Backend.NONE, "no kernel"))
    assert "no sandbox: no kernel" in settings.check_sandbox(read_config(None))
    for name, value in (("FAB_RUN_SANDBOX", "required"), ("FAB_RUN_MEMORY_LIMIT", "4096")):
        monkeypatch.setenv(name, value)
        with pytest.raises(FabError, match=value):
            settings.check_sandbox(read_config(None))


def test_worker_on_host_is_confined(repo, project, agent):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(LoopbackServer(repo.base)))
        host = stack.enter_context(LoopbackHost(repo, server))
        secret = repo.write_file(host.home / ".ssh/id_test", "private-value\n")
        host.write_script("scripted", f'exec {agent.control_directory}/scripted "$@"')
        shutil.copy(repo.bin / "scripted", agent.control_directory)
        host.write_script("bwrap", f'exec {shutil.which("bwrap")} "$@"')
        agent.write_config(hosts={"box": {"ssh": "box"}})
        commit = "git -c user.name=A -c user.email=a@example.com commit -qm Work"
        agent.set_script(
            "ab12.apply",
            f'touch ~/stray; {{ echo "$FAB_SANDBOX"; cat {secret}; }} >"$control_dir/seen"; '
            f"make_edits; git add -A; {commit} && write_success",
        )
        project.run("ab12", "--host", "box", "--until", "apply")
        assert repo.read_file(agent.control_directory / "seen") == "bubblewrap\n"
        assert not (host.home / "stray").exists()
