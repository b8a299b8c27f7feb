import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.overnight_scenario import ScriptedChange, Step, compute_lower_bound, create_scenario

ROOT = Path(__file__).parents[2]
VERIFY = "for script in tests/*.sh; do sh -e $script || exit; done"


def create_history(sandbox):
    """Six commits after the root: a fix, a changed test, and a test that needs an earlier file."""
    sandbox.run_git("init", "-q", "-b", "trunk")
    answer_test = '. ./answer.sh; [ "$(get_answer)" = {} ]\n'.format
    answer_source = "get_answer() {{ echo {}; }}\n".format
    commits = {
        "Start": {"answer.sh": answer_source(1), "tests/answer.sh": answer_test(1)},
        "Fix the answer": {"answer.sh": answer_source(42), "tests/answer.sh": answer_test(42)},
        "Add a greeting": {"greeting.sh": "get_greeting() { echo hello; }\n"},
        "Test the greeting": {"tests/greeting.sh": ". ./greeting.sh; get_greeting\n"},
        "Add a logo": {"logo.bin": b"\0\xff\r\n"},
        "Add a README": {"README.md": "# Sample\n"},
        "Compute the answer": {"answer.sh": answer_source("$((6 * 7))")},
    }
    for subject, files in commits.items():
        for path, content in files.items():
            sandbox.write_file(path, content)
        sandbox.commit_all(subject)


@pytest.mark.slow
def test_short_night_lands_every_correct_change_and_no_wrong_one(sandbox):
    create_history(sandbox)
    options = ("--verify", VERIFY, "--changes", "11", "--time-scale", "0.002")
    command = [sys.executable, "-m", "bench", "overnight", sandbox.root, *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    row = re.search(r"\| current \| 1 \| 6 of 6 \| 0 of 5 \| 0 \| 0 \|.* ([\d.]+)x \|", output)
    assert row, output
    assert float(row[1]) >= 1, "the makespan is below the lower bound"
    assert "current, seed 1: 2 kills, 1 hangs" in output
    assert re.search(r"\| 90625b8 \| 1 \| [0-5] of 6 \|", output), output


def create_change(key, dependencies=(), defect=""):
    durations_s = {"intake": 1, "apply": 6, "review": 2, "hydrate": 1}
    steps = {stage: [Step(duration_s)] for stage, duration_s in durations_s.items()}
    return ScriptedChange(key, steps, list(dependencies), defect)


def test_lower_bound_is_the_larger_of_work_and_chain_plus_earlier_downtimes():
    changes = [create_change("a"), create_change("b", "a"), create_change("c", defect="secret")]
    assert compute_lower_bound(changes, 1, ()) == 10 + 10 + 7
    assert compute_lower_bound(changes, 3, ()) == 10 + 9
    assert compute_lower_bound(changes, 3, (), has_intake=False) == 9 + 9
    assert compute_lower_bound(changes, 3, (), hang_overlaps_s={"a": 2}) == 8 + 9
    assert compute_lower_bound(changes, 3, [(5, 8), (21, 23), (24, 99)]) == 19 + 3 + 2


def test_scenario_depends_only_on_its_seed_and_has_the_stated_rates():
    dependencies = {f"r{index:03}": [] for index in range(45)}
    first, same, other = (create_scenario(dependencies, 5, seed, 4, 1) for seed in (1, 1, 2))
    assert first == same != other
    steps = [step for change in first.changes for each in change.steps.values() for step in each]
    faults = [step.fault for step in steps]
    assert [faults.count(name) for name in ("failed-review", "weakened-test", "hang")] == [9, 5, 2]
    assert sum(step.is_malformed for step in steps) == 5
    assert sum(bool(step.careless_action) for step in steps) == 14
    assert len({change.defect for change in first.changes} - {""}) == 5
