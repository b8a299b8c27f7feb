"""The installed hook and the subcommands, as processes. No command in an event is run."""

import json
import os
import pty
import stat
import sys
import time

import pytest

from fab.guard import approvals
from fab.guard.hook import ToolCall, handle_tool_call
from fab.project import Project
from supervisor.errors import FabError
from tests.support.changes import create_worktree

HOOK = (sys.executable, "-I", "-m", "fab.guard")
WORKER = {"FAB_WORKER_CHANGE": "ab12", "FAB_WORKER_STAGE": "apply", "FAB_ATTEMPT": "token"}
PUSH = "git push --force"


def build_event(cwd, **tool_input):
    return json.dumps({"cwd": str(cwd), "tool_name": "Bash", "tool_input": tool_input})


def run_hook(sandbox, command, code, cwd=None, env=None):
    stdin = build_event(cwd or sandbox.root, command=command)
    return sandbox.run(*HOOK, stdin=stdin, code=code, env=env).stderr


def submit_tool_call(sandbox, command="", cwd=None, **call):
    return handle_tool_call(
        ToolCall(str(cwd or sandbox.root), command, **call), Project(sandbox.root)
    )


def list_decisions(sandbox):
    return [entry.decision for entry in approvals.read_decision_log(Project(sandbox.root))][::-1]


def test_blocked_command_runs_once_after_approval(repo):
    assert run_hook(repo, "git push", 0) == ""
    assert "no command is waiting" in repo.run_fab("guard", "approve", code=1).stderr
    output = run_hook(repo, PUSH, 2)
    [request] = repo.get_json("guard", "status")["requests"]
    assert f"fab guard approve {request['id']}" in output
    assert f"    {PUSH}\n" in repo.get_output("guard", "approve")
    run_hook(repo, PUSH, 0)
    run_hook(repo, PUSH, 2)
    log = repo.get_json("guard", "log")
    assert [entry["decision"] for entry in log] == ["held", "approved", "used", "held"]
    assert stat.S_IMODE((repo.root / ".fab-run/guard.jsonl").stat().st_mode) == 0o600
    assert repo.run_git("status", "--porcelain") == ""


def test_approval_is_limited_to_one_command_directory_and_change(current_repo, monkeypatch):
    project = Project(current_repo.root)
    submit_tool_call(current_repo, PUSH)
    approvals.approve_request(project, approvals.list_pending_requests(project)[0].id)
    assert submit_tool_call(current_repo, f"{PUSH} origin main")
    assert submit_tool_call(current_repo, PUSH, cwd=current_repo.root / "fab")
    with monkeypatch.context() as worker:
        worker.setenv("FAB_WORKER_CHANGE", "ab12")
        assert submit_tool_call(current_repo, PUSH)
    assert submit_tool_call(current_repo, PUSH) is None


@pytest.mark.parametrize(("later_s", "is_allowed"), [(240, True), (301, False), (-3600, False)])
def test_an_approval_lasts_five_minutes(current_repo, monkeypatch, later_s, is_allowed):
    project = Project(current_repo.root)
    submit_tool_call(current_repo, PUSH)
    approvals.approve_request(project, approvals.list_pending_requests(project)[0].id)
    then_s = time.time() + later_s
    monkeypatch.setattr(time, "time", lambda: then_s)
    assert (submit_tool_call(current_repo, PUSH) is None) is is_allowed
    assert list_decisions(current_repo)[2:] == (["used"] if is_allowed else ["expired", "held"])


def test_denying_withdraws_an_approval(current_repo):
    project = Project(current_repo.root)
    submit_tool_call(current_repo, PUSH)
    request = approvals.approve_request(project, approvals.list_pending_requests(project)[0].id)
    assert current_repo.get_output("guard", "deny", request.id) == f"Denied: {PUSH}"
    with pytest.raises(FabError, match="no open request"):
        approvals.approve_request(project, request.id)
    assert submit_tool_call(current_repo, PUSH)


def run_hooks_concurrently(sandbox, envs):
    children = [sandbox.spawn(*HOOK, env=env, stdin=-1) for env in envs]
    for child in children:
        child.stdin.write(build_event(sandbox.root, command=PUSH))
    for child in children:
        child.stdin.close()
    return sorted(child.wait() for child in children)


def test_parallel_workers_queue_and_only_one_can_use_an_approval(repo):
    workers = [WORKER | {"FAB_WORKER_CHANGE": f"ab1{n}"} for n in range(5)]
    assert run_hooks_concurrently(repo, workers) == [2] * 5
    requests = {
        item.change: item.id for item in approvals.list_pending_requests(Project(repo.root))
    }
    assert len(requests) == 5
    assert "5 requests are waiting" in repo.run_fab("guard", "approve", code=1).stderr
    assert "the apply worker of ab13" in repo.get_output("guard", "approve", requests["ab13"])
    assert run_hooks_concurrently(repo, [workers[3]] * 5) == [0, 2, 2, 2, 2]


def test_interactive_approval_displays_each_full_command(current_repo):
    submit_tool_call(current_repo, "git reset --hard #\r\x1b[2Kls")
    submit_tool_call(current_repo, PUSH)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    displayed = current_repo.spawn("fab", "guard", "approve", stdin=terminal).communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    assert r"git reset --hard #\r\x1b[2Kls" in displayed
    assert [item.decision for item in approvals.list_open_requests(Project(current_repo.root))] == [
        "held",
        "approved",
    ]


def test_a_worker_cannot_approve_or_uninstall(repo):
    assert "status: paused" in run_hook(repo, PUSH, 2, env=WORKER)
    for subcommand, variable in [("approve", "FAB_ATTEMPT"), ("uninstall", "FAB_WORKER_CHANGE")]:
        assert (
            "a worker cannot"
            in repo.run_fab("guard", subcommand, env={variable: "x"}, code=1).stderr
        )
    assert "only the user" in run_hook(repo, "fab guard approve", 2)
    assert list_decisions(repo) == ["held", "refused", "refused", "refused"]


def test_every_worktree_shares_the_queue_even_after_the_agent_has_left_it(repo):
    for tree in (repo.root / ".fab-worktrees/one", repo.base / "beside"):
        repo.run_git("worktree", "add", "-q", tree)
        env = {"CLAUDE_PROJECT_DIR": str(tree)}
        run_hook(repo, f"git -C {tree} reset --hard", 2, cwd=repo.home, env=env)
    assert len(approvals.list_pending_requests(Project(repo.root))) == 2


def test_truncated_log_entry_is_ignored(current_repo):
    project = Project(current_repo.root)
    submit_tool_call(current_repo, PUSH)
    approvals.approve_request(project, approvals.list_pending_requests(project)[0].id)
    log = approvals.get_log_path(project)
    os.truncate(log, log.stat().st_size - 9)
    assert submit_tool_call(current_repo, PUSH)
    assert list_decisions(current_repo) == ["held", "held"]


def test_call_is_blocked_if_checking_or_logging_fails(repo):
    assert "PreToolUse event" in repo.run(*HOOK, stdin="{", code=2).stderr
    assert "refused" in run_hook(repo, PUSH, 2, cwd=repo.home)
    repo.write_file(".fab-run", "in the way")
    assert ".fab-run" in run_hook(repo, PUSH, 2)


def test_check_writes_no_log_entry(repo):
    assert repo.get_output("guard", "check", PUSH, code=1).startswith("held: a force push")
    assert repo.get_output("guard", "check", "ls") == "allowed"
    assert not (repo.root / ".fab-run").exists()


def test_protect_source_allows_only_workers_to_write_source(current_repo, monkeypatch):
    current_repo.write_config(source_paths=["./src/", "lib/*.py"])
    assert submit_tool_call(current_repo, path="src/a.py") is None
    current_repo.write_config(source_paths=["./src/", "lib/*.py"], guard={"protect_source": True})
    (current_repo.root / "alias").symlink_to("src")
    create_worktree(Project(current_repo.root), "one")
    for path in ("src/a.py", "fab/../src/a", "alias/a", "lib/a.py", "../repo.worktrees/one/src/a"):
        assert "protect_source" in submit_tool_call(current_repo, path=path)
    for command in ("echo >src/a", "sed -i s/a/b/ src/a", "cp a src", "ls | sudo tee -a src/a"):
        assert "protect_source" in submit_tool_call(current_repo, command)
    for path in ("src2/a.py", "docs/src/a.md", "fab/changes/x/intake.md", "../src/a"):
        assert submit_tool_call(current_repo, path=path) is None
    assert (
        submit_tool_call(
            current_repo, "cp src/a b; sed s/a/b/ src/a >c; cd src; wc <a 2>&1 >/dev/null"
        )
        is None
    )
    assert submit_tool_call(current_repo, path="src/a.py", is_from_subagent=True) is None
    monkeypatch.setenv("FAB_WORKER_STAGE", "apply")
    assert submit_tool_call(current_repo, path="src/a.py") is None


def test_invalid_config_is_reported_and_can_be_edited(repo):
    repo.write_file("fab/project/config.yaml", "guard: [\n")
    stopped = repo.run(*HOOK, stdin=build_event(repo.root, file_path="src/a.py"), code=2)
    assert "config.yaml:" in stopped.stderr
    repo.run(*HOOK, stdin=build_event(repo.root, file_path="fab/project/config.yaml"))


def test_harmless_command_imports_no_slow_library(repo):
    stdin = build_event(repo.root, command="git status >/dev/null")
    loaded = repo.run(sys.executable, "-X", "importtime", *HOOK[1:], stdin=stdin).stderr.split()
    assert "tree_sitter" in loaded
    assert not {"typer", "ruamel.yaml", "pydantic", "subprocess"} & set(loaded)
