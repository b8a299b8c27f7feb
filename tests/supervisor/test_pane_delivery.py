import anyio
import pytest

from fab.execution.pane_monitor import continue_in_pane
from readiness import delivery
from readiness.errors import PaneError
from supervisor import attempt_archive, pane_delivery
from supervisor.observe import read_observation
from supervisor.record import AttemptMetadata
from supervisor.workers.base import LaunchRequest
from supervisor.workers.local_pane_host import LocalPaneHost
from tests.support.pane_agent import CONTINUATION_INSTRUCTION, PROMPT_INSTRUCTION
from tests.support.sandbox import is_process_alive, wait_until

CONTINUATION_FLAGS = ("--prompt-file", ".fab-dispatch/ab12/apply-continuation.md")


@pytest.fixture
def finished_agent(pane_agent, current_repo):
    """A worker that has written its first result, and blocks before writing its second."""
    pane_agent.set_script("ab12.apply.2", "wait_barrier go; write_success 'turn: second'")
    pane_agent.open_ready_pane()
    anyio.run(pane_delivery.deliver_prompt, pane_agent.apply_dispatch)
    wait_until(lambda: not read_observation(pane_agent.apply_dispatch).is_running)
    pane_agent.sandbox.write_file(CONTINUATION_FLAGS[1], "Fix it.\n")
    return pane_agent


def continue_with_rework(pane_agent):
    request = LaunchRequest(
        pane_agent.tui_command,
        b"All of it, with the rework.\n",
        pane={},
        metadata=AttemptMetadata(iteration=2),
    )
    return anyio.run(continue_in_pane, pane_agent.apply_dispatch, "Fix it.\n", request)


def test_blocking_dialog_is_reported_and_not_answered(pane_agent, tmux_server):
    pane_agent.set_quirks("ab12.apply", "dialog")
    pane_agent.open_ready_pane()
    report = pane_agent.run_dispatch_command("ready").stdout
    assert report.startswith("parked\npane: %1\n--- last 20 lines ---\nDo you trust this folder?")
    assert (
        "Do you trust"
        in pane_agent.run_dispatch_command("deliver", "--timeout", "0", code=1).stderr
    )
    assert (
        "nothing to deliver"
        in pane_agent.run_dispatch_command("deliver", "--prompt-file", "absent", code=1).stderr
    )
    assert pane_agent.read_events("answer") == []
    assert not pane_agent.apply_dispatch.load_record().is_delivered


def test_one_of_two_concurrent_deliveries_is_rejected(pane_agent):
    pane_agent.set_script("ab12.apply", "true")
    pane_agent.open_ready_pane()
    processes = [
        pane_agent.sandbox.spawn("fab", "dispatch", "deliver", "ab12", "apply") for _ in range(2)
    ]
    assert sorted(child.wait(60) for child in processes) == [0, 1]
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION]


@pytest.mark.parametrize("script", ["true", "write_success"])
def test_kill_after_enter_does_not_repeat_delivery(pane_agent, script):
    pane_agent.set_script("ab12.apply", f"{script}; touch over")
    pane_agent.open_ready_pane()
    pane_agent.kill_fab("after", "Enter")
    pane_agent.run_dispatch_command("deliver", code=-9)
    wait_until((pane_agent.sandbox.root / "over").exists)
    assert not pane_agent.apply_dispatch.load_record().is_delivered
    pane_agent.run_dispatch_command("deliver")
    assert pane_agent.apply_dispatch.load_record().is_delivered
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION]


@pytest.mark.slow
def test_continuation_and_previous_result_survive_kills(finished_agent):
    first = finished_agent.apply_dispatch.result_path.read_text()
    finished_agent.kill_fab("after", "paste-buffer", skip=1)
    finished_agent.run_dispatch_command("deliver", *CONTINUATION_FLAGS, code=-9)
    assert (finished_agent.get_state(), finished_agent.apply_dispatch.result_path.read_text()) == (
        "done",
        first,
    )

    finished_agent.kill_fab("before", "Enter")
    finished_agent.run_dispatch_command("deliver", *CONTINUATION_FLAGS, code=-9)
    assert finished_agent.apply_dispatch.get_archived_path(1, "-result.yaml").read_text() == first
    assert "earlier delivery" in finished_agent.run_dispatch_command("deliver", code=1).stderr
    finished_agent.run_dispatch_command("deliver", *CONTINUATION_FLAGS)
    assert finished_agent.get_state() == "running"
    finished_agent.release_barrier("go")
    finished_agent.run_dispatch_command("wait")
    assert "second" in finished_agent.apply_dispatch.result_path.read_text()
    assert finished_agent.read_events() == [PROMPT_INSTRUCTION, CONTINUATION_INSTRUCTION]
    assert attempt_archive.list_archived_attempts(finished_agent.apply_dispatch) == [1]


def test_previous_result_does_not_complete_continuation(finished_agent, monkeypatch):
    async def raise_exit(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(LocalPaneHost, "remove_result", raise_exit)
        continue_with_rework(finished_agent)
    assert finished_agent.apply_dispatch.result_path.exists()
    assert read_observation(finished_agent.apply_dispatch).is_running
    anyio.run(pane_delivery.deliver_prompt, finished_agent.apply_dispatch)
    assert read_observation(finished_agent.apply_dispatch).is_running
    assert finished_agent.read_events() == [PROMPT_INSTRUCTION, CONTINUATION_INSTRUCTION]


def test_failure_before_enter_rolls_back_continuation(finished_agent, monkeypatch):
    async def fail_before_enter(*_, before_enter, timeout_s):
        await before_enter()
        raise PaneError("a dialog came up")

    before = read_observation(finished_agent.apply_dispatch)
    monkeypatch.setattr(delivery, "deliver_text", fail_before_enter)
    assert continue_with_rework(finished_agent) is None
    assert read_observation(finished_agent.apply_dispatch) == before
    assert list(finished_agent.apply_dispatch.get_archived_path(1, "").parent.iterdir()) == []


def test_rework_is_a_new_attempt_whose_whole_tree_can_be_killed(finished_agent):
    finished_agent.set_script(
        "ab12.apply.2", "(setsid sleep 1000 & echo $! >pid.tmp; mv pid.tmp pid)"
    )
    old = finished_agent.apply_dispatch.load_record()
    new = continue_with_rework(finished_agent)
    assert (new.pane, new.attempt, new.metadata.iteration) == (old.pane, 2, 2)
    assert new.token != old.token
    assert finished_agent.read_prompt("ab12.apply.2") == "Fix it.\n"
    assert "with the rework" in finished_agent.apply_dispatch.prompt_path.read_text()
    wait_until((finished_agent.sandbox.root / "pid").exists)
    assert finished_agent.sandbox.get_output("dispatch", "orphans") == "no orphaned processes"
    finished_agent.run_dispatch_command("kill")
    assert not is_process_alive(int(finished_agent.sandbox.read_file("pid")))


def test_unsent_input_or_dead_pane_prevents_continuation(finished_agent, tmux_server):
    tmux_server("send-keys", "-t", "%1", "-l", "my own words")
    tmux_server.wait_for_text("%1", "my own words")
    assert continue_with_rework(finished_agent) is None
    assert "my own words" in tmux_server.capture_screen("%1")
    tmux_server("kill-pane", "-t", "%1")
    assert continue_with_rework(finished_agent) is None
    assert finished_agent.get_state() == "done"
    assert finished_agent.read_events() == [PROMPT_INSTRUCTION]
