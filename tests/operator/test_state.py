import json
import os

import pytest

from fab.autopilot import queue
from fab.operator import monitored_changes, notes, watches
from fab.operator.durations import parse_duration
from fab.operator.records import MergeMode, MonitoredChange
from fab.operator.state import edit_state, get_state_path, read_state
from supervisor.errors import FabError
from supervisor.storage import yaml

PEER = os.environ.get("FAB_PEER")
LOCATION_ARGS = ("--pane", "%3", "--repo", "/r", "--session", "0", "--branch", "b")


@pytest.fixture
def operator_repo(current_repo, monkeypatch):
    """With `$TMUX` set, finding the state file takes no process."""
    current_repo.env["TMUX"] = f"{current_repo.base}/none,1,0"
    monkeypatch.setenv("TMUX", current_repo.env["TMUX"])
    return current_repo


def test_each_server_has_its_own_state_file(current_repo, tmux_server, monkeypatch):
    directory = current_repo.home / ".local/state/fab/operator"
    slug = tmux_server.socket[1:].replace("-", "--").replace("/", "-")
    assert get_state_path() == directory / f"{slug}.yaml"
    tmux_server.stop()
    assert get_state_path() == directory / "default.yaml"
    monkeypatch.setenv("TMUX", "/tmp/tmux-1000/default,1,0")
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert get_state_path() == directory / "tmp-tmux--1000-default.yaml"
    monkeypatch.setenv("XDG_STATE_HOME", "/x")
    assert str(get_state_path()) == "/x/fab/operator/tmp-tmux--1000-default.yaml"


def test_state_creates_an_empty_file_and_then_only_reads(operator_repo):
    empty = {"autopilot": None, "branch_map": {}, "monitored": {}, "notes": [], "watches": {}}
    assert operator_repo.get_json("operator", "state") == empty
    operator_repo.write_file(get_state_path(), "# mine\nmonitored:   {}\n")
    assert operator_repo.get_output("operator", "state") == "# mine\nmonitored:   {}"


def test_an_entry_is_enrolled_updated_and_removed_but_its_branch_stays(operator_repo):
    more = ("--stage", "apply", "--stop-stage", "ship", "--depends-on", "0123, true")
    operator_repo.run_fab("operator", "enroll", "1e10", *LOCATION_ARGS, *more)
    entry = operator_repo.get_json("operator", "state")["monitored"]["1e10"]
    assert entry.pop("enrolled_at") == entry.pop("last_transition")
    assert entry == {
        "pane": "%3",
        "repo": "/r",
        "session": "0",
        "stage": "apply",
        "stop_stage": "ship",
        "spawned_by": None,
        "depends_on": ["0123", "true"],
        "branch": "b",
    }
    with edit_state() as state:
        state.monitored["1e10"] = state.monitored["1e10"]._replace(last_transition="then")
    operator_repo.run_fab(
        "operator", "update", "1e10", "--stage", "apply", "--agent", "x", "--stop-stage", ""
    )
    entry = read_state().monitored["1e10"]
    assert (entry.agent, entry.stop_stage, entry.last_transition) == ("x", None, "then")
    monitored_changes.update_monitored_change("1e10", "review", None, None)
    assert read_state().monitored["1e10"].last_transition != "then"
    operator_repo.run_fab("operator", "remove", "1e10")
    assert not read_state().monitored and list(read_state().branch_map) == ["1e10"]
    operator_repo.run_fab("operator", "branch-map", "rm", "1e10")
    assert not read_state().branch_map


def test_concurrent_writers_lose_no_update(operator_repo):
    subcommands = [("enroll", f"c{n:03}", *LOCATION_ARGS) for n in range(30)]
    subcommands[10:10] = [("tick-start", "--diff")] * 4
    children = [operator_repo.spawn("fab", "operator", *subcommand) for subcommand in subcommands]
    assert {child.wait() for child in children} == {0}
    state = read_state()
    assert (len(state.monitored), len(state.branch_map), state.fields["tick_count"]) == (30, 30, 4)


def test_unknown_top_level_keys_are_kept_and_unknown_fields_dropped(operator_repo):
    text = "plan_queue: [a]\nmonitored:\n  1e10: {pane: '%1', session: 007, mood: ok, "
    operator_repo.write_file(
        get_state_path(), "\ufeff" + f"{text}depends_on: [1e10]}}\n".replace("\n", "\r\n")
    )
    monitored_changes.update_monitored_change("1e10", None, "idle", None)
    fields = read_state().fields
    entry = fields["monitored"]["1e10"]
    assert fields["plan_queue"] == ["a"] and "mood" not in entry
    assert (entry["session"], entry["depends_on"]) == ("007", ["1e10"])


@pytest.mark.parametrize("text", ["monitored: [a]\n", "monitored: {a: {pane: [1]}}\n", "a: [\n"])
def test_corrupt_file_is_reported_and_unchanged(operator_repo, text):
    path = operator_repo.write_file(get_state_path(), text)
    with pytest.raises(FabError, match=rf"{path}:\d.*correct"):
        monitored_changes.enroll_change("ab12", MonitoredChange("%1", "/r", branch="b"))
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("args", "output"),
    [
        (
            ("enroll", "a", *LOCATION_ARGS, "--stage", "x"),
            'invalid --stage "x" (valid: intake, apply,',
        ),
        (("enroll", "a", *LOCATION_ARGS, "--pane", "main:1"), 'invalid --pane "main:1"'),
        (("update", "zz"), "no monitored entry for zz"),
        (("branch-map", "rm"), "requires a change-id or --all"),
        (("watch", "toggle", "w", "--on", "--off"), "mutually exclusive"),
        (("tick-start", "--quiet"), "--quiet requires --diff"),
        (("autopilot", "pause"), "no autopilot queue is active"),
        (("time", "--interval", "3"), 'invalid --interval "3"'),
    ],
)
def test_rejected_command_writes_nothing(operator_repo, args, output):
    assert output in operator_repo.run_fab("operator", *args, code=1).stderr
    assert not get_state_path().exists()


def test_open_notes_are_listed_first_and_resolved_notes_hidden(operator_repo):
    text = "first\x1b[2J\u2028x: 1\nsecond"
    add = ("operator", "note", "add", "--kind", "correction")
    assert operator_repo.get_output(*add, "--ref", "a", "--ref", "b", text) == "n1"
    notes.add_note("phase_plan", "over", ())
    operator_repo.run_fab("operator", "note", "resolve", "n2")
    shown = operator_repo.get_output("operator", "state")
    assert shown.startswith("# OPEN NOTES (1)\n# n1 · correction · ")
    (note,) = yaml.load_document(shown, "stdout")["notes"]
    assert (note["text"], note["refs"], note["resolved"]) == (text, ["a", "b"], False)
    assert len(operator_repo.get_json("operator", "state", "--all")["notes"]) == 2
    with edit_state() as state:
        state.notes[0] = state.notes[0]._replace(updated_at="2020-01-01T00:00:00Z")
    assert " · ⚠ " in operator_repo.get_output("operator", "note", "list")
    operator_repo.run_fab("operator", "note", "update", "n1", "new")
    assert notes.format_note_summary(read_state().notes[0]).endswith("s · new")
    assert [n["id"] for n in operator_repo.get_json("operator", "note", "list", "--all")] == [
        "n1",
        "n2",
    ]


def test_only_resolved_notes_are_pruned_and_ids_are_not_reused(operator_repo):
    for _ in range(notes.MAX_RESOLVED + 30):
        notes.add_note("coordination", "x" * 500, ())
    assert "80 notes are open" in operator_repo.run_fab("operator", "note", "list").stderr
    for number in range(80, 28, -1):
        notes.resolve_note(f"n{number}")
    assert [note.id for note in read_state().notes][27:30] == ["n28", "n31", "n32"]
    assert notes.add_note("coordination", "x", ()) == "n81"
    for kind, text in (("coordination", "x" * 501), ("idea", "x")):
        with pytest.raises(FabError):
            notes.add_note(kind, text, ())


def test_watch_stores_its_items(operator_repo):
    query = {"status": ["Todo", 1.5], "text": {"pane": None}}
    add = ("add", "w", "--source", "linear", "--target-repo", "/r", "--query", json.dumps(query))
    operator_repo.run_fab("operator", "watch", *add, "--stop-stage", "ship")
    with edit_state() as state:
        state.watches["w"] = state.watches["w"]._replace(known_items=tuple(map(str, range(200))))
    for subcommand in (
        ["seen", "new"],
        ["complete", "5"],
        ["toggle"],
        ["checked", "--error", "boom"],
    ):
        operator_repo.run_fab("operator", "watch", subcommand[0], "w", *subcommand[1:])
    operator_repo.run_fab("operator", "watch", "update", "w", "--stop-stage", "")
    watches.mark_item_known("w", "new")
    watches.mark_item_completed("w", "5")
    watches.mark_item_completed("w", "late")
    watch = read_state().watches["w"]
    assert watch.known_items == (*(str(n) for n in range(1, 200) if n != 5), "new")
    assert (watch.completed, watch.query, watch.stop_stage) == (("5", "late"), query, None)
    assert (watch.is_enabled, watch.last_error) == (False, "boom")
    watches.record_check("w", None)
    assert read_state().watches["w"].last_error is None
    with pytest.raises(FabError, match="already exists"):
        watches.add_watch("w", "slack", {})
    operator_repo.run_fab("operator", "watch", "rm", "w")
    assert not read_state().watches


@pytest.mark.parametrize("query", ["[1]", "{", '{"a": NaN}', '{"a":' * 99 + "1" + "}" * 99])
def test_a_query_is_a_json_object_that_can_be_read_back(query):
    with pytest.raises(FabError, match="invalid --query JSON"):
        watches.parse_watch_options(None, query, None, None)


def test_time_adds_an_interval(sandbox):
    now, later = sandbox.get_output(
        "operator", "time", "--interval", "24h", env={"TZ": "UTC"}
    ).split("\n")
    assert now.startswith("now: ") and later.startswith("next: ")
    assert [parse_duration(text) for text in ("1h30m", "-1.5s", "0", "5ms")] == [
        5400,
        -1.5,
        0,
        0.005,
    ]


def test_a_queue_advances_to_its_end(operator_repo):
    for change in ("aa11", "bb22"):
        operator_repo.add_change(change)
    autopilot = ("operator", "autopilot")
    operator_repo.write_config(autopilot={"merge_mode": "stacked-prs"})
    assert (
        operator_repo.get_output(*autopilot, "start", "--queue", "AA11,bb22")
        == "mode: stacked-prs (config)"
    )
    operator_repo.run_fab(*autopilot, "pause")
    operator_repo.run_fab(*autopilot, "advance")
    assert read_state().autopilot == (("aa11", "bb22"), "bb22", ("aa11",), "paused", "stacked-prs")
    operator_repo.run_fab(*autopilot, "resume")
    assert (
        "already running"
        in operator_repo.run_fab(*autopilot, "start", "--queue", "aa11", code=1).stderr
    )
    operator_repo.run_fab(*autopilot, "advance", "--skip")
    assert read_state().autopilot == (("aa11", "bb22"), None, ("aa11",), None, "stacked-prs")
    operator_repo.run_fab(*autopilot, "stop")
    assert read_state().fields["autopilot"] is None


def test_the_mode_comes_from_the_flag_the_config_or_the_default(operator_repo):
    assert queue.resolve_merge_mode(None, print) == ("cherry-pick-ladder", "default")
    operator_repo.write_config(autopilot={"merge_mode": "yolo"})
    assert queue.resolve_merge_mode("cherry-pick-ladder", print) == ("cherry-pick-ladder", "flag")
    with pytest.raises(FabError, match=r'invalid autopilot\.merge_mode "yolo" in config'):
        queue.resolve_merge_mode(None, print)
    with pytest.raises(FabError, match='unknown --mode "x"'):
        queue.resolve_merge_mode("x", print)


@pytest.mark.parametrize(
    ("refs", "output"),
    [
        (["cc33", "nope"], 'No change matches "nope"'),
        (["cc33", "260101-cc33-add-thing"], "names cc33 twice"),
        (["cc33", "aa11", "bb22"], r"cycle \(aa11 → bb22 → aa11\)"),
    ],
)
def test_a_bad_queue_is_refused(operator_repo, refs, output):
    operator_repo.add_change("aa11", extra="depends_on: [bb22]\n")
    operator_repo.add_change("bb22", extra="depends_on: [aa11]\n")
    operator_repo.add_change("cc33")
    with pytest.raises(FabError, match=output):
        queue.start_queue(refs, MergeMode.CHERRY_PICK_LADDER, print)
    assert not get_state_path().exists()


def test_a_queue_is_checked_from_the_directory_above_its_repositories(operator_repo, monkeypatch):
    operator_repo.add_change("aa11")
    monkeypatch.chdir(operator_repo.base)
    with pytest.raises(FabError, match="No change matches"):
        queue.start_queue(["aa11", "nope"], MergeMode.AUTO, print)
    queue.start_queue(["aa11"], MergeMode.AUTO, print)
    monkeypatch.setenv("TMUX", f"{operator_repo.base}/other,1,0")
    with pytest.raises(FabError, match=r"none\.yaml has one"):
        queue.stop_queue()


@pytest.mark.peer
def test_fab_kit_and_fab_can_alternate_on_one_file(operator_repo):
    operator_repo.add_change("1e10")
    operator_repo.add_change("true")
    query = '{"s": ["A", 1.5, 2], "b": {"z": null, "a": "1"}}'
    steps = [
        ("enroll", "1e10", *LOCATION_ARGS),
        ("enroll", "true", *LOCATION_ARGS, "--stage", "apply", "--depends-on", "1e10,null"),
        ("update", "1e10", "--agent", "idle", "--stop-stage", "ship"),
        ("tick-start",),
        ("watch", "add", "w", "--source", "slack", "--target-repo", "/r", "--query", query),
        ("watch", "update", "w", "--instructions", "a: b\n# c"),
        ("watch", "seen", "w", "12"),
        ("watch", "complete", "w", "0x1f"),
        ("watch", "checked", "w", "--error", ""),
        ("autopilot", "start", "--queue", "1e10,true"),
        ("autopilot", "advance"),
        ("autopilot", "pause"),
        ("remove", "true"),
        ("autopilot", "advance", "--skip"),
    ]
    tools, outcomes = ("fab", PEER), []
    for number, tool_order in enumerate(((1, 1), (0, 0), (0, 1), (1, 0))):
        env = {"XDG_STATE_HOME": f"{operator_repo.base}/{number}", "TMUX": ""}
        operator_repo.run_fab("operator", "note", "add", "--kind", "correction", "kept", env=env)
        for index, step in enumerate(steps):
            operator_repo.run(tools[tool_order[index % 2]], "operator", *step, env=env)
        for tool in tools:
            shown = operator_repo.run(tool, "operator", "state", "--json", env=env).stdout
            outcomes.append(json.loads(shown, object_hook=_strip_timestamps))
    assert all(outcome == outcomes[0] for outcome in outcomes)


def _strip_timestamps(fields):
    timed = ("_at", "last_transition", "last_checked")
    return {key: bool(value) if key.endswith(timed) else value for key, value in fields.items()}
