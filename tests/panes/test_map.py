import json
import time

import pytest

from fab.panes.agent_state import parse_agent_state
from tests.support.sandbox import wait_until


def open_pane_in(server, *directories):
    for directory in directories:
        pane = server.open_pane("sleep 100", cwd=directory, name="tab")
        wait_until(
            lambda pane=pane: server.get_variable(pane.id, "pane_current_command") == "sleep"
        )


def test_map_joins_panes_to_changes_without_git(repo, tmux_server):
    change_directory = repo.add_change(stage="review")
    status = repo.read_file(change_directory / ".status.yaml").replace(
        "prs: []", "prs: [x, 'h://g/pull/7/files']"
    )
    repo.write_file(change_directory / ".status.yaml", status)
    repo.commit_all()
    repo.run_fab("change", "switch", "ab12")
    special_path = repo.base / "a\tb\nc"
    for tree in (special_path, f".fab-worktrees/{change_directory.name}"):
        repo.run_git("worktree", "add", "--detach", tree)
    open_pane_in(
        tmux_server,
        special_path / "fab",
        repo.root / ".fab-worktrees" / change_directory.name,
        repo.home,
    )
    tmux_server(
        "set-option", "-p", "-t", "%0", "@rk_pane_agent_state", f"idle:{time.time() - 7300:.0f}"
    )
    tmux_server("rename-window", "-t", "%0", "tab")
    repo.write_script("git", "touch git-ran")
    main, plain, run, outside = repo.get_json("pane", "map", env=tmux_server.env)
    assert main == {
        "session": "main",
        "window_index": 0,
        "window_id": "@0",
        "pane": "%0",
        "tab": "tab",
        "worktree": "(main)",
        "repo": str(repo.root),
        "change": change_directory.name,
        "stage": "review",
        "display_state": "active",
        "agent_state": "idle",
        "agent_idle_duration": "2h",
        "pr_url": "h://g/pull/7/files",
        "pr_number": 7,
    }
    assert (plain["worktree"], plain["repo"], plain["change"]) == ("a\tb\nc/", main["repo"], None)
    assert (run["change"], outside["repo"]) == (change_directory.name, None)
    table = [line.split() for line in repo.get_output("pane", "map", "--all-sessions").splitlines()]
    assert table[0] == ["Session", "Pane", "WinIdx", "Tab", "Worktree", "Change", "Stage", "Agent"]
    assert table[1][-2:] + table[2][-4:-2] == ["idle", "(2h)", "(no", "change)"]
    assert table[4] == ["main", "%3", "3", "tab", "home/", "—", "—", "—"]
    assert repo.get_output("resolve", "--pane", "ab12", env=tmux_server.env) == "%0"
    assert not (repo.root / "git-ran").exists()


def test_invalid_status_file_is_reported_and_all_panes_are_listed(repo, tmux_server):
    change_directory = repo.add_change()
    repo.run_fab("change", "switch", "ab12")
    repo.write_file(change_directory / ".status.yaml", "id: [")
    result = repo.run_fab("pane", "map", "--all-sessions", "--json")
    assert ".status.yaml" in result.stderr
    assert [(row["change"], row["stage"]) for row in json.loads(result.stdout)] == [
        (change_directory.name, None)
    ]


def test_map_is_scoped_to_a_session(sandbox, tmux_server):
    tmux_server("new-session", "-d", "-s", "other", "sleep", "100")
    assert [row["pane"] for row in sandbox.get_json("pane", "map", env=tmux_server.env)] == ["%0"]
    assert [row["pane"] for row in sandbox.get_json("pane", "map", "--session", "other")] == ["%1"]
    assert sandbox.run_fab("pane", "map", code=1).stderr == "ERROR: not inside a tmux session\n"
    assert "no tmux session" in sandbox.run_fab("pane", "map", "--session", "oth", code=1).stderr
    sandbox.run_fab("pane", "map", "--all-sessions", "-L", "absent", code=1)


def test_map_uses_run_kit_listing_and_falls_back_silently(sandbox, tmux_server):
    row = {
        "pane": "%7",
        "session": "main",
        "window_index": 1,
        "window_name": "w",
        "cwd": "/",
        "command": "x",
    }
    waiting = row | {"agent_state": "waiting", "agent_state_duration": "3m"}
    sandbox.write_file("answer", json.dumps([waiting, row | {"pane": "%8", "session": "other"}]))
    sandbox.write_script("rk", 'test "$*" = "mux panes --json" && cat answer')
    (actual,) = sandbox.get_json("pane", "map", env=tmux_server.env)
    assert (actual["pane"], actual["agent_state"], actual["agent_idle_duration"]) == (
        "%7",
        "waiting",
        None,
    )
    assert sandbox.get_output("pane", "map", "--session", "none") == "No tmux panes found."
    sandbox.write_file("answer", "[1]")
    result = sandbox.run_fab("pane", "map", "--all-sessions")
    assert ("%0" in result.stdout, result.stderr) == (True, "")


@pytest.mark.parametrize(
    ("current", "legacy", "state"),
    [
        ("active:1:42", "idle:1", "active"),
        ("", "waiting:1", "waiting"),
        ("bad", "idle:1", None),
        *((value, "", None) for value in ("", "idle", "idle:x", "idle:1:0", "idle:1:2:3", "up:1")),
    ],
)
def test_agent_state_is_unknown_unless_well_formed(current, legacy, state):
    assert parse_agent_state(current, legacy).state == state
