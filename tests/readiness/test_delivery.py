import itertools
import os
import signal
from dataclasses import replace

import anyio
import pytest

from readiness.delivery import deliver_text, resume_delivery
from readiness.errors import (
    InputNotEmptyError,
    NotReadyError,
    PaneError,
    PaneMissingError,
    TmuxError,
    UnconfirmedDeliveryError,
)
from readiness.input_lock import Timeouts, lock_pane_input
from readiness.runner import LocalRunner
from readiness.screen import Screen
from tests.support.sandbox import wait_until
from tests.support.tmux import TmuxServer

TEXT = "Read .fab-dispatch/ab12/apply-prompt.md and execute it."
LONG_TEXT = " ".join(f"word{number}" for number in range(90))
SHORT_TIMEOUTS = Timeouts(echo_s=0.1, reaction_s=0.2)
STYLES = ["style=rules", "style=frame", "style=bar"]


@pytest.fixture(autouse=True)
def disable_enter_delays(monkeypatch):
    """The scripted agent needs no pause before Enter."""
    monkeypatch.setattr("readiness.delivery.ENTER_DELAY_S", 0)
    monkeypatch.setattr("readiness.delivery.ENTER_RETRY_DELAYS_S", (0, 0))


class InterceptingRunner(LocalRunner):
    """Calls `before_command(command_line)` before each command."""

    def __init__(self, before_command):
        self.before_command = before_command

    async def run(self, argv, stdin, timeout_s):
        self.before_command(" ".join(argv))
        return await super().run(argv, stdin, timeout_s)


def intercept_commands(pane, before_command):
    return replace(pane, tmux=replace(pane.tmux, runner=InterceptingRunner(before_command)))


@pytest.mark.parametrize("style", STYLES)
async def test_text_arrives_intact_in_a_narrow_pane(sandbox, style):
    agent = TmuxServer(sandbox, columns=40).open_agent(style)
    texts = [
        TEXT,
        TEXT,
        "-n x;",
        "#{pid} $HOME 'é' \"日本語\" \\;",
        LONG_TEXT,
        "a" * 36,
        "50%=^+%=^+",
    ]
    for text in texts:
        await deliver_text(agent.pane, text)
    assert agent.submitted == texts


async def test_partial_repaint_is_not_treated_as_a_draft(sandbox):
    agent = TmuxServer(sandbox).open_agent("partial_repaint")
    for _ in range(3):
        await deliver_text(agent.pane, TEXT)
    assert agent.submitted == [TEXT] * 3


@pytest.mark.parametrize("text", ["a\nb", "a\tb", "\x1b[A", " ", "a\\", "x" * 4001, "\udcff"])
async def test_invalid_text_is_rejected_before_any_tmux_call(text):
    with pytest.raises(PaneError, match=r"--prompt-file|blank"):
        await deliver_text(None, text)


@pytest.mark.parametrize("quirk", ["cooked", "drop_input", "frozen"])
async def test_delivery_waits_for_an_agent_that_is_still_starting(tmux_server, sandbox, quirk):
    agent = tmux_server.open_agent(f"{quirk}=up")
    with pytest.raises(NotReadyError) as caught:
        await deliver_text(agent.pane, TEXT, timeout_s=0.1, timeouts=SHORT_TIMEOUTS)
    assert not caught.value.enter_pressed
    assert "%" not in tmux_server.capture_screen(agent.id)
    call_counter = itertools.count()
    await deliver_text(
        intercept_commands(
            agent.pane, lambda _: next(call_counter) == 6 and sandbox.write_file("up", "")
        ),
        TEXT,
    )
    assert agent.submitted == [TEXT]


async def test_continuously_redrawn_screen_does_not_block_delivery(tmux_server):
    agent = tmux_server.open_agent("clock", ready=False)
    await deliver_text(agent.pane, TEXT)
    assert agent.submitted == [TEXT]


async def test_ignored_enter_fails_although_the_screen_changes(tmux_server):
    agent = tmux_server.open_agent("ignore_enter", "clock")
    with pytest.raises(UnconfirmedDeliveryError, match="did not react") as caught:
        await deliver_text(agent.pane, TEXT, timeouts=Timeouts(reaction_s=0.4))
    assert caught.value.enter_pressed
    assert caught.value.snippet.count(TEXT) == 1


@pytest.mark.parametrize("style", STYLES)
async def test_enter_that_inserted_a_line_break_is_retried(tmux_server, style):
    agent = tmux_server.open_agent("newline=1", style)
    await deliver_text(agent.pane, TEXT)
    assert agent.submitted == [TEXT]


async def test_enter_retries_are_bounded(tmux_server):
    agent = tmux_server.open_agent("newline=99")
    with pytest.raises(UnconfirmedDeliveryError, match="every Enter"):
        await deliver_text(agent.pane, TEXT)


async def test_late_repaint_is_submitted_once(tmux_server):
    agent = tmux_server.open_agent("late=0.7")
    await deliver_text(agent.pane, TEXT, timeouts=Timeouts(reaction_s=30))
    assert agent.submitted == [TEXT]


async def test_dialog_is_never_answered(tmux_server):
    parked, early, late = (
        tmux_server.open_agent("dialog"),
        tmux_server.open_agent(),
        tmux_server.open_agent("dialog_after_submit"),
    )
    with pytest.raises(NotReadyError, match="parked"):
        await deliver_text(parked.pane, TEXT, timeouts=SHORT_TIMEOUTS)

    def open_dialog_before_enter(command):
        if " Enter" in command:
            tmux_server("send-keys", "-t", early.id, "C-g")
            tmux_server.wait_for_text(early.id, "trust")

    with pytest.raises(PaneError, match="Enter was") as caught:
        await deliver_text(intercept_commands(early.pane, open_dialog_before_enter), TEXT)
    assert not caught.value.enter_pressed
    with pytest.raises(UnconfirmedDeliveryError):
        await deliver_text(late.pane, TEXT, timeouts=Timeouts(echo_s=0.1, reaction_s=0.5))
    assert not any(agent.read_events("answer") for agent in (parked, early, late))
    tmux_server("send-keys", "-t", late.id, "1")
    await resume_delivery(late.pane, TEXT)
    assert late.submitted == [TEXT]


@pytest.mark.parametrize("style", STYLES)
async def test_draft_is_kept_and_nothing_is_sent(tmux_server, style):
    for draft in ("mine", "|mine", "mine\n", "mine\n\n", "|\nmine", "?", "Read", "list:\n* "):
        agent = tmux_server.open_agent(f"draft={draft}", style)
        with pytest.raises(InputNotEmptyError):
            await deliver_text(agent.pane, TEXT)
        tmux_server("send-keys", "-t", agent.id, "Enter")
        assert wait_until(lambda agent=agent: agent.submitted) == [draft.replace("|", "")]


@pytest.mark.parametrize("prompt", ["$ ", "me@host:~# ", "! "])
def test_nested_shell_prompt_is_not_an_empty_input_field(prompt):
    assert not Screen((f"{prompt}text",), len(prompt) + 4, 0).contains_only("text")


async def test_concurrent_deliveries_are_serialized(tmux_server):
    agent = tmux_server.open_agent()
    texts = [f"{name} {TEXT} {TEXT}" for name in "abcd"]
    async with anyio.create_task_group() as tasks:
        for text in texts:
            tasks.start_soon(deliver_text, agent.pane, text)
    assert sorted(agent.submitted) == texts


async def test_stalled_holder_loses_the_lock_and_cannot_type(tmux_server):
    agent = tmux_server.open_agent()
    async with lock_pane_input(agent.pane, SHORT_TIMEOUTS) as stalled:
        await deliver_text(agent.pane, TEXT, timeouts=Timeouts(lease_s=0.1))
        with pytest.raises(PaneError, match="took over"):
            await stalled.paste_text("late")
    assert agent.submitted == [TEXT]
    assert tmux_server("list-buffers") == ""


async def test_copy_mode_before_every_call_loses_no_input(tmux_server):
    agent = tmux_server.open_agent("newline=1")
    await deliver_text(
        intercept_commands(agent.pane, lambda _: tmux_server("copy-mode", "-t", agent.id)), TEXT
    )
    assert agent.submitted == [TEXT]


async def test_synchronized_neighbour_gets_no_key(tmux_server):
    agent = tmux_server.open_agent()
    neighbour = tmux_server.open_agent("dialog", placement=("split-window", "-t", agent.id))
    tmux_server("set-option", "-w", "-t", agent.id, "synchronize-panes", "on")
    await deliver_text(agent.pane, TEXT)
    assert (agent.submitted, neighbour.read_events("key")) == ([TEXT], [])
    assert tmux_server.get_variable(agent.id, "pane_synchronized") == "1"


async def test_enter_never_reaches_a_pane_with_a_reused_id(tmux_server):
    agent, replacement_agents = tmux_server.open_agent(), []

    def restart_server(command):
        if " Enter" in command:
            tmux_server.restart()
            replacement_agents.append(tmux_server.open_agent("dialog"))

    with pytest.raises(PaneMissingError):
        await deliver_text(intercept_commands(agent.pane, restart_server), TEXT)
    assert (replacement_agents[0].id, replacement_agents[0].read_events("key")) == (agent.id, [])


async def test_timeout_at_enter_reports_possible_submission(tmux_server):
    class HangingRunner(LocalRunner):
        timeout_override_s = None

        async def run(self, argv, stdin, timeout_s):
            if " Enter" in " ".join(argv):
                os.kill(tmux_server.pid, signal.SIGSTOP)
                self.timeout_override_s = 0.1
            return await super().run(argv, stdin, self.timeout_override_s or timeout_s)

    agent = tmux_server.open_agent()
    with pytest.raises(TmuxError) as caught:
        await deliver_text(
            replace(agent.pane, tmux=replace(tmux_server.tmux, runner=HangingRunner())), TEXT
        )
    assert caught.value.enter_pressed
    os.kill(tmux_server.pid, signal.SIGCONT)
    await resume_delivery(agent.pane, TEXT, Timeouts(repaint_s=0, lease_s=0))
    assert agent.submitted == [TEXT]


class Crash(BaseException):
    pass


async def test_crash_before_any_keystroke_never_loses_or_repeats_the_text(tmux_server):
    text = f"{TEXT} {TEXT}"
    for crash_index in itertools.count(1):
        agent, keystrokes, recorded = tmux_server.open_agent("newline=1"), itertools.count(), []

        def crash_at_keystroke(command, keystrokes=keystrokes, crash_index=crash_index):
            if "copy-mode" in command and next(keystrokes) == crash_index:
                raise Crash

        async def record_before_enter(recorded=recorded):
            recorded.append(True)

        try:
            await deliver_text(
                intercept_commands(agent.pane, crash_at_keystroke),
                text,
                before_enter=record_before_enter,
            )
        except Crash:
            await (resume_delivery if recorded else deliver_text)(
                agent.pane, text, timeouts=Timeouts(repaint_s=0)
            )
            assert agent.submitted == [text]
        else:
            assert crash_index >= 9
            return
