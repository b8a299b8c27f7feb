"""git, gh and file locks never block the event loop of a run."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

AUDIT_SCRIPT = Path(__file__).parents[1] / "support/blocking_audit.py"


def run_audited(repo, *arguments):
    errors = repo.run(sys.executable, AUDIT_SCRIPT, *arguments).stderr
    assert "blocking call" not in errors, errors


def test_rework_conflict_and_landing_do_not_block_event_loop(repo, project, agent):
    agent.write_config(
        run={"setup": "true", "verify": ["true"]}, stage_hooks={"review": {"post": "true"}}
    )
    project.add_changes("cd34")
    agent.set_script("ab12.review.1", "fab status finish $id review; write_rejection wrong")
    agent.set_script("any.apply", "make_edits; echo $id > shared.txt; write_success")
    run_audited(repo, "run", "--all", "--land")
    assert repo.run_git("log", "--format=%s", "--grep=Fab-Change").count("\n") == 1


@pytest.mark.parametrize("flags", [("--in-place",), ("--best-of", "2")])
def test_other_modes_do_not_block_event_loop(repo, project, flags):
    run_audited(repo, "run", "ab12", *flags)
    if "--best-of" in flags:
        run_audited(repo, "run", "--discard", "ab12")


def test_autopilot_does_not_block_event_loop(repo, project):
    repo.run_fab("operator", "autopilot", "start", "--queue", "ab12")
    run_audited(repo, "operator", "autopilot", "run")
    run_audited(repo, "operator", "autopilot", "merge")
    assert repo.read_file("src/ab12.txt") == "turn 1\n"
