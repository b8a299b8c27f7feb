import os
import signal
import subprocess

import pytest

from supervisor.system import processes
from tests.support.sandbox import is_process_alive, wait_until

SPAWN_PROCESS_TREE = (
    "echo $$ >> pids; setsid sleep 600 & echo $! >> pids; env -i sleep 600 & echo $! >> pids"
)


def test_kill_terminates_process_tree_of_worker_with_timeout(repo, stage):
    stage.start_worker(f"{SPAWN_PROCESS_TREE}; wait", "--timeout", "200")
    pids = stage.wait_for_pids(3)
    assert stage("kill") == f"killed ab12/apply (pgid {stage.record['pgid']})"
    assert not any(map(is_process_alive, pids))
    assert not repo.list_processes()
    assert stage("status") == "orphaned"
    assert "already dead" in stage("kill")


def test_kill_returns_only_when_a_worker_that_ignores_term_is_gone(stage):
    stage.start_worker(f"trap '' TERM; {SPAWN_PROCESS_TREE}; wait")
    pids = stage.wait_for_pids(3)
    stage("kill")
    assert not any(map(is_process_alive, pids))


def test_result_written_during_termination_is_ignored(stage):
    stage.start_worker(
        f"trap '{stage.WRITE_RESULT_COMMAND}; exit 0' TERM; echo $$ >> pids; sleep 600 & wait"
    )
    stage.wait_for_pids()
    stage("kill")
    assert stage("status") == "orphaned"


@pytest.mark.parametrize("writer", ["fab", "fab-kit"])
def test_unrelated_process_with_recorded_pid_is_never_signalled(repo, stage, writer):
    # First, since start times count in 10 ms ticks, within which no real pid is reused.
    unrelated = repo.spawn("sleep", "600", start_new_session=True)
    stage.start_worker("echo $$ >> pids; sleep 600")
    stage.wait_for_pids()
    os.killpg(stage.record["pgid"], signal.SIGKILL)
    stage.update_record(pid=unrelated.pid, pgid=unrelated.pid)
    if writer == "fab-kit":
        (stage.dir / "apply.yaml").write_text(f"pid: {unrelated.pid}\npgid: {unrelated.pid}\n")
    assert stage("status") == "orphaned"
    assert "already dead" in stage("kill")
    stage("restart")
    assert unrelated.poll() is None


def test_a_record_from_before_a_reboot_is_orphaned(stage):
    stage.start_worker("sleep 600")
    stage.update_record(boot_id="an-earlier-boot")
    assert stage("status") == "orphaned"


def test_a_worker_that_fab_kit_launched_is_watched_and_killed(repo, stage):
    wrapper = repo.spawn(
        "sh", "-c", f"sleep 600; echo $? > {stage.dir}/apply.exit", start_new_session=True
    )
    repo.write_file(stage.dir / "apply.yaml", f"pid: {wrapper.pid}\npgid: {wrapper.pid}\n")
    assert stage("status") == "running"
    stage("kill")
    assert not repo.list_processes()


def test_a_zombie_wrapper_is_gone(repo, stage):
    stage.start_worker("true")
    stage("wait")
    (stage.dir / "apply.exit").unlink()
    zombie = repo.spawn("cat", stdin=subprocess.PIPE, start_new_session=True)
    stage.update_record(
        pid=zombie.pid, process_start=processes.get_process_identity(zombie.pid).start
    )
    assert stage("status") == "running"
    zombie.stdin.close()
    assert stage("wait") == "orphaned"


def test_relaunch_terminates_processes_that_outlived_the_wrapper(stage):
    stage.start_worker(
        f"trap '{stage.WRITE_RESULT_COMMAND}; exit' TERM; {SPAWN_PROCESS_TREE}; wait"
    )
    previous_pids = stage.wait_for_pids(3)
    os.kill(stage.record["pid"], signal.SIGKILL)
    assert stage("wait") == "orphaned"
    stage.set_command("true")
    stage("restart")
    assert not any(map(is_process_alive, previous_pids))
    # The old worker wrote a result as it was ended, and that does not complete this attempt.
    assert stage("wait") == "failed (no-result)"
    assert (stage.dir / "attempts/apply.1-result.yaml").exists()


def test_an_empty_result_or_exit_file_is_never_done(stage):
    stage.start_worker(': > "$FAB_WORKER_RESULT"')
    assert stage("wait") == "failed (no-result)"
    wait_until(lambda: not is_process_alive(stage.record["pid"]))
    (stage.dir / "apply-result.yaml").write_text("status: success\n")
    (stage.dir / "apply.exit").write_text("")
    assert stage("status") == "orphaned"


def test_a_result_still_open_for_writing_is_not_yet_a_result(repo, stage):
    writer = "echo 'status: success'; touch began; until [ -e go ]; do sleep 0.02; done; echo a: b"
    stage.start_worker(
        f'({writer}) > "$FAB_WORKER_RESULT" & until [ -e began ]; do sleep 0.01; done'
    )
    wait_until(lambda: (stage.dir / "apply.exit").exists())
    assert stage("status") == "running"
    waiter = repo.spawn("fab", "dispatch", "wait", "ab12", "apply")
    repo.write_file("go", "")
    assert waiter.communicate(timeout=20)[0] == "done\n"
    assert (stage.dir / "apply-result.yaml").read_text().endswith("a: b\n")


@pytest.mark.parametrize("text", ["", "pid: [1\n", "pid: many\n", "- a\n"])
def test_damaged_record_is_reported_and_forced_clean_terminates_its_worker(repo, stage, text):
    stage.start_worker("echo $$ >> pids; sleep 600")
    worker = stage.wait_for_pids()[0]
    (stage.dir / "apply.yaml").write_text(text)
    error = repo.run_fab("dispatch", "status", "ab12", "apply", code=1).stderr
    assert "apply.yaml" in error
    assert "fab dispatch clean ab12 --force" in error
    repo.run_fab("dispatch", "clean", "ab12", "--force")
    assert not is_process_alive(worker)


def test_stall_timeout_terminates_idle_worker(repo, stage):
    stage.start_worker("sleep 600", "--stall", "1")
    observation = repo.get_json("dispatch", "wait", "ab12", "apply")
    assert (observation["state"], observation["exit"]) == ("failed", 124)
    assert "no activity for 1 s" in stage("logs")


def test_stall_timeout_ignores_worker_that_uses_cpu_without_output(stage):
    busy = "end=$(($(date +%s) + 4)); while [ $(date +%s) -lt $end ]; do :; done"
    stage.start_worker(f"{busy}; {stage.WRITE_RESULT_COMMAND}", "--stall", "2")
    assert stage("wait") == "done"
