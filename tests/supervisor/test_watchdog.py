import os
import time

from supervisor.dispatch_paths import Dispatch
from supervisor.watchdog import CONTINUE_EXIT_CODE, main


def test_file_writes_are_activity_and_a_reconnect_loop_is_not(repo, stage):
    writes = "for n in 1 2 3; do echo $n >file; sleep 0.9; done"
    stage.start_worker(
        f"{writes}; while :; do echo Reconnecting...; sleep 0.9; done", "--stall", "1"
    )
    assert stage("wait") == "failed"
    assert repo.read_file("file") == "3\n"


def test_a_suspend_does_not_count_towards_a_stall(repo, stage, monkeypatch):
    stage.start_worker("echo $$ >>pids; exec sleep 600", "--stall", "600")
    stage.wait_for_pids()
    dispatch = Dispatch(repo.root, "ab12", "apply")
    arguments = (os.fspath(dispatch.root), "ab12", "apply", dispatch.load_record().token, "stalled")
    assert main(*arguments) == CONTINUE_EXIT_CODE
    resumed_at = time.time() + 8 * 3600
    monkeypatch.setattr(time, "time", lambda: resumed_at)
    assert [main(*arguments) for _ in range(3)] == [CONTINUE_EXIT_CODE] * 3
