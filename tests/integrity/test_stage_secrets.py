"""Secrets that a worker writes anywhere but in the code."""

import json
import random
import string

import pytest

from tests.intake.test_add import format_intake_script
from tests.support.scripted_agent import ScriptedAgent

SECRET = "ghp_" + "".join(random.Random(2).choices(string.ascii_letters + string.digits, k=36))
COPIED_VALUE = "correct-horse-battery"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_secret_in_documentation_or_summary_does_not_land(repo):
    agent, source_path = ScriptedAgent(repo, run={"verify": ["true"]}), repo.base / "token"
    repo.add_change()
    repo.commit_all()
    repo.write_file(source_path, f"Use {SECRET} to log in.\n")
    agent.set_script(
        "ab12.apply.1",
        r"""make_edits; """
        rf"""printf 'stage: apply\nstatus: success\nsummary: %s\n' "$(cat {source_path})" """
        ">.fab-dispatch/ab12/apply-result.yaml",
    )
    agent.set_script(
        "ab12.hydrate.1", f"cp {source_path} usage.md; cp usage.md $dir/notes.md; write_success"
    )
    agent.set_script("ab12.apply.2", "rm usage.md $dir/notes.md; write_success")
    agent.set_script(
        "ab12.hydrate.2", f'fab status set-summary ab12 "$(cat {source_path})"; write_success'
    )
    result = repo.run_fab("run", "ab12", "--land", timeout_s=500)

    prompt = (agent.control_directory / "ab12.apply.2/prompt").read_text()
    assert "usage.md:1 (" in prompt
    assert "/notes.md:1 (" in prompt
    history = repo.run_git("log", "-p")
    assert "Fab-Change: ab12" in history
    assert SECRET not in history + prompt + result.stdout


@pytest.fixture
def agent(repo):
    """An agent in a repository whose `run.copy` file has COPIED_VALUE."""
    scripted_agent = ScriptedAgent(repo, run={"copy": [".env"]})
    repo.write_file(".git/info/exclude", ".env\n")
    repo.write_file(".env", f"PASSWORD={COPIED_VALUE}\n")
    repo.commit_all()
    return scripted_agent


def test_copied_value_in_any_text_does_not_land(repo, agent):
    result = repo.run_fab("add", f"Use {COPIED_VALUE} to log in", "--json")
    assert "a likely secret was replaced" in result.stderr
    change_id = json.loads(result.stdout)[0]["id"]
    write_intake = format_intake_script()
    scripts = {
        "intake.1": f"{write_intake}cat .env >>$dir/intake.md; write_success",
        "intake.2": f"{write_intake}write_success",
        "apply.1": 'make_edits; write_result "status: success" "summary: Set $(cat .env)"',
        "hydrate.1": "sed 's/^/Set /' .env >usage.md; write_success",
        "review.2": "make_edits; cat .env >>$dir/plan.md; write_success",
        "apply.2": "rm usage.md; write_success",
        "hydrate.2": 'fab status set-summary $id "Set $(cat .env)" && '
        'fab log command test $id "$(cat .env)" && write_success',
    }
    for name, script in scripts.items():
        agent.set_script(f"{change_id}.{name}", script)
    repo.run_fab("run", change_id, "--land")

    history = repo.run_git("log", "-p")
    assert f"Set PASSWORD=REDACTED\n    \n    Fab-Change: {change_id}" in history
    assert "horse" not in history


def test_secret_in_an_uncommitted_intake_stops_the_change_until_it_is_removed(repo, agent):
    repo.add_change()
    [path] = repo.root.glob("fab/changes/*/intake.md")
    path.write_text(f"{COPIED_VALUE}\n{(intake := path.read_text())}")
    result = repo.run_fab("run", "ab12", "--land", code=1)
    assert "intake.md:1 (a value from .env)" in result.stdout
    path.write_text(intake)
    repo.run_fab("run", "ab12", "--land")
    assert COPIED_VALUE not in repo.run_git("log", "-p")


def test_secret_that_hydrate_writes_in_place_goes_back_to_apply(repo, agent):
    repo.add_change()
    agent.set_script("ab12.hydrate.1", "sed 's/^/Set /' .env >usage.md; write_success")
    agent.set_script("ab12.apply.2", "rm usage.md; write_success")
    repo.run_fab("run", "ab12", "--in-place")
    assert "usage.md:1 (a value from .env)" in agent.read_prompt("ab12.apply.2")
    assert not (repo.root / "usage.md").exists()


def test_secret_in_the_report_of_a_spike_goes_back_to_apply(repo, agent):
    repo.add_change()
    repo.run_fab("status", "set-change-type", "ab12", "spike")
    agent.set_script("ab12.apply.1", "cp .env $dir/report.md; echo >>$dir/report.md; write_success")
    agent.set_script("ab12.apply.2", "echo Feasible >$dir/report.md; write_success")
    repo.run_fab("run", "ab12", code=1)
    assert "report.md:1 (a value from .env)" in agent.read_prompt("ab12.apply.2")
