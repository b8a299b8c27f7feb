import json
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.project import Project
from fab.view import event_reader
from fab.view.time_argument import parse_time_argument
from supervisor.errors import UsageError


def write_events(sandbox, *lines):
    texts = (
        line if isinstance(line, str) else json.dumps({"time": line, "event": "x"})
        for line in lines
    )
    return sandbox.write_file(".fab-run/events.jsonl", "".join(f"{text}\n" for text in texts))


def test_follower_prints_the_same_lines_as_the_run(repo, agent):
    repo.add_change()
    agent.set_script("ab12.review.1", "write_rejection wrong")
    follower = repo.spawn("fab", "events", "--follow", "--since", "1h")
    printed = repo.run_fab("run", "ab12", "--json").stdout
    assert repo.run_fab("events").stdout == printed
    assert [follower.stdout.readline() for _ in printed.splitlines()] == printed.splitlines(True)


def test_reading_events_does_not_import_pydantic(repo):
    write_events(repo, 1)
    result = repo.run_fab("events", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "fab.events.log" in result.stderr and "pydantic" not in result.stderr


def test_corrupt_line_is_reported_and_unterminated_line_is_deferred(sandbox):
    path = write_events(sandbox, 1, '{"time": 2, "ev', "[]", '{"time": NaN, "event": "x"}', "", 3)
    path.write_bytes(path.read_bytes() + b'\xff\0\n{"time": 4, "eve')
    reader = event_reader.EventReader(Project(sandbox.root))
    events_read = [(event["time"], event["event"]) for event in reader.read_events()]
    assert events_read == [(1, "x"), *[(1, "unreadable")] * 3, (3, "x"), (3, "unreadable")]
    with path.open("a") as file:
        file.write('nt": "x"}\n')
    assert [event["time"] for event in reader.read_events()] == [4]
    write_events(sandbox, 5)
    assert [event["time"] for event in reader.read_events()] == [5]


def test_events_before_since_are_not_parsed(sandbox, monkeypatch):
    path = write_events(sandbox, *range(0, 20_000 * 3600, 3600))
    parsed, parse_event = [], event_reader.parse_event
    monkeypatch.setattr(
        event_reader, "parse_event", lambda line: parsed.append(line) or parse_event(line)
    )
    assert (
        len(list(event_reader.EventReader(Project(sandbox.root), 19_990 * 3600).read_events()))
        == 10
    )
    follower = event_reader.create_event_reader(Project(sandbox.root), None, True)
    with path.open("a") as file:
        file.write('{"time": 7, "event": "new"}\n')
    assert [event["event"] for event in follower.read_events()] == ["new"]
    assert len(parsed) < 50


def test_bisection_matches_a_full_scan(sandbox):
    steps = st.tuples(st.integers(0, 5000), st.integers(0, 100), st.booleans())

    @given(st.lists(steps, max_size=30), st.integers(1, 60_000))
    def check_bisection(samples, since_s):
        time_s, lines = 100, []
        for step, delay_s, is_corrupt in samples:
            time_s += step
            lines.append("{cut" if is_corrupt else time_s - delay_s)
        write_events(sandbox, *lines)
        events = event_reader.EventReader(Project(sandbox.root), since_s).read_events()
        expected = [line for line in lines if line != "{cut" and line >= since_s]
        assert [event["time"] for event in events if event["event"] == "x"] == expected

    check_bisection()


def test_time_argument_formats(monkeypatch):
    assert 0 <= time.time() - parse_time_argument("7:05") <= 90_000
    assert datetime.fromtimestamp(parse_time_argument("7:05")).strftime("%H:%M") == "07:05"
    monkeypatch.setattr(time, "time", lambda: 1e6)
    texts = ("now", "90m", "1H 30m", "1.5h", "1970-01-02t00:00z", "1700000000", "0")
    expected = [1e6, *[1e6 - 5400] * 3, 86400, 1_700_000_000, 0]
    assert [parse_time_argument(text) for text in texts] == expected


@pytest.mark.parametrize("text", ["", "yesterday", "5", "25:00", "-1h", "2026-13-01"])
def test_invalid_time_argument_is_rejected(text):
    with pytest.raises(UsageError, match="is not a time"):
        parse_time_argument(text)
