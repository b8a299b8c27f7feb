import os
import re
import shlex
import signal

import pytest

from tests.support.events import filter_events
from tests.support.sandbox import is_process_alive, wait_until
from tests.support.scripted_agent import ScriptedAgent

ALL = ["apply", "review", "hydrate"]


def test_changes_run_concurrently_and_each_becomes_one_commit(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script(
        "ab12.apply", 'touch "$control_dir/released.a"; wait_barrier b; make_edits; write_success'
    )
    agent.set_script(
        "cd34.apply", 'touch "$control_dir/released.b"; wait_barrier a; make_edits; write_success'
    )
    output = repo.get_output("run", "--all")
    assert agent.list_invocations("ab12") == agent.list_invocations("cd34") == ALL
    assert project.list_stages() == {"ab12": "ship:active", "cd34": "ship:active"}
    subjects = repo.run_git("log", "--format=%s", f"main..{project.get_branch()}").split("\n")
    assert subjects == ["feat: do ab12 (ab12)"]
    assert "2 of 2 reached hydrate" in output
    assert f"git merge {project.get_branch()}" in output
    assert repo.get_output("dispatch", "status", "ab12", "review") == "done"
    assert [event["event"] for event in project.run("--all")] == ["run-started", "run-finished"]


def test_a_prompt_is_self_contained(repo, project, agent):
    repo.write_file("fab/project/context.md", "not committed")
    project.run("ab12", "--until", "review")
    prompt = agent.read_prompt("ab12.review.1")
    for part in ("`fab/project/constitution.md`", "> not committed"):
        assert part in prompt
    assert ".fab-dispatch/ab12/review-result.yaml" in prompt
    assert "fab status refresh ab12" in prompt
    arguments = shlex.split(re.search(r"`git diff (.+?)`", prompt)[1])
    paths = repo.run_git("diff", "--name-only", *arguments, cwd=project.get_worktree_path())
    assert [path.rpartition("/")[2] for path in paths.split()] == ["plan.md", "ab12.txt"]
    assert not re.search(
        r"\$(id|name|base|change_dir|\{)", prompt + agent.read_prompt("ab12.apply.1")
    )
    assert agent.list_invocations("ab12") == ["apply", "review"]


def test_jobs_limits_concurrent_changes(project, agent):
    project.add_changes("cd34")
    project.run("--all", "--jobs", "1", "--until", "review")
    assert agent.list_invocations() == ["ab12 apply", "ab12 review", "cd34 apply", "cd34 review"]


def test_run_resumes_from_current_stage_through_ship(repo, project, agent):
    project.add_changes("cd34", stage="hydrate")
    agent.set_script("cd34.ship", "write_success 'pr: https://example.com/pull/7'")
    assert not filter_events(project.run("cd34", "--until", "ship"), "warning")
    assert agent.list_invocations() == ["cd34 hydrate", "cd34 ship"]
    assert repo.get_output("status", "get-prs", "cd34") == "https://example.com/pull/7"
    assert repo.get_output("status", "get-summary", "cd34") == "hydrate of cd34"
    project.add_changes("ef56", stage="ship")
    [warning] = filter_events(project.run("ef56", "--until", "ship"), "warning")
    assert "no remote named origin" in warning["message"]


def test_failed_review_causes_rework_with_findings(project, agent):
    agent.set_script("ab12.review.1", "write_rejection 'src/a.py:3 loses the last line'")
    project.run("ab12")
    assert agent.list_invocations("ab12") == ["apply", "review", *ALL]
    assert "src/a.py:3 loses the last line" in agent.read_prompt("ab12.apply.2")
    reviews = [
        (event["result"], event.get("rework"))
        for event in project.read_history()
        if event["event"] == "review"
    ]
    assert reviews == [("failed", "src/a.py:3 loses the last line"), ("passed", None)]


def test_exhausted_rework_budget_stops_change_until_explicit_retry(repo, project, agent):
    repo.write_file("fab/project/code-review.md", "## Rework Budget\r\n\r\n- **Max cycles**: 1\r\n")
    agent.set_script("ab12.review", "write_rejection 'still wrong'")
    stop = project.run_until_stopped("--all")
    assert (stop["why"], agent.list_invocations("ab12")) == ("rework", ["apply", "review"] * 2)
    assert "still wrong" in stop["evidence"]
    assert project.list_stages() == {"ab12": "review:failed"}
    assert project.run_until_stopped("--all") == stop
    assert len(agent.list_invocations()) == 4
    agent.set_script("ab12.review", "make_edits; write_success")
    project.run("ab12")
    assert agent.list_invocations("ab12")[4:] == ["review", "hydrate"]


@pytest.mark.parametrize(
    ("script", "why", "expected_text", "attempt_count"),
    [
        (
            "write_result 'status: failure' 'failed_task: T002' 'reason: no disk'",
            "worker",
            "T002: no disk",
            1,
        ),
        ("write_result 'status: [oops'", "result", "apply-result.yaml:", 3),
        ("write_result 'status: fine'", "result", "apply-result.yaml:2", 3),
        ("make_edits", "worker", "without a result", 2),
        ("make_edits; write_success; echo boom; exit 3", "worker", "exited with 3", 2),
    ],
)
def test_stopped_change_does_not_block_others(
    project, agent, script, why, expected_text, attempt_count
):
    project.add_changes("cd34")
    agent.set_script("ab12.apply", script)
    stop = project.run_until_stopped("--all", "--until", "apply")
    assert (stop["why"], stop["stage"]) == (why, "apply")
    assert expected_text in stop["reason"]
    assert os.path.exists(stop["path"])
    assert project.list_stages() == {"ab12": "apply:active", "cd34": "review:active"}
    assert agent.list_invocations("ab12") == ["apply"] * attempt_count
    agent.set_script("ab12.apply", "make_edits; write_success")
    project.run("ab12", "--until", "apply")
    assert agent.list_invocations("ab12") == ["apply"] * (attempt_count + 1)


def test_a_worker_that_dies_is_restarted_once(project, agent):
    project.add_changes("cd34")
    agent.set_script("ab12.apply.1", "kill -9 0")
    agent.set_script("cd34.apply", "kill -9 0")
    assert "one restart" in project.run_until_stopped("--all", change="cd34")["reason"]
    assert agent.list_invocations("ab12") == ["apply", *ALL]
    assert agent.list_invocations("cd34") == ["apply", "apply"]


def test_worker_that_never_exits_is_terminated_and_its_result_kept(repo, project, agent):
    agent.write_config(run={"result_grace": 1})
    agent.set_script("ab12.apply", "make_edits; write_success; sleep 600")
    project.run("ab12", "--until", "apply")
    assert not is_process_alive(agent.wait_for_invocation("ab12 apply"))
    assert repo.get_output("dispatch", "status", "ab12", "apply") == "done"


def test_score_gate_stops_change_before_worktree_is_created(project, agent):
    intake = project.change_directories["ab12"] / "intake.md"
    intake.write_text(intake.read_text().replace(":90", ":5"))
    assert project.run_until_stopped("ab12")["why"] == "gate"
    assert not project.get_worktree_path().exists()
    project.run("ab12", "--force", "--until", "apply")
    project.run("ab12")
    assert agent.list_invocations("ab12") == ALL


def test_a_missing_provider_is_reported_before_anything_starts(repo, project):
    completed = repo.run_fab("run", "--all", env={"FAB_AGENT_WORKERS": "claude"}, code=1)
    assert 'provider "claude" is not installed' in completed.stderr
    assert not repo.worktree_root.exists()


def test_a_dry_run_writes_nothing(repo, project):
    project.add_changes("cd34", stage="ship")
    assert repo.get_output("run", "--all", "--dry-run").splitlines() == [
        "260101-ab12-do-ab12: intake → apply → review → hydrate",
        "260101-cd34-do-cd34: already past hydrate",
    ]
    assert repo.run_git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(
    "flags",
    ["ab12 --all", "--until x", "--jobs 0", "--land --in-place", "--land --until apply"],
)
def test_incompatible_flags_are_usage_errors(repo, flags):
    assert repo.run_fab("run", *flags.split(), code=2).stderr.startswith("ERROR: ")


def test_in_place_needs_no_git_and_takes_one_change_at_a_time(sandbox):
    agent = ScriptedAgent(sandbox.create_project(git=False))
    sandbox.add_change("ab12", "do-one")
    sandbox.add_change("cd34", "do-two")
    assert "--in-place" in sandbox.run_fab("run", "--all", code=1).stderr
    sandbox.run_fab("run", "--all", "--in-place")
    assert agent.list_invocations() == [
        f"{change} {stage}" for change in ("ab12", "cd34") for stage in ALL
    ]
    assert sandbox.read_file("src/cd34.txt") == "turn 1\n"


def test_in_place_commits_nothing_and_is_not_silently_moved_to_a_worktree(repo, project):
    head = repo.run_git("rev-parse", "HEAD")
    project.run("ab12", "--in-place", "--until", "apply")
    assert (repo.run_git("rev-parse", "HEAD"), repo.run_git("diff", "--cached")) == (head, "")
    assert "add --in-place" in project.run_until_stopped("ab12")["reason"]
    project.run("ab12", "--in-place")


def test_post_hook_is_retried_until_it_passes(repo, project, agent):
    check = f"echo ran >> {repo.base}/hook; fab status current-stage ab12; [ -e {repo.base}/ok ]"
    agent.write_config(stage_hooks={"apply": {"post": check}})
    stop = project.run_until_stopped("ab12")
    assert (stop["why"], stop["evidence"]) == ("command", "review")
    repo.write_file(repo.base / "ok", "")
    project.run("ab12")
    assert repo.read_file(repo.base / "hook") == "ran\nran\n"
    assert agent.list_invocations("ab12") == ALL


def test_ctrl_c_leaves_workers_running_and_prints_next_steps(project, agent):
    agent.set_script("ab12.apply", "wait_barrier it; make_edits; write_success")
    run = project.spawn_run("ab12")
    worker = agent.wait_for_invocation("ab12 apply")
    run.send_signal(signal.SIGINT)
    output = run.communicate()[1]
    assert run.returncode == 130
    assert "fab run ab12" in output
    assert "fab dispatch kill --all" in output
    assert is_process_alive(worker)
    project.sandbox.run_fab("dispatch", "kill", "--all")
    assert not is_process_alive(worker)


def test_two_runs_never_process_same_change(repo, project, agent):
    agent.set_script("ab12.apply", "wait_barrier it; make_edits; write_success")
    pid = repo.get_json("run", "ab12", "--detach")["pid"]
    agent.wait_for_invocation("ab12 apply")
    second = project.spawn_run("ab12")
    assert any(f"handed to the run with pid {pid}" in line for line in second.stdout)
    agent.release_barrier("it")
    assert second.wait() == 0
    wait_until(lambda: not is_process_alive(pid))
    assert agent.list_invocations("ab12") == ALL
    assert "stop" not in project.read_run_state()


def test_live_table_escapes_worker_text(repo, project, agent):
    agent.set_script(
        "ab12.review",
        r"""wait_barrier it; write_result 'status: failure' 'reason: "[b]x\e]0;pwned\a"'""",
    )
    tmux = ("tmux", "-u", "-L", "test")
    repo.run(*tmux, "new-session", "-d", "-x", "120", "fab run ab12; sleep 600")

    def capture_screen():
        return repo.run(*tmux, "capture-pane", "-p").stdout

    wait_until(lambda: re.search(r"ab12-do-ab12 +✓ +● +·", capture_screen()))
    agent.release_barrier("it")
    wait_until(lambda: "0 of 1 reached" in capture_screen())
    assert re.search(r"✓ +✗ +·.*\[b\]x", capture_screen())
    assert "pwned" not in repo.run(*tmux, "display", "-p", "#{pane_title}").stdout


def test_corrupt_status_or_run_state_stops_only_its_change(repo, project):
    project.add_changes("cd34", "ef56")
    (project.change_directories["cd34"] / ".status.yaml").write_text("progress: [")
    repo.write_file(".fab-run/changes/ef56.json", "{")
    events = project.run("--all", "--until", "apply", code=1)
    reasons = {
        event["change"]: event["reason"] for event in events if event["event"] == "change-stopped"
    }
    assert ".status.yaml" in reasons["cd34"]
    assert "ef56.json: is damaged" in reasons["ef56"]
    assert events[-1]["reached"] == ["ab12"]


def test_the_demo_lands_six_changes_with_no_identity_and_never_uses_the_users_agent(sandbox):
    sandbox.write_file(sandbox.home / ".fab-kit/config.yaml", "agent: {workers: claude}\n")
    output = sandbox.get_output("demo", "--dir", sandbox.root)
    for part in ("SCRIPTED", "back to apply (1/3)", "restarted", "6 of 6 reached hydrate"):
        assert part in output
    assert (
        sandbox.run("python3", "-m", "textkit", "slug", "Hello, World!").stdout == "hello-world\n"
    )
