"""Limits, clocks and timeouts of pane workers."""

import json

import pytest

from fab.execution.pane_screens import find_limit_message, is_clock_tick
from tests.support.events import wait_for_event
from tests.support.mock_model import ErrorReply
from tests.support.real_agents import INTERACTIVE_COMMANDS, RealAgents

RUN_ARGUMENTS = ("run", "--pane", "--json", "ab12", "--until", "apply")


@pytest.mark.parametrize(
    ("screen", "is_limit"),
    [
        ("  ⎿  You've hit your session limit · resets 3pm (UTC)\n\n> ", True),
        ("■ You've hit your usage limit. Upgrade to Pro, or try\nagain at 3:00 PM.\n", True),
        ("│ Usage limit reached for gemini-2.5-pro. │\n│ ● 1. Keep trying │", True),
        ("  ⎿  API Error: 429 Too Many Requests\n> ", True),
        ("  ⎿  API Error: 429 Too Many Requests\n✻ Working (3s · esc to interrupt)", False),
        ("∷ API Error: Request rejected (429) · This request would exceed\n❯ ", True),
        ("Error: 429 Too Many Requests\n> ", False),
        ("● I handled the case where you've hit your usage limit.\n> ", False),
    ],
)
def test_only_the_agents_own_final_limit_message_counts(screen, is_limit):
    assert (find_limit_message(screen, 1.8e9) is not None) == is_limit


def test_a_clock_is_not_activity_and_scrolling_is():
    assert is_clock_tick("> \n⠋ 09:59:59 (59s)", "> \n⠙ 10:00:00 (1m 0s)")
    assert not is_clock_tick("step 1\nstep 2\nstep 3", "step 2\nstep 3\nstep 4")
    assert not is_clock_tick("> a", "> ab")


def test_a_limit_in_a_pane_holds_the_provider(pane_agent):
    message = "You've hit your usage limit. Try again in 1s."
    # Repeated, because the TUI clears the screen while the delivery is confirmed.
    draw = f'printf "\\033[8;1H%s" "{message}" >/dev/tty'
    pane_agent.set_script("ab12.apply.1", f"while :; do {draw}; sleep 0.2; done")
    pane_agent.write_config(run={"stall": 2})
    pane_agent.sandbox.commit_all()
    run = pane_agent.sandbox.spawn("fab", *RUN_ARGUMENTS, env=pane_agent.env)
    wait_for_event(run, "provider-held")


def test_a_pane_with_a_clock_is_idle_and_times_out(pane_agent):
    pane_agent.set_script(
        "ab12.apply.1", "while :; do printf '\\r%s' $(date +%T) >/dev/tty; sleep 1; done"
    )
    pane_agent.write_config(run={"stall": 1.5, "timeout": 5})
    pane_agent.sandbox.commit_all()
    run = pane_agent.sandbox.spawn("fab", *RUN_ARGUMENTS, env=pane_agent.env)
    assert "idle with no result" in wait_for_event(run, "waiting")["message"]
    assert wait_for_event(run, "worker-ended")["outcome"] == "timeout"
    assert wait_for_event(run, "run-finished")["reached"] == ["ab12"]


@pytest.mark.agents
@pytest.mark.parametrize("program", ["claude", "codex"])
def test_a_limit_of_a_real_agent_holds_the_provider(pane_agent, program):
    pane_agent.write_config(INTERACTIVE_COMMANDS[program], run={"stall": 10})
    pane_agent.sandbox.commit_all()
    with RealAgents(pane_agent.sandbox) as agents:
        agents.model.script = lambda _: ErrorReply(429)
        run = pane_agent.sandbox.spawn("fab", *RUN_ARGUMENTS, env=pane_agent.env)
        for event in map(json.loads, run.stdout):
            if event["event"] == "provider-held" or "idle" in event["message"]:
                break
        assert event["event"] == "provider-held", event.get("screen")
