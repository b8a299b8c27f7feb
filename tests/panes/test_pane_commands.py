import sys

import pytest

from tests.support.sandbox import is_process_alive, wait_until
from tests.support.tmux import TmuxServer, TuiAgent

SUBCOMMANDS = [
    ("capture", "%9"),
    ("process", "%9"),
    ("ready", "%9"),
    ("deliver", "%9", "--text", "x"),
    ("kill", "%9"),
    ("window-name", "ensure-prefix", "%9", "»"),
]


@pytest.mark.parametrize("subcommand", SUBCOMMANDS, ids=lambda subcommand: subcommand[0])
def test_missing_pane_exits_2_and_unreachable_tmux_exits_3(sandbox, tmux_server, subcommand):
    assert sandbox.run_fab("pane", *subcommand, code=2).stderr == "Error: pane %9 not found\n"
    assert "no tmux server" in sandbox.run_fab("pane", "-L", "absent", *subcommand, code=3).stderr


def test_capture_returns_the_last_lines_and_the_pane_location(repo, tmux_server):
    name = repo.add_change(stage="apply").name
    repo.run_fab("change", "switch", "ab12")
    pane = tmux_server.open_pane(r"seq 80; printf 'a\n\n b\n'; sleep 100").id
    tmux_server.wait_for_text(pane, " b")
    tmux_server("set-option", "-p", "-t", pane, "@rk_agent_state", "waiting:5")
    assert repo.run_fab("pane", "capture", pane, "-l", "70", "--raw").stdout.startswith("14\n15\n")
    assert repo.get_output("pane", "capture", pane, "-l", "3") == (
        f"--- pane {pane} ---\n"
        f"worktree: repo/ | change: {name} | stage: apply | agent: waiting\n---\na\n\n b"
    )
    assert repo.get_json("pane", "capture", pane, "-l", "1") == {
        "pane": pane,
        "lines": 1,
        "content": " b\n",
        "worktree": "repo/",
        "change": name,
        "stage": "apply",
        "agent_state": "waiting",
        "agent_idle_duration": None,
    }
    assert "--lines must be >= 1" in repo.run_fab("pane", "capture", pane, "-l", "0", code=1).stderr


def test_process_finds_an_agent_below_a_shell(sandbox, tmux_server):
    sandbox.write_script("claude", "echo up; sleep 100")
    pane = tmux_server.open_pane("claude --fast; true")
    tmux_server.wait_for_text(pane.id, "up")
    tree = sandbox.get_json("pane", "process", pane.id)
    (child,) = tree["processes"][0]["children"]
    assert (tree["pane_pid"], tree["has_agent"], child["ppid"]) == (pane.pid, True, pane.pid)
    assert child["cmdline"].endswith("claude --fast")
    assert f"\n  {child['pid']} claude [agent]\n" in sandbox.get_output("pane", "process", pane.id)


def test_window_prefix_edits_are_guarded_and_idempotent(sandbox, tmux_server):
    name = r"a#{b} \ $c;"
    pane = tmux_server.open_pane("sleep 100", name="x").id
    tmux_server("rename-window", "-t", pane, r"a##{b} \ $c\;")
    prefix_args = ("pane", "window-name", "ensure-prefix", pane)
    swap = ("pane", "window-name", "replace-prefix", pane, "»", "›")
    assert sandbox.get_output(*prefix_args, "»") == f"renamed: {name} -> »{name}"
    assert sandbox.get_output(*prefix_args, "»") == ""
    assert sandbox.get_json(*swap) == {
        "pane": pane,
        "old": f"»{name}",
        "new": f"›{name}",
        "action": "renamed",
    }
    assert sandbox.get_json(*swap)["action"] == "noop"
    assert "must be non-empty" in sandbox.run_fab(*prefix_args, "", code=3).stderr


def test_open_ready_deliver_kill_on_a_named_server(sandbox):
    TmuxServer(sandbox, name="work")
    agent, on_work = TuiAgent(sandbox), ("-L", "work")
    command = f'printf %s "$KEY$CLAUDECODE" {{model}} >seen; exec {agent.command}'
    fills = {"fast": {"model": "a b"}}
    sandbox.write_config(providers={"tui": {"interactive_command": command, "profiles": fills}})
    cwd = sandbox.write_file("c#/task.md", "Do it").parent
    opening = ("pane", "open", "--provider", "tui", "--role", "fast", "-c", cwd, *on_work)
    opened = sandbox.get_json(*opening, env={"KEY": "new:", "CLAUDECODE": "1"})
    assert opened == {"pane": "%1", "provider": "tui", "server": "work"}
    by_file = ("pane", "deliver", "%1", "--prompt-file", "task.md", *on_work)
    assert sandbox.get_output(*by_file, cwd=cwd) == "delivered %1 (prompt task.md)"
    assert "no prompt at task.md" in sandbox.run_fab(*by_file, code=1).stderr
    by_text = sandbox.get_json("pane", "deliver", "%1", "--text", "-x;", *on_work)
    assert by_text == {"pane": "%1", "source": "text"}
    assert agent.submitted == ["Read task.md and execute it.", "-x;"]
    assert sandbox.read_file("c#/seen") == "new:a b"
    assert sandbox.get_output("pane", "ready", "%1", *on_work) == "ready"
    assert sandbox.get_output("pane", "kill", "%1", *on_work) == "killed %1\nserver: work"


def test_open_rejects_invalid_arguments(sandbox, tmux_server):
    sandbox.write_config(providers={"mute": {"headless_command": "cat"}})
    for args, code, cause in (
        (("--provider", "mute"), 1, "providers.mute.interactive_command"),
        (("--provider", "claude", "-c", "nowhere"), 1, "not a directory"),
        (("--provider", "claude", "-L", "absent"), 3, "no tmux server"),
    ):
        assert cause in sandbox.run_fab("pane", "open", *args, code=code).stderr
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]


def test_agent_that_fails_to_start_leaves_its_screen(sandbox, tmux_server):
    assert (
        sandbox.get_output("pane", "open", "--provider", "kimi") == "opened pane %1 (provider kimi)"
    )
    wait_until(lambda: tmux_server.get_variable("%1", "pane_dead") == "1")
    assert "not found" in sandbox.run_fab("pane", "ready", "%1", code=2).stderr
    sandbox.run_fab("pane", "kill", "%1")
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]


def test_concurrent_opens_preserve_caller_size_and_focus(sandbox, tmux_server):
    sandbox.write_config(providers={"sleeper": {"interactive_command": "sleep 100 # {model}"}})
    opens = [
        sandbox.spawn("fab", "pane", "open", "--provider", "sleeper", env=tmux_server.env)
        for _ in "12345"
    ]
    assert [child.wait() for child in opens] == [0] * 5
    assert tmux_server.get_variable(tmux_server.initial_pane_id, "window_panes") == "3"
    assert (
        tmux_server("display-message", "-p", "-t", "main", "#{pane_id}")
        == tmux_server.initial_pane_id
    )


def test_dialog_and_draft_are_shown(sandbox, tmux_server):
    dialog_agent, draft = tmux_server.open_agent("dialog"), tmux_server.open_agent("draft=mine")
    screen = "Do you trust this folder?\n❯ 1. Yes\n  2. No"
    assert sandbox.get_output("pane", "ready", dialog_agent.id) == (
        f"parked\npane: {dialog_agent.id}\n--- last 20 lines ---\n{screen}"
    )
    refused = sandbox.run_fab("pane", "deliver", draft.id, "--text", "x", "--json", code=1)
    assert (refused.stdout, "❯ mine\n" in refused.stderr) == ("", True)


def test_concurrent_deliveries_are_serialized_after_a_lock_holder_is_killed(sandbox, tmux_server):
    agent = tmux_server.open_agent("drop_input=up")
    killed_child = sandbox.spawn("fab", "pane", "deliver", agent.id, "--text", "never")
    wait_until(lambda: "FAB_TYPIST" in tmux_server("show-environment", "-gh"))
    killed_child.kill()
    killed_child.wait()
    sandbox.write_file("up", "")
    children = [sandbox.spawn("fab", "pane", "deliver", agent.id, "--text", text) for text in "abc"]
    assert [child.wait() for child in children] == [0] * 3
    assert sorted(agent.submitted) == list("abc")


def test_kill_terminates_processes_that_ignore_sighup(sandbox, tmux_server):
    pids = sandbox.write_file("pids", "")
    child = "sh -c 'echo $$ >>pids; exec sleep 100'"
    pane = tmux_server.open_pane(f"trap '' HUP; setsid {child} & {child}; true")
    wait_until(lambda: len(pids.read_text().split()) == 2)
    assert sandbox.get_output("pane", "kill", pane.id) == f"killed {pane.id}"
    assert not any(map(is_process_alive, [pane.pid, *map(int, pids.read_text().split())]))


def test_kill_closes_the_last_pane_of_a_server(sandbox, tmux_server):
    assert (
        sandbox.get_output("pane", "kill", tmux_server.initial_pane_id)
        == f"killed {tmux_server.initial_pane_id}"
    )


def test_questions_scans_only_inactive_agents(sandbox, tmux_server):
    assert sandbox.get_output("pane", "questions", env=tmux_server.env) == "No candidate panes."
    for state, line in (("waiting", "Go on? [y/N]"), ("idle", "Done."), ("active", "Why?")):
        pane = tmux_server.open_pane(f"echo '{line}'; sleep 100").id
        tmux_server("set-option", "-p", "-t", pane, "@rk_pane_agent_state", f"{state}:1")
        tmux_server.wait_for_text(pane, line)
    assert sandbox.get_output("pane", "questions", "--all-sessions") == (
        "%1 [waiting] yes_no: Go on? [y/N]\n%2: no_indicator\n1 matched, 1 skipped"
    )
    assert sandbox.get_json("pane", "questions", "--panes", "%3,%9", "--panes", "%1") == {
        "matches": [
            {
                "pane": "%1",
                "agent_state": "waiting",
                "indicator": "yes_no",
                "snippet": "Go on? [y/N]",
            }
        ],
        "skipped": [
            {"pane": "%3", "reason": "state_changed"},
            {"pane": "%9", "reason": "capture_failed"},
        ],
    }
    sandbox.run_fab("pane", "questions", "--panes", "%1", "-L", "absent", code=1)


def test_ready_uses_run_kit_only_when_it_is_safe(sandbox, tmux_server):
    sandbox.write_script(
        "rk", 'echo "$*" >>calls; case "$*" in *--help) echo parked;; *) . ./answer;; esac'
    )
    agent, draft = tmux_server.open_agent(), tmux_server.open_agent("draft=mine")
    sandbox.write_file("answer", "echo running")
    assert sandbox.get_json("pane", "ready", agent.id)["state"] == "booting"
    assert sandbox.get_output("pane", "ready", draft.id) == "ready"
    assert sandbox.get_output("pane", "ready", tmux_server.initial_pane_id).startswith("booting")
    assert sandbox.read_file("calls").count("--ready") == 1
    sandbox.write_file("answer", "echo gone; exit 1")
    sandbox.run_fab("pane", "ready", agent.id, code=2)
    sandbox.write_file("answer", "exit 1")
    fallback = sandbox.run_fab("pane", "ready", agent.id)
    assert (fallback.stdout, fallback.stderr.count("warning")) == ("ready\n", 1)


def test_subcommands_import_no_event_loop(sandbox, tmux_server):
    pane = tmux_server.open_agent().id
    program = (
        "import sys; from fab.cli.main import invoke_command\n"
        "assert invoke_command(['pane', 'map', '--all-sessions']) == 0\n"
        f"assert invoke_command(['pane', 'deliver', '{pane}', '--text', 'x']) == 0\n"
        "assert not {'asyncio', 'anyio', 'psutil', 'pydantic'} & set(sys.modules)"
    )
    sandbox.run(sys.executable, "-c", program)
