import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.operator import monitored_changes
from fab.operator.records import MonitoredChange
from fab.operator.state import get_state_path, read_state
from fab.operator.tick import run_tick
from fab.operator.tick_diff import PaneObservation, compute_tick_diff, is_complete
from fab.panes.agent_state import AgentState
from fab.stage import STAGES
from supervisor.storage import yaml
from tests.support.sandbox import wait_until


class MonitoredPanes:
    """Monitored panes, each working on a change in its own worktree."""

    def __init__(self, sandbox, server):
        self.sandbox, self.server = sandbox, server

    def add_pane(
        self, change, command="sleep 1000", current_stage="apply", expected_command="sleep", **entry
    ):
        tree = self.sandbox.base / change
        (tree / ".git").mkdir(parents=True)
        self.set_stage(change, current_stage)
        (tree / ".fab-status.yaml").symlink_to(f"fab/changes/260101-{change}-x/.status.yaml")
        pane = self.server.open_pane(command, cwd=tree)
        wait_until(
            lambda: self.server.get_variable(pane.id, "pane_current_command") == expected_command
        )
        monitored_changes.enroll_change(
            change,
            MonitoredChange(pane.id, "/old", "old", current_stage, branch="b")._replace(**entry),
        )
        return pane

    def set_stage(self, change, current_stage):
        status = self.sandbox.add_change(change, "x", current_stage) / ".status.yaml"
        directory = self.sandbox.base / change / f"fab/changes/260101-{change}-x"
        directory.mkdir(parents=True, exist_ok=True)
        status.rename(directory / ".status.yaml")

    def set_agent(self, pane, value):
        self.server("set-option", "-p", "-t", pane.id, "@rk_pane_agent_state", value)

    def add_shell_pane(self, change):
        """Start an agent from a shell prompt. Return the pane and the agent's pid."""
        self.sandbox.write_script("claude", "echo $$ > agent.pid; read line")
        pane = self.add_pane(change, "sh -i", expected_command="sh")
        self.server("send-keys", "-t", pane.id, "claude", "Enter")
        path = self.sandbox.base / change / "agent.pid"
        return pane, int(wait_until(lambda: path.exists() and path.read_text()))

    def start_wait(self):
        """Start `fab operator wait`, and return once it has subscribed to events."""
        child = self.sandbox.spawn("fab", "operator", "wait")

        def is_subscribed():
            assert child.poll() is None, child.communicate()
            with suppress(FileNotFoundError):
                links = Path(f"/proc/{child.pid}/fd").iterdir()
                return any(os.readlink(link) == "anon_inode:inotify" for link in links)

        if Path("/proc").is_dir():
            wait_until(is_subscribed)
        return child


@pytest.fixture
def panes(current_repo, tmux_server, monkeypatch):
    current_repo.env |= tmux_server.env
    monkeypatch.setenv("TMUX", tmux_server.env["TMUX"])
    return MonitoredPanes(current_repo, tmux_server)


def run_diff_tick(quiet=False):
    return yaml.load_document(run_tick(diff=True, quiet=quiet, on_warning=print), "tick")


def get_delta_kinds(report):
    return {delta["change"]: delta["kind"] for delta in report["deltas"]}


def read_report(child):
    stdout, stderr = child.communicate(timeout=20)
    assert child.returncode == 0, stderr
    return yaml.load_document(stdout, "stdout")


def test_a_tick_with_nothing_monitored_needs_no_tmux(sandbox):
    assert sandbox.get_output("operator", "tick-start").startswith("tick: 1\nnow: ")
    sandbox.write_script("tmux", "exit 9")
    lines = sandbox.get_output("operator", "tick-start", "--diff").split("\n")
    assert lines[0] == "tick: 2" and lines[2:] == ["deltas: []", "candidates: []", "fleet: []"]


def test_conditions_repeat_and_transitions_are_reported_once(panes, tmux_server):
    done = panes.add_pane("aa11", current_stage="ship", stop_stage="hydrate")
    dead = panes.add_pane("bb22")
    panes.add_pane("cc33", pane=done.id)
    exited = panes.add_pane("dd44", "sh -i", expected_command="sh", stage="intake")
    moved = panes.add_pane("ee55", current_stage="review", stage="apply")
    rework = panes.add_pane("ff66", stage="review")
    panes.add_shell_pane("gg77")
    tmux_server("kill-pane", "-t", dead.id)
    for pane, value in ((exited, "waiting:1"), (moved, "idle:1"), (rework, "waiting:1")):
        panes.set_agent(pane, value)
    report = yaml.load_document(
        panes.sandbox.get_output("operator", "tick-start", "--diff", "--quiet"), "stdout"
    )
    assert [list(delta.values()) for delta in report["deltas"]] == [
        ["completion", "aa11", done.id, "ship", "active"],
        ["pane_death", "bb22", dead.id],
        ["pane_mismatch", "cc33", done.id, "aa11"],
        ["agent_exited", "dd44", exited.id, "sh"],
        ["stage_advance", "ee55", moved.id, "apply", "review"],
        ["review_fail", "ff66", rework.id, "review", "apply"],
    ]
    waiting, idle = report["candidates"]
    assert list(waiting.values()) == [rework.id, "ff66", "waiting", None]
    assert idle["change"] == "ee55" and idle["idle_duration"].endswith("h")
    rows = {row["change"]: row for row in report["fleet"]}
    assert (rows["dd44"]["repo"], rows["dd44"]["agent_state"]) == ("/old", None)
    assert (rows["ee55"]["session"], rows["ee55"]["display_state"]) == ("main", "active")
    baseline = read_state().monitored
    assert [baseline[c][3:5] for c in ("dd44", "ee55")] == [("intake", ""), ("review", "idle")]
    assert list(get_delta_kinds(run_diff_tick())) == ["aa11", "bb22", "cc33", "dd44"]


def test_quiet_ticks_report_counts_except_every_tenth(panes):
    panes.set_agent(panes.add_pane("aa11"), "active:1")
    panes.add_pane("bb22")
    reports = [run_diff_tick(quiet=True) for _ in range(10)]
    counts = {"tracked": 2, "waiting": 0, "idle": 0, "active": 1, "unknown": 1}
    assert reports[0]["fleet_summary"] == counts
    assert ["fleet" in report for report in reports] == [False] * 9 + [True]


def test_pane_death_is_reported_for_dead_pane_or_server_but_not_tmux_failure(panes, tmux_server):
    kept = panes.add_pane("aa11")
    panes.add_pane("bb22")
    tmux_server("set-option", "-p", "-t", kept.id, "remain-on-exit", "on")
    os.kill(kept.pid, signal.SIGKILL)
    wait_until(lambda: tmux_server.get_variable(kept.id, "pane_dead") == "1")
    assert get_delta_kinds(run_diff_tick()) == {"aa11": "pane_death"}
    broken, before = panes.sandbox.write_script("tmux", "exit 9"), get_state_path().read_text()
    assert "tmux" in panes.sandbox.run_fab("operator", "tick-start", "--diff", code=3).stderr
    assert get_state_path().read_text() == before
    broken.unlink()
    tmux_server.stop()
    assert get_delta_kinds(run_diff_tick()) == {"aa11": "pane_death", "bb22": "pane_death"}


def test_run_kit_lists_the_panes_and_reconciles_their_state(panes):
    pane, _ = panes.add_shell_pane("aa11")
    row = {"pane": pane.id, "session": "s", "window_index": 1, "window_name": "w", "command": "sh"}
    row |= {"cwd": str(panes.sandbox.base / "aa11"), "agent_state": "waiting"}
    panes.sandbox.write_script("rk", f"echo '{json.dumps([row])}'")
    report = run_diff_tick()
    assert not report["deltas"] and report["candidates"][0]["agent_state"] == "waiting"


def test_truncated_status_file_is_reported_and_keeps_the_baseline(panes):
    panes.add_pane("aa11")
    panes.sandbox.write_file(
        panes.sandbox.base / "aa11/fab/changes/260101-aa11-x/.status.yaml", "id: aa11\n"
    )
    done = panes.sandbox.run_fab("operator", "tick-start", "--diff")
    assert "deltas: []" in done.stdout and "260101-aa11-x/.status.yaml" in done.stderr
    assert read_state().monitored["aa11"].stage == "apply"


def test_wait_returns_once_for_each_kind_of_delta(panes, tmux_server):
    first, second = panes.add_pane("aa11", stage=""), panes.add_pane("bb22")
    _, agent_pid = panes.add_shell_pane("cc33")
    waiter = panes.start_wait()
    panes.set_stage("aa11", "review")
    assert get_delta_kinds(read_report(waiter)) == {"aa11": "stage_advance"}
    waiter = panes.start_wait()
    os.kill(second.pid, signal.SIGKILL)
    assert get_delta_kinds(read_report(waiter)) == {"bb22": "pane_death"}
    waiter = panes.start_wait()
    os.kill(agent_pid, signal.SIGKILL)
    assert get_delta_kinds(read_report(waiter)) == {"bb22": "pane_death", "cc33": "agent_exited"}
    panes.set_agent(first, "waiting:1")
    run_diff_tick()
    waiter = panes.start_wait()
    panes.set_agent(first, "waiting:2")
    assert [row["change"] for row in read_report(waiter)["candidates"]] == ["aa11"]
    waiter = panes.start_wait()
    panes.add_pane("dd44", current_stage="ship", stop_stage="apply")
    report = read_report(waiter)
    assert get_delta_kinds(report)["dd44"] == "completion" and report["tick"] == 6


def test_wait_ticks_at_its_deadline(panes):
    panes.add_pane("aa11")
    report = yaml.load_document(
        panes.sandbox.get_output("operator", "wait", "--timeout", "0.1", "--quiet"), "stdout"
    )
    assert (report["tick"], report["deltas"], report["fleet_summary"]["tracked"]) == (1, [], 1)


@pytest.mark.parametrize(
    ("stage", "state", "stop", "complete"),
    [
        ("ship", "done", None, False),
        ("review-pr", "failed", None, False),
        ("review-pr", "skipped", None, True),
        ("hydrate", "ready", "hydrate", False),
        ("hydrate", "done", "hydrate", True),
        (None, None, "intake", False),
    ],
)
def test_completion_is_at_or_past_the_stop(stage, state, stop, complete):
    assert is_complete(PaneObservation("a", stage=stage, state=state), stop) is complete


_IDS, _PANES, _STAGES = map(st.sampled_from, ("abcd", ["%1", "%2", "%3"], STAGES))
_AGENTS = st.builds(AgentState, st.sampled_from([None, "idle", "waiting", "active"]))


@given(
    st.dictionaries(
        _IDS, st.builds(MonitoredChange, _PANES, stage=_STAGES, stop_stage=st.none() | _STAGES)
    ),
    st.dictionaries(
        _PANES, st.builds(PaneObservation, _IDS, stage=st.none() | _STAGES, agent=_AGENTS)
    ),
)
def test_repeated_observation_has_no_new_deltas(monitored, observations):
    first = compute_tick_diff(monitored, observations, "now")
    second = compute_tick_diff(first.baseline, observations, "later")
    assert not second.has_stage_change and second.conditions == first.conditions
    assert second.baseline == first.baseline
    assert sorted(row["change"] for row in first.pane_rows) == sorted(monitored)
