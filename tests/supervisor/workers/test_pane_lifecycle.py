import json
import os
import signal
import sys
import time
from dataclasses import replace

import pytest

from supervisor import timestamps
from supervisor.record import AttemptRecord
from tests.support.pane_agent import PROMPT_INSTRUCTION, PaneAgent
from tests.support.sandbox import is_process_alive, wait_until
from tests.support.tmux import TmuxServer

pytestmark = pytest.mark.slow

IGNORE_SIGHUP_SCRIPT = """
trap '' HUP
env -i SANDBOX_MARKER=$SANDBOX_MARKER setsid sleep 1000 &
echo $$ $! >pids.tmp && mv pids.tmp pids
exec sleep 1000
"""


def wait_for_pids(sandbox):
    wait_until((sandbox.root / "pids").exists)
    return [int(word) for word in sandbox.read_file("pids").split()]


def test_open_ready_deliver_wait_and_reap(pane_agent, tmux_server):
    pane_agent.set_script("ab12.apply", "wait_barrier go; write_success")
    record = pane_agent.open_pane()
    status = json.loads(pane_agent.run_dispatch_command("status", "--json").stdout)
    assert status.items() >= {"state": "running", "pane": "%1", "delivered": False}.items()
    assert "no prompt yet" in pane_agent.sandbox.get_output("dispatch", "list")
    assert "already running (pane %1)" in pane_agent.run_dispatch_command("open", code=1).stderr
    wait_until(lambda: pane_agent.run_dispatch_command("ready").stdout == "ready\n")

    output = pane_agent.run_dispatch_command("deliver").stdout
    assert output == "delivered ab12/apply (pane %1, prompt .fab-dispatch/ab12/apply-prompt.md)\n"
    for subcommand in ("ready", "deliver"):
        assert (
            "already has its prompt" in pane_agent.run_dispatch_command(subcommand, code=1).stderr
        )
    assert "is running; nothing to reap" in pane_agent.run_dispatch_command("reap").stdout
    pane_agent.release_barrier("go")
    assert pane_agent.run_dispatch_command("wait").stdout == "done\n"
    assert pane_agent.read_prompt("ab12.apply.1") == "Do the work.\n"
    assert pane_agent.sandbox.get_output("dispatch", "orphans") == "no orphaned processes"

    assert (
        "keeping pane"
        in pane_agent.run_dispatch_command("reap", env={"FAB_DISPATCH_REAP_DONE": "false"}).stdout
    )
    pane_agent.sandbox.write_file("fab/project/config.yaml", "a: [")
    assert pane_agent.run_dispatch_command("reap").stdout == "reaped pane %1 for ab12/apply\n"
    assert not is_process_alive(record.pane_pid)
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]
    assert "already gone" in pane_agent.run_dispatch_command("reap").stdout
    assert pane_agent.get_state() == "done"
    assert PROMPT_INSTRUCTION in pane_agent.run_dispatch_command("logs").stdout
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION]


def test_an_unreachable_server_leaves_the_last_attempt_as_it_was(pane_agent):
    pane_agent.run_dispatch_command("start", "--headless")
    pane_agent.run_dispatch_command("wait")
    assert "headless dispatch" in pane_agent.run_dispatch_command("deliver", code=1).stderr
    assert "headless dispatch" in pane_agent.run_dispatch_command("reap").stdout
    refused = pane_agent.run_dispatch_command("restart", "-L", "absent", code=1).stderr
    assert 'pane mode requires a reachable tmux server, but tmux socket "absent"' in refused
    assert pane_agent.get_state() == "done"


@pytest.mark.parametrize("remain", ["on", "off"])
def test_pane_that_exits_immediately_is_orphaned_and_logs_its_screen(
    pane_agent, tmux_server, remain
):
    tmux_server("set-option", "-g", "remain-on-exit", remain)
    pane_agent.write_config("echo no such model; exit 0")
    pane_agent.open_pane()
    assert pane_agent.run_dispatch_command("wait").stdout == "orphaned\n"
    wait_until(
        lambda: (
            tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]
            and not tmux_server("list-buffers")
        )
    )
    assert pane_agent.run_dispatch_command("logs").stdout == "no such model\n"
    assert pane_agent.apply_dispatch.log_path.stat().st_mode & 0o077 == 0


def test_unrelated_pane_with_same_id_after_tmux_restart_is_untouched(pane_agent, tmux_server):
    record = pane_agent.open_pane()
    tmux_server.restart()
    unrelated = tmux_server.open_agent()
    assert unrelated.id == record.pane
    assert pane_agent.get_state() == "orphaned"
    for subcommand in ("ready", "deliver"):
        assert "fab dispatch restart" in pane_agent.run_dispatch_command(subcommand, code=1).stderr
    pane_agent.run_dispatch_command("kill")
    assert "opened" in pane_agent.run_dispatch_command("restart", "--pane").stdout
    assert is_process_alive(unrelated.pane.pid)
    assert unrelated.id in tmux_server.list_pane_ids()
    assert unrelated.submitted == []


def test_liveness_check_does_not_query_any_tmux_server(pane_agent, tmux_server):
    record, other = pane_agent.open_pane(), TmuxServer(pane_agent.sandbox, "other")
    unrelated = other.open_agent()
    os.kill(tmux_server.pid, signal.SIGSTOP)
    assert pane_agent.run_dispatch_command("status", env=other.env).stdout == "running\n"
    os.kill(tmux_server.pid, signal.SIGCONT)
    assert (
        pane_agent.run_dispatch_command("kill", env=other.env).stdout
        == "killed ab12/apply (pane %1)\n"
    )
    assert not is_process_alive(record.pane_pid)
    assert is_process_alive(unrelated.pane.pid)


def test_kill_terminates_process_tree_that_ignores_sighup(pane_agent, tmux_server):
    pane_agent.write_config(IGNORE_SIGHUP_SCRIPT)
    pane_agent.open_pane()
    tree = wait_for_pids(pane_agent.sandbox)
    pane_agent.run_dispatch_command("kill")
    assert not any(map(is_process_alive, tree))
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]
    assert "already dead (pane %1)" in pane_agent.run_dispatch_command("kill").stdout


def test_a_program_that_outlives_its_pane_is_orphaned_and_ended_by_a_restart(
    pane_agent, tmux_server
):
    pane_agent.write_config(IGNORE_SIGHUP_SCRIPT)
    record = pane_agent.open_pane()
    tree = wait_for_pids(pane_agent.sandbox)
    tmux_server("kill-pane", "-t", record.pane)
    assert pane_agent.run_dispatch_command("wait").stdout == "orphaned\n"
    assert all(map(is_process_alive, tree))
    assert "no prompt yet" in pane_agent.run_dispatch_command("restart", "--pane").stderr
    assert not any(map(is_process_alive, tree))


@pytest.mark.parametrize("target", ["pane", "server"])
def test_wait_returns_when_pane_or_server_is_killed(pane_agent, tmux_server, target):
    record = pane_agent.open_pane()
    waiter = pane_agent.sandbox.spawn("fab", "dispatch", "wait", "ab12", "apply")
    assert pane_agent.run_dispatch_command("wait", "--timeout", "0.1").stdout == "running\n"
    os.kill(record.pane_pid if target == "pane" else tmux_server.pid, signal.SIGKILL)
    assert waiter.communicate(timeout=60)[0] == "orphaned\n"


@pytest.mark.parametrize("arguments", ["split-window", "set-hook"])
def test_no_agent_starts_if_its_launcher_is_killed_before_the_record(
    pane_agent, tmux_server, arguments
):
    pane_agent.write_config("touch started; sleep 1000")
    pane_agent.kill_fab("after", arguments)
    pane_agent.run_dispatch_command("open", code=-9)
    wait_until(lambda: tmux_server.list_pane_ids() == [tmux_server.initial_pane_id])
    assert pane_agent.apply_dispatch.load_record() is None
    assert not (pane_agent.sandbox.root / "started").exists()


def test_a_path_that_looks_like_a_format_or_a_script_stays_a_path(sandbox):
    sandbox.root = sandbox.base / "a #S #(touch ran) $x 'q\" é;"
    sandbox.root.mkdir()
    sandbox.create_project().add_change(stage="apply")
    pane_agent = PaneAgent(sandbox, TmuxServer(sandbox))
    pane_agent.write_config("pwd")
    pane_agent.open_pane()
    wait_until(lambda: pane_agent.apply_dispatch.log_path.read_text().strip() == str(sandbox.root))
    assert not list(sandbox.base.rglob("ran"))


def test_pane_environment_equals_headless_environment(pane_agent, tmux_server):
    tmux_server("set-environment", "-g", "STALE", "old")
    tmux_server("set-environment", "-g", "KEY", "old")
    dump = "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))' >env; mv env seen"
    pane_agent.write_config(
        providers={"scripted": {"headless_command": dump, "interactive_command": dump}}
    )
    variables = {"KEY": "s3cret\n'", "CLAUDECODE": "1"} | {
        f"BIG{n}": "x" * 50_000 for n in range(4)
    }

    def capture_environment(*subcommand):
        pane_agent.run_dispatch_command(*subcommand, env=variables)
        pane_agent.run_dispatch_command("wait")
        environment = json.loads(pane_agent.sandbox.read_file("seen"))
        assert environment.pop("FAB_ATTEMPT") == pane_agent.apply_dispatch.load_record().token
        return {
            k: v for k, v in environment.items() if not k.startswith(("TMUX_PANE", "TERM", "SHLVL"))
        }

    in_pane = capture_environment("open")
    assert "s3cret" not in pane_agent.apply_dispatch.record_path.read_text()
    assert in_pane == capture_environment("start", "--headless")
    assert in_pane["KEY"] == variables["KEY"]


def test_health_distinguishes_silent_agent_from_one_with_output(pane_agent, tmux_server):
    pane_agent.write_config("sleep 1000")
    record, earlier = pane_agent.open_pane(), time.time() - 200
    pane_agent.apply_dispatch.save_record(
        replace(record, is_delivered=True, started_at=timestamps.format_timestamp(earlier))
    )
    [row] = pane_agent.sandbox.get_json("dispatch", "list")
    assert (row["health"], row["note"]) == ("working", "")
    os.utime(tmux_server.get_variable(record.pane, "pane_tty"), (earlier, earlier))
    [row] = pane_agent.sandbox.get_json("dispatch", "list")
    assert row["health"] == "quiet"
    assert row["note"].startswith("silent for 3m")


def test_status_loads_no_event_loop(pane_agent):
    pane_agent.open_pane()
    argv = (sys.executable, "-X", "importtime", "-m", "fab", "dispatch", "status", "ab12", "apply")
    imports = pane_agent.sandbox.run(*argv).stderr
    assert "readiness.pane" in imports
    assert "asyncio" not in imports


def write_fab_kit_record(pane_agent, agent, **fields):
    """Write a record with only the fields that fab-kit writes."""
    pane_agent.sandbox.write_file(pane_agent.apply_dispatch.prompt_path, "Do the work.\n")
    fields = {
        "started_at": timestamps.format_timestamp(),
        "pane": agent.id,
        "window": "fab-ab12-apply",
    } | fields
    pane_agent.apply_dispatch.save_record(
        AttemptRecord(spawn_cmd=agent.command, attempt=0, **fields)
    )


@pytest.mark.parametrize("with_pid", [True, False])
def test_pane_opened_by_fab_kit_supports_deliver_wait_and_kill(pane_agent, tmux_server, with_pid):
    agent = tmux_server.open_agent(name="fab-ab12-apply")
    write_fab_kit_record(pane_agent, agent, pane_pid=agent.pane.pid if with_pid else 0)
    if with_pid:
        pane_agent.env = TmuxServer(pane_agent.sandbox, "other").env
    pane_agent.run_dispatch_command("deliver")
    assert agent.submitted == [PROMPT_INSTRUCTION]
    assert pane_agent.run_dispatch_command("wait", "--timeout", "0.1").stdout == "running\n"
    pane_agent.run_dispatch_command("kill")
    assert not is_process_alive(agent.pane.pid)
    assert pane_agent.get_state() == "orphaned"


@pytest.mark.parametrize(
    "fields",
    [
        {"pane_pid": 1},
        {"window": "fab-cd34-apply"},
        {"started_at": timestamps.format_timestamp(1e9)},
    ],
)
def test_pane_matching_only_the_id_in_fab_kit_record_is_untouched(pane_agent, tmux_server, fields):
    unrelated = tmux_server.open_agent(name="fab-ab12-apply")
    write_fab_kit_record(pane_agent, unrelated, **fields)
    assert "already dead" in pane_agent.run_dispatch_command("kill").stdout
    assert is_process_alive(unrelated.pane.pid)


def test_tmux_failure_is_an_error_for_fab_kit_record(pane_agent, tmux_server):
    agent = tmux_server.open_agent()
    write_fab_kit_record(pane_agent, agent, pane_pid=agent.pane.pid)
    pane_agent.sandbox.write_script("tmux", "echo protocol version mismatch >&2; exit 1")
    for subcommand in ("status", "wait", "kill", "deliver"):
        assert (
            "cannot tell whether ab12/apply runs"
            in pane_agent.run_dispatch_command(subcommand, code=1).stderr
        )
    assert (
        "may still be running"
        in pane_agent.run_dispatch_command("start", "--headless", code=1).stderr
    )
    assert is_process_alive(agent.pane.pid)


@pytest.mark.peer
@pytest.mark.parametrize("ours_first", [True, False])
def test_fab_and_fab_kit_alternate_commands_on_one_pane(pane_agent, tmux_server, ours_first):
    tools = ["fab", os.environ["FAB_PEER"]][:: 1 if ours_first else -1]
    pane_agent.write_config(
        f"env FAB_WORKER_CHANGE=ab12 FAB_WORKER_STAGE=apply {pane_agent.tui_command}"
    )
    pane_agent.set_script("ab12.apply", "true")

    def run_subcommand(tool_index, *arguments):
        argv = (tools[tool_index % 2], "dispatch", arguments[0], "ab12", "apply", *arguments[1:])
        return pane_agent.sandbox.run(*argv, stdin="Do the work.\n", env=tmux_server.env).stdout

    run_subcommand(0, "open")
    tmux_server.wait_for_text("%1", "Scripted agent")
    run_subcommand(1, "deliver")
    pane_agent.apply_dispatch.result_path.write_text("status: success\n")
    assert run_subcommand(0, "status") == run_subcommand(1, "status") == "done\n"
    run_subcommand(0, "deliver")
    assert run_subcommand(0, "status") == run_subcommand(1, "status") == "running\n"
    assert run_subcommand(1, "kill") == "killed ab12/apply (pane %1)\n"
    assert run_subcommand(0, "wait") == "orphaned\n"
    assert pane_agent.read_events() == [PROMPT_INSTRUCTION] * 2
