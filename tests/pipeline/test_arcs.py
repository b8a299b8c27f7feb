"""Arcs, horizon, value and spikes."""

import json
import os

import pytest

from fab.change.planning import Horizon, Planning
from fab.pipeline.ordering import order_changes, rank_changes
from fab.pipeline.spike import parse_decision
from tests.pipeline.test_live_queue import wait_for_state

pytestmark = pytest.mark.slow


def test_order_is_priority_then_horizon_then_value_for_cost():
    plannings = {
        "next": Planning(Horizon.NEXT, 100),
        "unvalued": Planning(),
        "deep": Planning(value=5, cost=6),
        "patch": Planning(value=1, cost=1),
        "dependency": Planning(Horizon.NEXT),
        "dependent": Planning(value=9),
        "prioritized": Planning(Horizon.NEXT),
    }
    dependencies = dict.fromkeys(plannings, ()) | {"dependent": ["dependency"]}
    ranks = rank_changes(dependencies, {"prioritized": 1}, plannings)
    expected = ["prioritized", "dependency", "dependent", "patch", "deep", "unvalued", "next"]
    assert sorted(plannings, key=lambda key: -ranks[key]) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("GO", "go"),
        ("go: cheap", "go"),
        ("No go.", "no-go"),
        ("no-go - slow", "no-go"),
        ("go deeper on cost", ""),
        ("no idea", ""),
        ("google it", ""),
    ],
)
def test_parse_decision(answer, expected):
    assert parse_decision(answer) == expected


def test_only_the_longest_known_chain_starts_before_the_intakes():
    dependencies = {
        "alone": [],
        "draft": [],
        "short": [],
        "long": [],
        "a": ["long"],
        "b": ["a", "short"],
    }
    options = {"started": (), "needing_intake": ["draft"]}
    order = order_changes(dependencies, dict.fromkeys(dependencies, 0), **options)
    assert order[:2] == ["long", "draft"]
    assert (
        order_changes({"alone": [], "draft": []}, {"alone": 0, "draft": 0}, **options)[0] == "draft"
    )


def test_arc_runs_in_order_and_is_closed_only_by_the_user(repo, project, agent):
    project.add_changes("cd34", "ef56", "gh78")
    repo.run_fab("arc", "new", "csv", "--headline", "Reports: as #CSV")
    assert "no arc" in repo.run_fab("status", "set-arc", "ab12", "other", code=1).stderr
    for change in ("ab12", "cd34", "ef56"):
        repo.run_fab("status", "set-arc", change, "csv")
    repo.run_fab("status", "set-value", "cd34", "5")
    repo.run_fab("status", "set-horizon", "ef56", "later")
    project.run("--arc", "csv", "--jobs", "1", "--land")
    applies = [each for each in agent.list_invocations() if each.endswith("apply")]
    assert applies == ["cd34 apply", "ab12 apply"]
    repo.run_fab("change", "archive", "ab12")
    arc = json.loads(repo.get_output("arc", "show", "csv", "--json"))
    assert (arc["headline"], arc["state"]) == ("Reports: as #CSV", "open")
    assert (arc["done"], arc["total"]) == (2, 3)
    assert "2 of 3 changes done" in repo.get_output("report", "--markdown")
    assert "ef56" in repo.run_fab("arc", "close", "csv", code=1).stderr
    repo.run_fab("arc", "close", "csv", "--force", env={"FAB_WORKER_CHANGE": "ef56"}, code=1)
    assert "closed" in repo.get_output("arc", "close", "csv", "--force")


def test_watching_run_follows_edits_of_the_horizon(repo, project, agent):
    project.add_changes("cd34", "ef56")
    agent.set_script("ab12.apply", "wait_barrier first; make_edits; write_success")
    repo.run_fab("status", "set-horizon", "ef56", "later")
    project.spawn_run("--all", "--watch", "--jobs", "1", "--until", "apply")
    agent.wait_for_invocation("ab12 apply")
    repo.run_fab("status", "set-horizon", "cd34", "later")
    wait_for_state(project, "cd34", "stop")
    repo.run_fab("status", "set-horizon", "ef56", "next")
    agent.release_barrier("first")
    agent.wait_for_invocation("ef56 apply")
    assert agent.list_invocations() == ["ab12 apply", "ef56 apply"]


def test_spike_lands_only_its_report_and_no_go_stops_its_dependent(repo, project, agent):
    project.add_changes("cd34")
    repo.run_fab("status", "set-change-type", "ab12", "spike")
    repo.run_fab("change", "depend", "cd34", "--on", "ab12")
    agent.set_script("ab12.apply.1", "make_edits; write_success")
    agent.set_script("ab12.apply", 'make_edits; echo "report $n" >$dir/report.md; write_success')
    stop = project.run_until_stopped("--all", "--land")
    assert (stop["why"], stop["evidence"][:12]) == ("question", "Go or no-go?")
    assert "is a spike" in agent.read_prompt("ab12.apply.1")
    for answer in ("What does it cost?", "No-go, too slow"):
        repo.run_fab("pause", "resolve", "ab12", "--answer", answer)
        project.run("--all", "--land", code=1)
    assert agent.list_invocations() == ["ab12 apply"] * 3
    assert "no-go" in project.read_run_state("cd34")["stop"]["reason"]
    directory = project.change_directories["ab12"]
    assert (directory / "report.md").read_text() == "report 3\n"
    assert "decision: no-go" in (directory / ".status.yaml").read_text()
    assert not (repo.root / "src/ab12.txt").exists()


@pytest.mark.peer
def test_fab_kit_reads_and_keeps_the_fields(repo):
    repo.run_fab("arc", "new", "2026", "--headline", "Exports stream")
    options = ("--arc", "2026", "--value", "2.5", "--horizon", "next", "--type", "spike")
    [added] = json.loads(repo.get_output("add", "Can exports stream?", *options, "--json"))
    for command in ("validate-status-file", "refresh"):
        repo.run(os.environ["FAB_PEER"], "status", command, added["id"])
    repo.run(os.environ["FAB_PEER"], "status", "set-summary", added["id"], "Rewritten")
    lines = repo.read_file(f"fab/changes/{added['name']}/.status.yaml").splitlines()
    assert {'arc: "2026"', "value: 2.5", "horizon: next", "change_type: spike"} <= set(lines)
