"""Every file that the released commit stored opens whole, and is written back under its keys."""

import json

import pytest
from ruamel.yaml import YAML

from tests.stored import round_trip
from tests.stored.support import (
    SAMPLE_DIRECTORY,
    SANDBOX_PLACEHOLDER,
    parse_json_lines,
    wait_until,
)
from tests.support.scripted_agent import ScriptedAgent

RUN_STATE_NAMES = sorted(path.stem for path in (SAMPLE_DIRECTORY / "ledgers").iterdir())
RUN_STATE_PATH = ".fab-run/changes/ab12.json"
DISPATCH_CHANGE_IDS = {"headless": "cd34", "pane": "ab12", "host": "ef56", "pipeline": "gh78"}


def read_sample(sandbox, name):
    return (SAMPLE_DIRECTORY / name).read_text().replace(SANDBOX_PLACEHOLDER, str(sandbox.base))


def install_sample(sandbox, name, destination):
    """Copy the sample file or directory `name` to `destination`, and return that path."""
    if (SAMPLE_DIRECTORY / name).is_dir():
        for child in (SAMPLE_DIRECTORY / name).iterdir():
            install_sample(sandbox, f"{name}/{child.name}", f"{destination}/{child.name}")
    else:
        sandbox.write_file(destination, read_sample(sandbox, name))
    return sandbox.root / destination


def parse_yaml(text):
    return YAML(typ="safe").load(text)


def assert_contains(actual, expected, path="value"):
    """Assert that `actual` equals `expected`, except that its mappings may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", RUN_STATE_NAMES)
def test_run_state_round_trips(current_repo, name):
    path = install_sample(current_repo, f"ledgers/{name}.json", RUN_STATE_PATH)
    stored = json.loads(path.read_text())
    claim_fields = stored.pop("waiting", ""), stored.pop("driver", {}).get("pid")
    assert round_trip.read_claim_fields(current_repo.root, "ab12") == claim_fields
    round_trip.rewrite_ledger(current_repo.root, "ab12", stored["name"])
    rewritten = json.loads(path.read_text())
    assert rewritten["format"] >= stored.pop("format")
    assert_contains(rewritten, stored)


def test_top_shows_the_reason_of_every_stop(repo):
    reasons = {}
    for index, name in enumerate(name for name in RUN_STATE_NAMES if name.startswith("stop_")):
        change_id = f"s{index:03}"
        repo.add_change(change_id, stage="intake" if name == "stop_gate" else "apply")
        text = read_sample(repo, f"ledgers/{name}.json").replace("-ab12-", f"-{change_id}-")
        repo.write_file(f".fab-run/changes/{change_id}.json", text)
        reasons[change_id] = json.loads(text)["stop"]["reason"]
    assert len(reasons) == 15
    assert {row["change"]: row["reason"] for row in repo.get_json("top")} == reasons


def test_a_stored_answer_resolves_its_question(repo):
    repo.add_change(stage="apply")
    install_sample(repo, "ledgers/stop_question.json", RUN_STATE_PATH)
    assert [row["question"] for row in repo.get_json("pause", "list")] == ["Tabs or spaces?"]
    install_sample(repo, "answers", ".fab-run/answers")
    assert repo.get_json("pause", "list") == []


@pytest.mark.parametrize(("kind", "change_id"), DISPATCH_CHANGE_IDS.items())
def test_dispatch_record_round_trips(current_repo, kind, change_id):
    directory = install_sample(current_repo, f"dispatch/{kind}", f".fab-dispatch/{change_id}")
    round_trip.rewrite_dispatch_record(current_repo.root, change_id, "apply")
    stored = parse_yaml(read_sample(current_repo, f"dispatch/{kind}/apply.yaml"))
    assert_contains(parse_yaml((directory / "apply.yaml").read_text()), stored)


def test_host_file_round_trips(current_repo):
    path = install_sample(current_repo, "dispatch/host", ".fab-dispatch/ef56") / "apply.host"
    stored = json.loads(path.read_text())
    round_trip.rewrite_host_file(current_repo.root, "ef56", "apply")
    assert_contains(json.loads(path.read_text()), stored)


def test_stored_attempts_are_explained(repo):
    repo.add_change("cd34", stage="apply")
    repo.add_change("gh78", stage="ship")
    install_sample(repo, "dispatch/headless", ".fab-dispatch/cd34")
    install_sample(repo, "dispatch/pipeline", ".fab-dispatch/gh78")
    for command, name in [("status", "dispatch_status_headless"), ("explain", "dispatch_explain")]:
        expected = json.loads(read_sample(repo, f"json_output/{name}.json"))
        assert_contains(repo.get_json("dispatch", command, "cd34", "apply"), expected)
    attempts = repo.get_json("dispatch", "explain", "gh78", "review")
    assert [attempt["outcome"] for attempt in attempts] == ["rejected", "success"]


def test_rate_limits_round_trip(current_repo):
    path = install_sample(current_repo, "holds.json", ".fab-run/holds/holds.json")
    stored = json.loads(path.read_text())
    round_trip.rewrite_holds(current_repo.root)
    assert_contains(json.loads(path.read_text()), stored | {"other": {}})


def test_events_are_printed_with_all_fields(repo):
    path = install_sample(repo, "events.jsonl", ".fab-run/events.jsonl")
    assert_contains(parse_json_lines(repo.get_output("events")), parse_json_lines(path.read_text()))


def test_metrics_are_summed_and_new_lines_have_the_same_keys(repo):
    ScriptedAgent(repo)
    repo.add_change("gh78", stage="ship")
    repo.add_change("ab12")
    repo.commit_all()
    path = install_sample(repo, "metrics.jsonl", ".fab-run/metrics.jsonl")
    stored = parse_json_lines(path.read_text())
    assert {row["change"]: row["cost_usd"] for row in repo.get_json("top")}["gh78"] == 0.8
    repo.run_fab("run", "ab12", "--until", "apply")
    *unchanged, appended = parse_json_lines(path.read_text())
    assert unchanged == stored
    assert appended.keys() >= set.intersection(*map(set, stored))


def test_guard_log_is_printed_with_all_fields(repo):
    path = install_sample(repo, "guard.jsonl", ".fab-run/guard.jsonl")
    assert_contains(repo.get_json("guard", "log"), parse_json_lines(path.read_text()))


def test_bus_results_keep_their_fields_and_keys(repo):
    repo.add_change()
    blob = install_sample(repo, "bus", ".fab-run/bus") / "ab12/R-002.blob"
    expected = json.loads(read_sample(repo, "json_output/bus_manifest.json"))
    assert_contains(repo.get_json("bus", "manifest", "ab12"), expected)
    assert repo.get_output("bus", "read", "ab12", "R-001") == "Three callers"
    assert repo.run_fab("bus", "read", "ab12", "R-002").stdout == blob.read_text()
    repeated = ("--agent", "scout", "--summary", "Big", "--key", "k1", "--blob", blob)
    assert repo.get_json("bus", "post", "ab12", *repeated)["id"] == "R-002"


def test_pending_notifications_are_delivered_with_all_fields(repo):
    received = repo.write_file(repo.base / "received.jsonl", "")
    ScriptedAgent(repo, run={"notify": f"cat >>{received}"})
    repo.add_change()
    repo.commit_all()
    directory = install_sample(repo, "notify/sent", ".fab-run/notify/due")
    stored = [json.loads(path.read_text()) for path in directory.iterdir()]
    repo.run_fab("run", "ab12", "--until", "apply")
    wait_until(lambda: received.read_text().count("\n") > len(stored))
    delivered = parse_json_lines(received.read_text())
    assert [notification for notification in stored if notification not in delivered] == []


def test_an_interrupted_fast_forward_is_finished(repo):
    ScriptedAgent(repo)
    repo.add_change()
    repo.commit_all()
    tip = repo.run_git("rev-parse", "HEAD")
    repo.write_file("interrupted.txt", "landed\n")
    repo.commit_all()
    merged = repo.run_git("rev-parse", "HEAD")
    repo.run_git("reset", "-q", "--hard", tip)
    stored = json.loads(read_sample(repo, "advancing.json"))
    text = read_sample(repo, "advancing.json")
    text = text.replace(stored["tip"], tip).replace(stored["merged"], merged)
    path = repo.write_file(".fab-run/advancing.json", text)
    repo.run_fab("run", "ab12", "--land")
    assert repo.run_git("show", "main:interrupted.txt") == "landed"
    assert not path.exists()


def test_operator_state_is_printed_and_round_trips(repo):
    destination = repo.home / ".local/state/fab/operator/default.yaml"
    path = install_sample(repo, "operator_state.yaml", destination)
    stored = parse_yaml(path.read_text())
    expected = json.loads(read_sample(repo, "json_output/operator_state.json"))
    assert_contains(repo.get_json("operator", "state"), expected)
    for command in (
        "update ab12 --stop-stage hydrate",
        "watch update bugs --stop-stage hydrate",
        "autopilot resume",
        "autopilot pause",
        "note add --kind correction Added",
    ):
        repo.run_fab("operator", *command.split())
    stored["notes"].append({"id": "n3", "text": "Added"})
    stored["notes_seq"] = 3
    # A manual `resume` or `pause` resets `halted`.
    del stored["autopilot_run"]["halted"]
    assert_contains(parse_yaml(path.read_text()), stored)


def test_change_directory_round_trips(repo):
    directory = install_sample(repo, "change", "fab/changes/260101-gh78-add-thing")
    stored = parse_yaml((directory / ".status.yaml").read_text())
    history = (directory / ".history.jsonl").read_text()
    repo.run_fab("status", "add-issue", "gh78", "DEV-1")
    repo.run_fab("log", "command", "fab-continue", "gh78")
    del stored["last_updated"]
    rewritten = parse_yaml((directory / ".status.yaml").read_text())
    assert_contains(rewritten, stored | {"issues": ["DEV-1"]})
    assert (directory / ".history.jsonl").read_text().startswith(history)
