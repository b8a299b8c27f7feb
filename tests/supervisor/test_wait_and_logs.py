import io
import json
import os
import signal
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import timestamps
from supervisor.storage import logs
from tests.support.sandbox import is_process_alive, wait_until

WAIT_FOR_BARRIER = "until [ -e go.$FAB_WORKER_CHANGE ]; do sleep 0.02; done"
# Well below the fallback poll interval, so a wait that no event wakes fails.
WAKE_TIMEOUT_S = 20


def spawn_wait_command(repo, *args):
    """Spawn `fab dispatch wait`, and return once it has subscribed to events."""
    child = repo.spawn("fab", "dispatch", "wait", *args)
    fds = f"/proc/{child.pid}/fd"
    if sys.platform == "linux":
        wait_until(lambda: "anon_inode:inotify" in repo.run("ls", "-l", fds, code=None).stdout)
    return child


def test_wait_wakes_when_the_wrapper_is_killed(repo, stage):
    stage.start_worker("sleep 600")
    child = spawn_wait_command(repo, "ab12", "apply")
    os.killpg(stage.record["pgid"], signal.SIGKILL)
    assert child.communicate(timeout=WAKE_TIMEOUT_S)[0] == "orphaned\n"


def test_a_wait_that_times_out_or_is_interrupted_leaves_the_worker_running(repo, stage):
    stage.start_worker("sleep 600")
    assert stage("wait", "--timeout", "0.1") == "running"
    child = spawn_wait_command(repo, "ab12", "apply")
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    assert stage("status") == "running"


def test_wait_polls_where_there_are_no_events(repo, stage):
    stage.start_worker(f"{WAIT_FOR_BARRIER}; {stage.WRITE_RESULT_COMMAND}")
    without_inotify = (
        "import asyncinotify\n"
        "def refuse(*_, **__): open('go.ab12', 'w'); raise OSError(24, 'Too many open files')\n"
        "asyncinotify.Inotify = refuse\n"
        "from fab.cli.main import main; main()"
    )
    process = repo.run(
        sys.executable, "-c", without_inotify, "dispatch", "wait", "ab12", "apply", timeout_s=20
    )
    assert process.stdout == "done\n"


def test_wait_any_and_all_accept_several_dispatches(repo, stage):
    repo.add_change("cd34", "other", stage="apply")
    stage.start_worker(f"{WAIT_FOR_BARRIER}; {stage.WRITE_RESULT_COMMAND}")
    repo.run_fab("dispatch", "start", "cd34", "apply")
    first, both = (
        spawn_wait_command(repo, "--any"),
        spawn_wait_command(repo, "--all", "ab12/apply", "other/apply", "--json"),
    )
    repo.write_file("go.cd34", "")
    assert first.communicate(timeout=WAKE_TIMEOUT_S)[0] == "cd34/apply done\n"
    assert both.poll() is None
    repo.write_file("go.ab12", "")
    assert [row["state"] for row in json.loads(both.communicate(timeout=WAKE_TIMEOUT_S)[0])] == [
        "done"
    ] * 2
    assert repo.get_output("dispatch", "wait", "--all") == ""
    repo.run_fab("dispatch", "wait", "--any", "ab12", code=2)
    missing = repo.run_fab("dispatch", "wait", "--any", "ab12/review", code=1)
    assert "no dispatch for ab12/review" in missing.stderr


def test_logs_follow_prints_as_the_worker_writes_and_ends_with_it(repo, stage):
    stage.start_worker(
        f"echo one; {WAIT_FOR_BARRIER}; echo two; "
        "until [ -e end ]; do sleep 0.02; done; printf three"
    )
    child = repo.spawn("fab", "dispatch", "logs", "ab12", "apply", "--follow")
    assert child.stdout.readline() == "one\n"
    repo.write_file("go.ab12", "")
    assert child.stdout.readline() == "two\n"
    repo.write_file("end", "")
    assert child.stdout.read() == "three"
    assert child.wait() == 0


def test_the_tail_of_a_huge_log_takes_little_memory(repo, stage):
    with open(repo.write_file(stage.dir / "apply.log", ""), "ab") as log:
        log.truncate(2 << 30)
        log.write(b"\n1\n2\n3\n")
    limited = "ulimit -v 400000; exec fab dispatch logs ab12 apply --tail 2"
    assert repo.run("sh", "-c", limited).stdout == "2\n3\n"


@given(st.lists(st.sampled_from([b"", b"a", b"b" * 40_000]), max_size=8), st.integers(1, 9))
def test_tail_is_the_last_lines(lines, count):
    data = b"\n".join(lines)
    file = io.BytesIO(data)
    logs.seek_tail(file, count)
    assert file.read() == b"".join(data.splitlines(keepends=True)[-count:])


@pytest.mark.parametrize(("idle_s", "health"), [(0, "working"), (120, "quiet"), (900, "stale")])
def test_list_reports_health_across_worktrees(repo, stage, idle_s, health):
    stage.set_command("echo $$ >> pids; exec sleep 600")
    repo.commit_all()
    other = repo.base / "elsewhere"
    repo.run_git("worktree", "add", "-q", other)
    stage.dir = other / ".fab-dispatch/ab12"
    stage("start", cwd=other)
    idle_since = time.time() - idle_s
    stage.update_record(started_at=timestamps.format_timestamp(idle_since))
    os.utime(stage.dir / "apply.log", (idle_since, idle_since))
    [row] = repo.get_json("dispatch", "list")
    assert (row["state"], row["attempt"], row["health"]) == ("running", 1, health)
    assert row["worktree"] == str(other)
    assert row["age_s"] >= idle_s


def test_orphans_are_found_by_token_and_never_by_name(repo, stage):
    same_name_process = repo.spawn("sleep", "601")
    repo.add_change("cd34", "other", stage="apply")
    stage.set_command("sleep 601")
    repo.run_fab("dispatch", "start", "cd34", "apply")
    stage.start_worker(f"setsid sleep 601 & echo $! >> pids; {stage.WRITE_RESULT_COMMAND}")
    stage("wait")
    [orphan_pid] = stage.wait_for_pids()
    assert [row["pid"] for row in repo.get_json("dispatch", "orphans")] == [orphan_pid]
    repo.run_fab("dispatch", "orphans", "--kill")
    assert not is_process_alive(orphan_pid)
    assert same_name_process.poll() is None
    assert repo.get_output("dispatch", "status", "cd34", "apply") == "running"


def test_clean_and_archive_leave_a_change_whose_worker_runs(repo, stage):
    stage.start_worker("echo $$ >> pids; sleep 600")
    repo.write_file(".fab-dispatch/zz99/apply.log", "")
    assert "is empty" in repo.run_fab("dispatch", "clean", "", code=1).stderr
    cleaned = repo.run_fab("dispatch", "clean", code=1)
    assert cleaned.stdout == "removed dispatch state for zz99\n"
    assert "fab dispatch kill ab12 apply" in cleaned.stderr
    repo.run_fab("change", "archive", "ab12", code=1)
    assert stage("status") == "running"
    assert (
        repo.get_output("dispatch", "clean", "--orphans") == "no orphaned dispatch state to clean"
    )
    worker = stage.wait_for_pids()[0]
    repo.run_fab("dispatch", "clean", "ab12", "--force")
    assert not is_process_alive(worker)
    assert not stage.dir.exists()
