import ast
import json
import re
from pathlib import Path

import pytest

import fab
from fab.events.log import EventLog, get_events_path
from fab.events.types import EVENT_MODELS, BaseEvent, validate_event
from fab.project import Project
from fab.run_state.model import StopCode
from fab.stage import Stage

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/watching.md").read_text()
CHANGE_FIELDS = {"change": "ab12", "name": "260101-ab12-x"}


def test_manual_lists_exactly_the_fields_of_each_model():
    table = MANUAL.partition("| Event | When |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `([a-z-]+)` \|.*\|(.*)\|$", table, re.M)
    assert {kind: set(re.findall(r"`(\w+)`", cell)) for kind, cell in rows} == {
        kind: model.model_fields.keys() - BaseEvent.model_fields.keys()
        for kind, model in EVENT_MODELS.items()
    }


def test_manual_lists_every_stop_code():
    section = (ROOT / "docs/run.md").read_text().partition("\n## Stops\n")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", section, re.M)) == sorted(StopCode)


def test_literal_emit_calls_use_declared_fields():
    """Covers the warnings that no other test triggers."""
    calls = [
        node
        for path in Path(fab.__file__).parent.rglob("*.py")
        if "emit_event" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "emit_event"
        and isinstance(node.args[0], ast.Constant)
    ]
    assert calls
    for call in calls:
        keywords = {keyword.arg for keyword in call.keywords if keyword.arg}
        assert keywords <= EVENT_MODELS[call.args[0].value].model_fields.keys(), ast.unparse(call)


def test_stored_events_are_valid():
    for line in (ROOT / "tests/stored/format_1/events.jsonl").read_text().splitlines():
        fields = json.loads(line)
        del fields["ts"], fields["time"], fields["message"]
        validate_event(fields.pop("event"), fields)


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("warning", {"pahts": ["a"]}, "pahts"),
        ("warning", {"pahts": None}, "pahts"),
        ("warning", {"paths": "a"}, "paths"),
        ("change-stopped", CHANGE_FIELDS | {"reason": "x"}, "why"),
        ("warnign", {}, "unknown event kind"),
    ],
)
def test_invalid_event_is_an_error_and_is_not_stored(sandbox, kind, fields, expected):
    project = Project(sandbox.root)
    with pytest.raises(ValueError, match=expected):
        EventLog(project).emit_event(kind, "message", **fields)
    assert not get_events_path(project).exists()


def test_fields_are_stored_in_call_order_without_none(sandbox):
    project, paths = Project(sandbox.root), ["not-utf8-\udcff"]
    project.run_dir.mkdir()
    EventLog(project).emit_event("warning", "x", paths=paths, ref=None, stage=Stage.APPLY)
    event = json.loads(get_events_path(project).read_text())
    assert list(event) == ["ts", "time", "event", "paths", "stage", "message"]
    assert (event["paths"], event["stage"]) == (paths, "apply")
