import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.guard import approvals
from fab.project import Project
from fab.run_state.model import ActiveStage, RunState, Stop, StopCode
from fab.run_state.store import FORMAT
from fab.view import status_reader
from fab.view.rows import DisplayState
from fab.view.status_reader import StatusReader
from fab.view.table import TableLayout, format_headline
from supervisor.system.processes import ProcessIdentity, get_own_identity
from tests.support.sandbox import wait_until

ACTIVE_STAGE = ActiveStage(stage="apply", iteration=0, progress={}, revision="")
DEAD_PROCESS = ProcessIdentity(1, 1, "another boot")


def read_rows(sandbox, reader=None):
    return {
        row.change: row
        for row in (reader or StatusReader(Project(sandbox.root))).read_snapshot().rows
    }


def write_run_state(sandbox, key="ab12", **fields):
    """Write a run state, owned by this process unless `owner_process` is given."""
    fields = {"name": f"260101-{key}-add-thing", "owner_process": get_own_identity()} | fields
    data = RunState(**fields).model_dump(exclude_defaults=True)
    sandbox.write_file(f".fab-run/changes/{key}.json", json.dumps({"format": FORMAT} | data))


def test_rows_that_need_attention_come_first_in_every_format(repo, agent):
    for key in ("aa11", "bb22", "cc33", "dd44", "ee55"):
        repo.add_change(key)
    agent.set_script(
        "aa11.apply", """make_edits; write_success; echo '{"type":"result","total_cost_usd":0.5}'"""
    )
    agent.set_script("aa11.review.1", "write_rejection wrong")
    agent.set_script(
        "cc33.apply", r"""write_result 'status: paused' 'question: "\e[2JWhich one?"'"""
    )
    repo.run_fab("run", "aa11", "cc33", code=1)
    agent.set_script("bb22.apply", "wait_barrier never")
    repo.run_fab("dispatch", "start", "bb22", "apply", "--headless")
    repo.write_file("fab/changes/260101-dd44-add-thing/.status.yaml", "progress: {")

    listed = repo.get_json("top")
    assert [(row["change"], row["state"], row["needs_attention"]) for row in listed] == [
        ("cc33", "question", True),
        ("dd44", "unreadable", True),
        ("bb22", "running", False),
        ("aa11", "done", False),
        ("ee55", "idle", False),
    ]
    assert (listed[0]["stage"], listed[0]["reason"]) == ("apply", "the worker asks: Which one?")
    assert listed[1]["reason"].startswith("fab/changes/260101-dd44-add-thing/.status.yaml:")
    assert (listed[2]["worker"], listed[2]["health"]) == ("scripted", "working")
    assert (listed[3]["cycles"], listed[3]["cost_usd"], listed[3]["stage"]) == (1, 1.0, "hydrate")
    page = (Path(__file__).parents[2] / "docs/watching.md").read_text()
    assert all(f"`{word}`" in page for word in (*listed[0], *DisplayState))

    line = "2 need you (cc33 dd44) · 1 running · 1 done · 1 idle · $1.00"
    assert repo.get_output("top", "--line") == f"fab: {line}"
    table = repo.get_output("top", "--once").splitlines()
    assert re.fullmatch(r"! cc33 add-thing +✓●···· +apply +question .*Which one\?", table[1])
    assert table[-1] == line


@pytest.mark.parametrize(
    ("run_state_fields", "state", "needs_attention"),
    [
        ({}, "queued", False),
        ({"active_stage": ACTIVE_STAGE}, "running", False),
        ({"wait_reason": "turn: claude is held"}, "waiting", False),
        ({"wait_reason": "person: a dialog"}, "blocked", True),
        ({"wait_reason": "person: a dialog", "owner_process": DEAD_PROCESS}, "interrupted", True),
        ({"active_stage": ACTIVE_STAGE, "owner_process": None}, "interrupted", True),
        ({"owner_process": None}, "idle", False),
        ({"flags": ["--until", "intake", "--in-place"]}, "done", False),
        ({"stop": Stop(code=StopCode.WORKER, reason="died", stage="apply")}, "stopped", True),
        (
            {
                "stop": Stop(code=StopCode.WORKER, reason="since done by hand", stage="intake"),
                "owner_process": None,
            },
            "idle",
            False,
        ),
        ({"stop": Stop(code=StopCode.GATE, reason="scores low", stage="intake")}, "stopped", True),
        ({"stop": Stop(code=StopCode.DEPENDENCY, reason="it waits for cd34")}, "stopped", False),
    ],
)
def test_run_state_determines_display_state(current_repo, run_state_fields, state, needs_attention):
    current_repo.add_change(stage="apply")
    write_run_state(current_repo, **run_state_fields)
    row = read_rows(current_repo)["ab12"]
    assert (row.state, row.needs_attention) == (state, needs_attention)


def test_change_between_stages_is_not_shown_as_queued(current_repo):
    current_repo.add_change(stage="apply")
    reader, states = StatusReader(Project(current_repo.root)), []
    for active_stage in (None, ACTIVE_STAGE, None):
        write_run_state(current_repo, active_stage=active_stage)
        states.append(read_rows(current_repo, reader)["ab12"].state)
    assert states == ["queued", "running", "running"]


@pytest.mark.parametrize("text", ["", "{", "[1]", '{"format": 1, "stop": 3}', "\0\0"])
@pytest.mark.parametrize(
    "path",
    [
        "fab/changes/260101-ab12-add-thing/.status.yaml",
        ".fab-run/changes/ab12.json",
        ".fab-dispatch/ab12/apply.yaml",
    ],
)
def test_corrupt_file_becomes_one_unreadable_row(sandbox, path, text):
    sandbox.create_project(git=False)
    sandbox.add_change(stage="apply")
    sandbox.add_change("cd34")
    sandbox.write_file(".fab-run/metrics.jsonl", f"{text}\n")
    sandbox.write_file(".fab-run/guard.jsonl", f"{text}\n")
    sandbox.write_file(path, text)
    rows_by_id = read_rows(sandbox)
    (unreadable,) = (row for row in rows_by_id.values() if row.needs_attention)
    assert (unreadable.state, path in unreadable.reason) == ("unreadable", True)
    assert rows_by_id["cd34"].state == "idle"


def test_user_worktrees_are_read_and_archived_changes_are_omitted(current_repo, agent):
    directories = [current_repo.add_change(key) for key in ("ab12", "cd34", "ef56")]
    current_repo.commit_all()
    other = current_repo.base / "other"
    current_repo.run_git("worktree", "add", "-q", other)
    shutil.move(directories[2], current_repo.root / "fab/changes/archive")
    current_repo.run_fab("status", "finish", "ab12", "intake", cwd=other)
    agent.set_script("ab12.apply", "exit 3")
    current_repo.run_fab("dispatch", "start", "ab12", "apply", "--headless", cwd=other)
    rows_by_id = wait_until(
        lambda: (now := read_rows(current_repo))["ab12"].state == "failed" and now
    )
    assert {key: (row.stage, row.worktree) for key, row in rows_by_id.items()} == {
        "ab12": ("apply", str(other)),
        "cd34": ("intake", str(current_repo.root)),
    }


def test_guard_request_appears_on_its_change_or_in_its_own_row(current_repo, monkeypatch):
    current_repo.add_change()
    approvals.submit_request(Project(current_repo.root), "rm -rf /\x1b[2K", "a root", "/")
    monkeypatch.setenv("FAB_WORKER_CHANGE", "ab12")
    approvals.submit_request(Project(current_repo.root), "git push -f", "history", "/")
    assert {
        key: row.reason for key, row in read_rows(current_repo).items() if row.needs_attention
    } == {
        "": r"the guard holds: rm -rf /\x1b[2K",
        "ab12": "the guard holds: git push -f",
    }


def test_manual_agent_state_comes_from_its_pane_option(current_repo, tmux_server, monkeypatch):
    current_repo.add_change()
    current_repo.run_fab("change", "switch", "ab12")
    pane = tmux_server.open_pane("sleep 1000").id
    monkeypatch.setenv("TMUX", tmux_server.env["TMUX"])
    for agent_state, state in (("active", "running"), ("waiting", "blocked"), ("idle", "idle")):
        tmux_server("set-option", "-p", "-t", pane, "@rk_agent_state", f"{agent_state}:1")
        row = read_rows(current_repo)["ab12"]
        assert (row.state, row.pane) == (state, pane)


def test_only_modified_changes_are_read_again(current_repo, monkeypatch):
    for key in ("ab12", "cd34"):
        current_repo.add_change(key)
    reader = StatusReader(Project(current_repo.root))
    wait_until(
        lambda: read_rows(current_repo, reader)["cd34"] is read_rows(current_repo, reader)["cd34"]
    )
    read_calls, read_stored_state = [], status_reader.read_stored_state
    monkeypatch.setattr(
        status_reader,
        "read_stored_state",
        lambda c, index: read_calls.append(c) or read_stored_state(c, index),
    )
    current_repo.add_change("ab12", stage="review")
    assert read_rows(current_repo, reader)["ab12"].stage == "review"
    assert [instances[0].name for instances in read_calls] == ["260101-ab12-add-thing"]


def test_table_keeps_space_for_the_reason_at_any_width(current_repo):
    current_repo.add_change(slug="a-very-long-name-" * 5)
    write_run_state(current_repo, stop=Stop(code=StopCode.GATE, reason="why", stage="intake"))
    snapshot = StatusReader(Project(current_repo.root)).read_snapshot()
    assert format_headline(snapshot) == "1 needs you (ab12)"

    @given(st.integers(70, 300))
    def check_width(width):
        line = "".join(
            text for text, _ in TableLayout(snapshot.rows, width).render_row(snapshot.rows[0], 0)
        )
        assert re.fullmatch("! ab12 a-very.* stopped .*why", line)
        assert line.index("why") <= width - 25

    check_width()
