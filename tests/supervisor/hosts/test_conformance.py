"""Behaviour that is the same for workers on every backend."""

import asyncio
import contextlib
import os
import signal

import pytest

from supervisor import attempt_archive
from supervisor.dispatch import AlreadyRunningError
from supervisor.state import DispatchState, TerminationReason


async def test_prompt_log_edits_and_result_are_transferred_intact(worker_backend):
    prompt = b"-n 100% 'it' \\n $(x) \0\xff\r\n\n"
    observation = await worker_backend.run_worker(
        "cat >got; echo out; echo err >&2; "
        'echo "$FAB_WORKER_CHANGE/$FAB_WORKER_STAGE"; write_success',
        prompt=prompt,
    )
    assert (observation.state, observation.exit_code) == (DispatchState.DONE, 0)
    assert (worker_backend.sandbox.root / "got").read_bytes() == prompt
    assert worker_backend.log_text == "out\nerr\nab12/apply\n"
    assert worker_backend.dispatch.result_path.read_text() == "status: success\n"


async def test_each_way_to_fail_has_its_state_and_earlier_attempts_are_kept(worker_backend):
    observation = await worker_backend.run_worker("echo first; write_success; exit 3")
    assert (observation.state, observation.exit_code) == (DispatchState.FAILED, 3)
    assert (
        await worker_backend.run_worker(': >"$FAB_WORKER_RESULT"', prompt=None)
    ).state is DispatchState.NO_RESULT
    assert worker_backend.dispatch.get_archived_path(1, ".log").read_text() == "first\n"
    assert list(attempt_archive.read_archived_records(worker_backend.dispatch)) == [1]


async def test_one_of_two_launches_succeeds_and_its_log_is_readable_while_running(worker_backend):
    launches = [
        worker_backend.launch_worker("echo early; wait_barrier; write_success") for _ in range(2)
    ]
    outcomes = await asyncio.gather(*launches, return_exceptions=True)
    assert sum(isinstance(item, AlreadyRunningError) for item in outcomes) == 1
    await worker_backend.wait_until(lambda: worker_backend.started_tokens)
    assert (await worker_backend.refresh_observation()).is_running
    assert worker_backend.log_text == "early\n"
    worker_backend.release_worker()
    assert (await worker_backend.wait_for_worker()).state is DispatchState.DONE
    assert len(worker_backend.started_tokens) == 1


async def test_kill_terminates_process_tree_and_keeps_partial_edits(worker_backend):
    record = await worker_backend.launch_blocked_worker(
        "echo half >work; write_success; setsid sleep 600 & wait_barrier"
    )
    assert await worker_backend.kill_worker()
    assert not worker_backend.list_processes(record)
    assert (worker_backend.observation.state, worker_backend.observation.termination_reason) == (
        DispatchState.ORPHANED,
        TerminationReason.KILLED,
    )
    assert worker_backend.sandbox.read_file("work") == "half\n"
    assert not await worker_backend.kill_worker()


async def test_timeout_is_enforced_without_a_waiting_process(worker_backend):
    record = await worker_backend.launch_blocked_worker(
        "setsid sleep 600 & wait_barrier", timeout_s=1
    )
    await worker_backend.wait_until(lambda: not worker_backend.list_processes(record))
    observation = await worker_backend.wait_for_worker()
    assert (observation.state, observation.exit_code, observation.termination_reason) == (
        DispatchState.FAILED,
        124,
        TerminationReason.TIMEOUT,
    )


async def test_a_worker_that_dies_with_its_wrapper_is_orphaned(worker_backend):
    record = await worker_backend.launch_blocked_worker()
    for process in sorted(
        worker_backend.list_processes(record), key=lambda item: not item.is_wrapper
    ):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    assert (await worker_backend.wait_for_worker()).state is DispatchState.ORPHANED


async def test_worker_alive_after_grace_period_is_terminated_and_done(worker_backend):
    record = await worker_backend.launch_blocked_worker(
        "echo all >work; write_success; wait_barrier"
    )
    assert (await worker_backend.wait_for_worker(grace_s=0)).state is DispatchState.DONE
    assert worker_backend.sandbox.read_file("work") == "all\n"
    assert not worker_backend.list_processes(record)


async def test_result_open_for_writing_does_not_complete_attempt(worker_backend):
    await worker_backend.launch_blocked_worker(
        '{ echo "status: success"; wait_barrier; echo "summary: all"; } >"$FAB_WORKER_RESULT" &'
    )
    waiter = asyncio.create_task(worker_backend.wait_for_worker(grace_s=60))
    assert (await worker_backend.refresh_observation()).is_running
    worker_backend.release_worker()
    assert (await waiter).state is DispatchState.DONE
    assert worker_backend.dispatch.result_path.read_text().endswith("summary: all\n")


@pytest.mark.system
async def test_a_worker_that_stalls_is_ended_even_if_it_ignores_term(worker_backend):
    record = await worker_backend.launch_worker("trap '' TERM; sleep 600", stall_s=1)
    observation = await worker_backend.wait_for_worker()
    assert (observation.state, observation.exit_code, observation.termination_reason) == (
        DispatchState.FAILED,
        124,
        TerminationReason.STALLED,
    )
    assert not [
        process for process in worker_backend.list_processes(record) if not process.is_wrapper
    ]
