"""The autopilot waits for no subprocess and no file lock on the event loop."""

import asyncio
import subprocess
import traceback

import anyio

from fab.autopilot.merge_completed import merge_completed_changes
from fab.autopilot.runner import AutopilotRunner
from supervisor.storage import files

# Calls under these functions are the scheduler's, unless they come back through an observer.
SCHEDULER_FUNCTIONS = {"run_changes", "check_prerequisites"}


def test_run_and_merge_block_only_in_threads(queue, current_repo, monkeypatch):
    queue.agent.set_script("bb22.apply", "write_result 'status: failure' 'reason: no idea'")
    queue.start_queue("aa11", "bb22")
    loop_callers, thread_callers = [], []

    def record_caller(function):
        def wrapper(*args, **kwargs):
            callers = loop_callers if asyncio._get_running_loop() else thread_callers
            for frame in reversed(traceback.extract_stack()):
                if frame.name in SCHEDULER_FUNCTIONS:
                    break
                if "/fab/autopilot/" in frame.filename:
                    callers.append(frame.name)
                    break
            return function(*args, **kwargs)

        return wrapper

    monkeypatch.setattr(subprocess.Popen, "wait", record_caller(subprocess.Popen.wait))
    monkeypatch.setattr(files, "lock_file", record_caller(files.lock_file))
    state = anyio.run(AutopilotRunner(None, lambda event: None).run_queue)
    assert "no idea" in state.autopilot_run.stop_reasons["bb22"]
    assert anyio.run(merge_completed_changes, lambda event: None) == {"aa11": ""}
    assert thread_callers and not loop_callers
