import os
import re
import select
import stat
import subprocess

import pytest

from supervisor.record import AttemptRecord
from supervisor.wrapper import WRAPPER_PATH, build_wrapper_variables
from tests.support.sandbox import is_process_alive, wait_until


def test_a_worker_gets_its_prompt_and_is_done_with_a_result(repo, stage):
    output = stage.start_worker(
        f'cat; echo "$FAB_WORKER_CHANGE $FAB_WORKER_STAGE $PWD"; {stage.WRITE_RESULT_COMMAND}'
    )
    reason = r"mode: headless \(descended: native unavailable\)"
    assert re.fullmatch(rf"dispatched ab12/apply \(pid (\d+), pgid \1, {reason}\)", output)
    assert stage("wait") == "done"
    assert stage("logs") == f"the prompt\nab12 apply {repo.root}"
    pid = stage.record["pid"]
    assert repo.get_json("dispatch", "status", "thing", "apply") == {
        "change": "ab12",
        "stage": "apply",
        "state": "done",
        "mode": "headless",
        "pid": pid,
        "pgid": pid,
        "exit": 0,
    }


@pytest.mark.parametrize("subcommand", ["start", "restart"])
def test_only_one_concurrent_launch_succeeds(repo, stage, subcommand):
    stage.start_worker("true")
    stage("wait")
    stage.set_command("echo $$ >> pids; sleep 600")
    launchers = [repo.spawn("fab", "dispatch", subcommand, "ab12", "apply") for _ in range(5)]
    refusals = [launcher.communicate()[1] for launcher in launchers if launcher.wait()]
    assert len(refusals) == 4
    assert all("is already running" in refusal for refusal in refusals)
    assert len(stage.wait_for_pids()) == 1


@pytest.mark.parametrize(
    "command",
    [
        "echo one >&2 && cat && exit 7",
        "cat | tr a-z a-z; echo one >&2; exit 7",
        """X=one sh -c 'cat; echo "$X"; exit 7'""",
        "cat\necho one\nexit 7\n",
    ],
)
def test_prompt_log_and_exit_code_apply_to_the_whole_command(repo, stage, command):
    stage.start_worker(command)
    assert repo.get_json("dispatch", "wait", "ab12", "apply")["exit"] == 7
    assert sorted(stage("logs").split("\n")) == ["one", "the prompt"]


def test_timeout_terminates_compound_command_without_fab_running(repo, stage):
    stage.start_worker(
        "setsid sleep 600 & echo $! >> pids; true && sleep 600 | cat", "--timeout", "1"
    )
    wait_until(lambda: (stage.dir / "apply.exit").exists())
    assert not is_process_alive(stage.wait_for_pids()[0])
    observation = repo.get_json("dispatch", "wait", "ab12", "apply")
    assert (observation["state"], observation["exit"]) == ("failed", 124)
    wait_until(lambda: not repo.list_processes())


def test_a_worker_with_a_deadline_keeps_no_python_resident_and_leaves_no_timer(repo, stage):
    flags = ("--timeout", "600", "--stall", "600")
    stage.start_worker(
        f"echo $$ >> pids; until [ -e go ]; do sleep 0.02; done; {stage.WRITE_RESULT_COMMAND}",
        *flags,
    )
    stage.wait_for_pids()
    assert not [
        p for p in repo.list_processes() if is_process_alive(p.pid) and "python" in p.name()
    ]
    repo.write_file("go", "")
    assert stage("wait") == "done"
    wait_until(lambda: not repo.list_processes())


def test_a_model_name_stays_one_argument_inside_a_nested_shell(repo, stage):
    model = """a b'c"; touch pwned"""
    stage.set_command("""sh -c 'printf "[%s]" {model}'""", profiles={"default": {"model": model}})
    stage("start")
    stage("wait")
    assert stage("logs") == f"[{model}]"
    assert not (repo.root / "pwned").exists()


@pytest.mark.parametrize("subcommand", ["start", "status", "logs", "kill", "restart", "wait"])
def test_a_stage_cannot_be_a_path(repo, stage, subcommand):
    assert (
        'unknown stage "../x"'
        in repo.run_fab("dispatch", subcommand, "ab12", "../x", code=1).stderr
    )


def test_restart_keeps_the_earlier_attempts_and_the_prompt(stage):
    stage.start_worker(f"echo first; {stage.WRITE_RESULT_COMMAND}; exit 3")
    assert stage("wait") == "failed"
    stage.set_command("cat")
    stage("restart")
    assert stage("wait") == "failed (no-result)"
    assert stage("logs") == "the prompt"
    assert stage("logs", "--attempt", "1") == "first"
    assert (stage.dir / "attempts/apply.1-result.yaml").read_text() == "status: success\n"
    assert stage.record["attempt"] == 2


def test_restart_without_prompt_writes_no_record(repo, stage):
    stage.set_command("true")
    assert (
        "no persisted prompt" in repo.run_fab("dispatch", "restart", "ab12", "apply", code=1).stderr
    )
    assert not (stage.dir / "apply.yaml").exists()


def test_worker_inherits_no_agent_variables_or_file_descriptors(repo, stage):
    stage.set_command("env; echo $$ >> pids; sleep 600")
    read_fd, write_fd = os.pipe()
    variables = {"CLAUDECODE": "1", "CODEX_THREAD_ID": "t", "FAB_WORKER_EXTRA": "x", "KEPT": "yes"}
    start = repo.spawn(
        "fab", "dispatch", "start", "ab12", "apply", env=variables, pass_fds=[write_fd]
    )
    os.close(write_fd)
    start.communicate(timeout=60)
    stage.wait_for_pids()
    assert select.select([read_fd], [], [], 30)[0]
    assert os.read(read_fd, 1) == b""
    os.close(read_fd)
    names = {line.partition("=")[0] for line in stage("logs").split("\n")}
    assert names & set(variables) == {"KEPT"}
    assert not [name for name in names if name.startswith("FAB__")]


def test_prompts_and_logs_are_private_and_ignored_by_git(repo, stage):
    (repo.root / ".gitignore").unlink()
    stage.start_worker(stage.WRITE_RESULT_COMMAND)
    stage("wait")
    for path in (
        stage.dir,
        *(stage.dir / f"apply{suffix}" for suffix in (".log", "-prompt.md", ".yaml")),
    ):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    assert ".fab-dispatch" not in repo.run_git("status", "--porcelain")


@pytest.mark.parametrize("works", [True, False])
def test_a_worker_gets_its_own_scope_where_systemd_run_works(repo, stage, works):
    run_in_scope = 'while [ "$1" != -- ]; do shift; done; shift; SCOPED=yes exec "$@"'
    repo.write_script("systemd-run", run_in_scope if works else "exit 1")
    stage.start_worker(
        f'echo "scoped=$SCOPED"; {stage.WRITE_RESULT_COMMAND}',
        env={"XDG_RUNTIME_DIR": str(repo.base)},
    )
    assert stage("wait") == "done"
    assert stage("logs") == ("scoped=yes" if works else "scoped=")


@pytest.mark.parametrize("recorded", [True, False])
def test_worker_starts_after_launcher_dies_only_if_record_was_saved(sandbox, recorded):
    record = AttemptRecord(spawn_cmd="touch began", token="feed")
    sandbox.write_file("apply-prompt.md", "")
    sandbox.write_file("apply.yaml", record.to_yaml() if recorded else "token: another\n")
    variables = build_wrapper_variables(record, str(sandbox.root / "apply"), "false")
    sandbox.spawn("sh", WRAPPER_PATH, env=variables, stdin=subprocess.DEVNULL).wait()
    assert (sandbox.root / "began").exists() == recorded


def test_native_and_pane_modes_are_rejected_before_any_write(repo, stage):
    assert (
        "resolves to native mode"
        in repo.run_fab("dispatch", "start", "ab12", "apply", code=1).stderr
    )
    refusal = repo.run_fab("dispatch", "start", "ab12", "apply", "--pane", code=1)
    assert "fab dispatch open" in refusal.stderr
    repo.run_fab("dispatch", "restart", "ab12", "apply", "--pane", "--headless", code=2)
    remote_launch = repo.run_fab("dispatch", "start", "ab12", "ship", "--host", "box", code=1)
    assert "only this machine" in remote_launch.stderr
    assert not stage.dir.exists()


def test_stale_tmux_variable_falls_back_to_headless(stage):
    env = {"FAB_DISPATCH_MODE": "pane", "TMUX": f"{stage.sandbox.base}/gone,1,0"}
    stage.set_command("true", interactive_command="cat")
    assert "descended: pane unavailable: tmux unreachable" in stage("start", env=env)


def test_a_users_own_supervisor_module_shadows_nothing(repo, stage):
    repo.write_file("supervisor.py", "raise SystemExit('shadowed')\n")
    stage.start_worker("sleep 600", "--timeout", "1")
    assert stage("wait") == "failed"
    assert stage("logs").startswith("fab: ending the worker")
