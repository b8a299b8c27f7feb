import json
import os
import signal
from dataclasses import replace

import pytest

from readiness.errors import NoServerError, PaneMissingError, TmuxError
from readiness.pane import Pane
from readiness.pane_creation import open_pane
from readiness.tmux import Tmux
from tests.support.sandbox import wait_until

SPECIAL_TEXTS = [
    "a#b",
    "#{pane_id}",
    "#(touch ran)",
    "##",
    "#[x] ##[y]",
    "-n",
    "end;",
    r"a\;",
    "$x »",
]
DUMP_SCRIPT = (
    "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))' >env.tmp; mv env.tmp env"
)


async def test_missing_pane_missing_server_and_hung_server_raise_distinct_errors(tmux_server):
    for pane_id in ("%99", "", "main:0"):
        with pytest.raises(PaneMissingError):
            await Pane.find_by_id(tmux_server.tmux, pane_id)
    os.kill(tmux_server.pid, signal.SIGSTOP)
    with pytest.raises(TmuxError, match="did not answer"):
        await Pane.find_by_id(replace(tmux_server.tmux, timeout_s=0.1), tmux_server.initial_pane_id)
    os.kill(tmux_server.pid, signal.SIGCONT)
    tmux_server.stop()
    for socket in (tmux_server.socket, tmux_server.socket + "-never"):
        with pytest.raises(NoServerError):
            await Pane.find_by_id(Tmux(socket=socket), tmux_server.initial_pane_id)


async def test_absent_tmux_is_not_an_absent_server(tmux_server, monkeypatch):
    monkeypatch.setenv("PATH", str(tmux_server.sandbox.bin))
    with pytest.raises(TmuxError, match="could not run tmux"):
        await Pane.find_by_id(tmux_server.tmux, tmux_server.initial_pane_id)


async def test_pane_with_a_reused_id_is_not_modified(tmux_server):
    original_pane = tmux_server.open_pane("sleep 100")
    tmux_server.restart()
    replacement_pane = tmux_server.open_pane("sleep 100", name="theirs")
    assert replacement_pane.id == original_pane.id
    for call in (
        original_pane.close(),
        original_pane.capture_text(5),
        original_pane.rename_window("ours"),
    ):
        with pytest.raises(PaneMissingError):
            await call
    assert await replacement_pane.get_window_name() == "theirs"
    await replacement_pane.close()
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]


async def test_text_is_never_expanded_as_a_format(tmux_server, sandbox):
    for text in SPECIAL_TEXTS:
        (sandbox.root / text).mkdir()
        pane = tmux_server.open_pane("touch here; sleep 100", cwd=sandbox.root / text, name=text)
        wait_until((sandbox.root / text / "here").exists)
        assert await pane.get_window_name() == text
        await pane.rename_window(f"{text} \\ {text}")
        assert await pane.get_window_name() == f"{text} \\ {text}"
    split = tmux_server.open_pane(
        "sleep 100", name="#{pid};", placement=("split-window", "-t", tmux_server.initial_pane_id)
    )
    assert tmux_server.get_variable(split.id, "pane_title") == "#{pid};"
    assert not list(sandbox.base.rglob("ran"))


def test_worker_gets_the_callers_environment_and_none_of_the_servers(tmux_server, sandbox):
    tmux_server("set-environment", "-g", "STALE", "old")
    tmux_server("set-environment", "-g", "KEY", "old")
    expected = {
        "KEY": "it's $new\n`é`;",
        "A": "a" * 100_000,
        "B": "b" * 100_000,
        "TMUX_PANE": "%77",
    }
    pane = tmux_server.open_pane(f"{DUMP_SCRIPT}; sleep 100", env=expected)
    wait_until((sandbox.root / "env").exists)
    actual = json.loads(sandbox.read_file("env"))
    assert actual.items() >= (expected | {"TMUX_PANE": pane.id}).items()
    assert "STALE" not in actual
    assert "$new" not in tmux_server.get_variable(pane.id, "pane_start_command")
    assert tmux_server("list-buffers") == ""


async def test_failed_open_leaves_no_environment_behind(tmux_server, sandbox):
    with pytest.raises(TmuxError, match="could not open"):
        tmux_server.open_pane("true", placement=("split-window", "-t", "%99"))
    assert tmux_server("list-buffers") == ""


def test_single_program_replaces_the_shell_after_the_prelude(tmux_server):
    pane = tmux_server.open_pane("sleep $DELAY\n", prelude="DELAY=100")
    wait_until(lambda: tmux_server.get_variable(pane.id, "pane_current_command") == "sleep")


@pytest.mark.parametrize("command", ["X=1 echo said", "true && echo said", "true\necho said"])
async def test_screen_of_a_pane_that_dies_at_once_can_be_kept(tmux_server, command):
    pane = tmux_server.open_pane(command, keep_screen=True)
    wait_until(lambda: tmux_server.get_variable(pane.id, "pane_dead") == "1")
    assert "said" in await pane.capture_text(100)


async def test_first_session_starts_its_server(current_repo):
    pane = await open_pane(
        Tmux(name="fresh"),
        "touch here; sleep 100",
        cwd=str(current_repo.root),
        environment=current_repo.env,
        placement=("new-session", "-d", "-s", "run"),
    )
    assert pane.socket.endswith("/fresh")
    wait_until((current_repo.root / "here").exists)
