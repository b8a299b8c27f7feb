import anyio
import pytest

from readiness.errors import PaneMissingError
from readiness.input_lock import Timeouts
from readiness.readiness_probe import ReadinessState, check_readiness, wait_for_screen_change
from readiness.terminal import parse_terminal
from tests.support.sandbox import wait_until
from tests.support.tmux import wait_for_pane_ready

SHORT_TIMEOUTS = Timeouts(echo_s=0.05, reaction_s=0.1)
LONG_TIMEOUTS = Timeouts(echo_s=30, reaction_s=30)


@pytest.mark.parametrize("wrap", ["{}", "{}; echo over", "sh -c '{}; true'; true"])
async def test_wrapped_agent_is_ready_and_unchanged_by_the_probe(tmux_server, wrap):
    agent = tmux_server.open_agent(wrap=wrap)
    before = tmux_server.capture_screen(agent.id)
    assert (await check_readiness(agent.pane, LONG_TIMEOUTS)).state is ReadinessState.READY
    assert tmux_server.capture_screen(agent.id) == before


@pytest.mark.parametrize(
    "command",
    [
        "echo up; cat",
        "echo up; sleep 100",
        "PS1=up bash --norc",
        "PS1=up sh",
        "PS1=up bash --norc 3> >(cat)",
        "bash -c 'read -rsn1 -p up; touch answered'",
    ],
)
async def test_nothing_is_typed_into_a_non_agent_program(tmux_server, sandbox, command):
    pane = tmux_server.open_pane(f"exec bash {sandbox.write_file('start', command)}")
    tmux_server.wait_for_text(pane.id, "up")
    assert (await check_readiness(pane, SHORT_TIMEOUTS)).state is ReadinessState.BOOTING
    assert tmux_server.capture_screen(pane.id) == "up"
    assert not (sandbox.root / "answered").exists()


async def test_raw_program_that_only_echoes_is_not_ready(tmux_server):
    pane = tmux_server.open_pane("stty raw -echo; echo up; cat")
    tmux_server.wait_for_text(pane.id, "up")
    assert (await check_readiness(pane, SHORT_TIMEOUTS)).state is not ReadinessState.READY


async def test_dialog_is_reported_parked_and_its_dismissal_is_detected(tmux_server):
    agent = tmux_server.open_agent("dialog")
    for _ in range(3):
        report = await check_readiness(agent.pane, SHORT_TIMEOUTS)
        assert report.state is ReadinessState.PARKED
    assert "trust this folder" in report.snippet
    assert await wait_for_pane_ready(agent.pane, timeouts=SHORT_TIMEOUTS) == report
    assert not await wait_for_screen_change(agent.pane, report.screen, 0.05)
    wait_until(lambda: len(set(agent.read_events("key"))) > 1)
    assert not agent.read_events("answer")
    tmux_server("send-keys", "-t", agent.id, "1")
    assert await wait_for_screen_change(agent.pane, report.screen, 30)
    assert (await wait_for_pane_ready(agent.pane)).state is ReadinessState.READY


@pytest.mark.parametrize("quirk", ["dialog_after_idle=0.05", "dialog_after_busy=0.7"])
async def test_input_field_shown_briefly_before_a_dialog_is_not_ready(tmux_server, quirk):
    agent = tmux_server.open_agent(quirk, ready=False)
    assert (
        await wait_for_pane_ready(agent.pane, timeouts=SHORT_TIMEOUTS)
    ).state is ReadinessState.PARKED


async def test_probe_leaves_password_field_empty(tmux_server):
    agent = tmux_server.open_agent("masked", "draft=abc")
    assert (await check_readiness(agent.pane, Timeouts(echo_s=0.3))).state is ReadinessState.PARKED
    assert tmux_server.capture_screen(agent.id) == "API key: ***"


@pytest.mark.parametrize("draft", ["mine", "two\nlines", "a|b", "50%", "%======="])
async def test_draft_survives_a_probe(tmux_server, draft):
    agent = tmux_server.open_agent(f"draft={draft}")
    assert (await check_readiness(agent.pane, LONG_TIMEOUTS)).state is ReadinessState.READY
    tmux_server("send-keys", "-t", agent.id, "Enter")
    assert wait_until(lambda: agent.submitted) == [draft.replace("|", "")]


async def test_sentinels_that_echo_late_are_removed_by_the_next_probe(tmux_server, sandbox):
    agent = tmux_server.open_agent("frozen=thaw", "draft=mine")
    for _ in range(3):
        assert (await check_readiness(agent.pane, SHORT_TIMEOUTS)).state is ReadinessState.PARKED
    sandbox.write_file("thaw", "")
    assert (await check_readiness(agent.pane, LONG_TIMEOUTS)).state is ReadinessState.READY
    assert "❯ mine\n" in tmux_server.capture_screen(agent.id)


async def test_dead_pane_is_missing_and_its_screen_is_shown(tmux_server):
    pane = tmux_server.open_pane("echo bad flag", keep_screen=True)
    with pytest.raises(PaneMissingError, match="is dead") as caught:
        await wait_for_pane_ready(pane)
    assert "bad flag" in caught.value.snippet


async def test_many_probes_run_concurrently(tmux_server):
    agents = [tmux_server.open_agent(ready=False) for _ in range(8)]
    states = []

    async def probe_agent(agent):
        states.append((await wait_for_pane_ready(agent.pane, timeouts=LONG_TIMEOUTS)).state)

    async with anyio.create_task_group() as tasks:
        for agent in agents:
            tasks.start_soon(probe_agent, agent)
    assert states == [ReadinessState.READY] * 8
    assert "FAB_" not in tmux_server("show-environment", "-gh")


def test_terminal_is_read_from_the_output_of_bsd_stty_and_ps():
    modes = "speed 9600 baud;\nlflags: -icanon -isig -iexten -echo echoe\n--\n"
    shell = "  70    70    81 Ss   -zsh\n"
    agent = "  81    81    81 S+   /bin/sh /opt/bin/agent\n  82    81    81 R+   node cli.js\n"
    terminal = parse_terminal(modes + shell + agent)
    assert (terminal.is_agent_reading, terminal.is_busy, terminal.foreground_pgid) == (
        True,
        True,
        81,
    )
    assert not parse_terminal(modes + shell.replace("81", "70")).is_agent_reading
