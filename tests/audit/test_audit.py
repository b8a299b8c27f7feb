import json
import sys

import pytest

from tests.pipeline.conftest import Project
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def project(repo):
    return Project(repo)


def list_findings(sandbox, *args, code):
    findings = sandbox.get_json("audit", "--json", *args, code=code)["findings"]
    assert all(finding["remedy"] for finding in findings)
    return [(finding["kind"], finding["change"]) for finding in findings]


def test_landed_queue_is_clean_until_a_commit_is_amended(project):
    repo, agent = project.sandbox, project.agent
    repo.write_file("shared.py", "".join(f"line_{index} = 0\n" for index in range(9)))
    repo.write_file("docs/memory/core/base.md", "---\ndescription: Base\n---\n# Base\n")
    repo.run_fab("docs-index")
    project.add_changes("cd34", extra="size: deep\n")
    for change, index in (("ab12", 2), ("cd34", 4)):
        edit = f"sed 's/_{index} = 0/_{index} = 1/' shared.py >new; mv new shared.py"
        agent.set_script(f"{change}.apply", f"{edit}; make_edits; write_success")
    page = "printf -- '---\\ndescription: Page\\n---\\n# Page\\n' >docs/memory/core/$id.md"
    agent.set_script("any.hydrate", f"{page}; write_success")
    agent.set_script("cd34.review.1", "write_rejection 'A gap'")
    project.run("--all", "--land")
    assert [each for each in list_findings(repo, code=None) if each[0] != "bypass"] == []

    stats = repo.get_json("stats", "--json")
    assert (stats["total"]["landed"], stats["total"]["first_pass_rate"]) == (2, 0.5)
    assert {each["name"]: each["reworks"] for each in stats["by_size"]} == {
        "deep": 1,
        "standard": 0,
    }
    assert "50%" in repo.get_output("stats")

    repo.write_file("shared.py", repo.read_file("shared.py").replace("line_4", " line_4"))
    repo.run_git("commit", "-qa", "--amend", "--no-edit")
    repo.write_file("docs/memory/core/new.md", "---\ndescription: New\n---\n# New\n")
    kinds = [kind for kind, _ in list_findings(repo, code=2)]
    assert kinds.count("unreviewed-landing") == 1
    assert "generated-drift" in kinds
    report = repo.get_output("report", "--markdown")
    assert "differs from what was reviewed, in shared.py" in report
    assert "first pass 50%" in report

    repo.run_fab("change", "archive", "ab12")
    assert ("leftover-branch", "ab12") in list_findings(repo, code=2)
    project.add_changes("ef56")
    assert project.run("ef56", "--dry-run")[-1]["event"] == "estimate"


def test_bypasses_survive_a_reset_of_the_worktree(project):
    repo, agent = project.sandbox, project.agent
    repo.run_git("config", "user.name", "Ada")
    repo.run_fab("config", "set", "run.sandbox", "none")
    repo.commit_all()
    call = {"cwd": str(repo.root), "tool_input": {"command": "git push --force"}}
    agent.set_script(
        "ab12.apply",
        f"echo '{json.dumps(call)}' | {sys.executable} -I -m fab.guard; "
        "wait_barrier approval; rm $dir/.history.jsonl; make_edits; write_success",
    )
    process = project.spawn_run("ab12", "--force", "--reason", "An outage")
    wait_until(lambda: "git push" in repo.get_output("guard", "status"))
    assert ("unanswered-question", "ab12") in list_findings(repo, code=1)
    repo.run_fab("guard", "approve", "--reason", "My own branch")
    agent.release_barrier("approval")
    assert process.wait(60) == 0
    repo.run_fab("status", "skip", "ab12", "ship", "--reason", "No remote")

    events = [event for event in project.read_history() if event["event"] == "bypass"]
    assert [(event["kind"], event["actor"], event["reason"]) for event in events] == [
        ("force", "Ada", "An outage"),
        ("no-sandbox", "Ada", "An outage"),
        ("guard-approval", "Ada", "My own branch"),
        ("skip", "Ada", "No remote"),
    ]
    assert list_findings(repo, code=1) == [("bypass", "ab12")] * 4


def test_manual_merge_and_delayed_changes(project):
    repo = project.sandbox
    project.add_changes("cd34")
    project.agent.set_script(
        "cd34.apply", "write_result 'status: question' 'question: Which port?'"
    )
    project.run("--all", code=1)
    worktree = project.get_worktree_path()
    (worktree / "src/extra.py").write_text("extra = 1\n")
    repo.commit_all("Add a file after review", cwd=worktree)
    repo.run_git("merge", "-q", project.get_branch())
    findings = list_findings(repo, "--days", "0", "--behind", "2", code=2)
    assert findings == [
        ("unreviewed-landing", "ab12"),
        ("unanswered-question", "cd34"),
        ("stale", "cd34"),
        ("far-behind", "cd34"),
        ("leftover-worktree", "ab12"),
    ]


def test_statuses_without_evidence_and_unreadable_files(repo):
    assert repo.get_output("audit").strip() == "audited 0 changes, 0 failures, 0 warnings"
    repo.add_change("ab12", stage="review")
    for change, mark in (("cd34", " "), ("ef56", "x")):
        plan = f"## Tasks\n\n- [x] T001 Do it\n\n## Acceptance\n\n- [{mark}] A-001 It works\n"
        (repo.add_change(change, stage="review") / "plan.md").write_text(plan)
        repo.run_fab("status", "finish", change, "review")
    (repo.add_change("gh78") / ".status.yaml").write_text("progress: [")
    repo.write_file(".fab-run/changes/ij90.json", "{")
    assert list_findings(repo, code=2) == [
        ("unreadable", "gh78"),
        ("unreadable", "ij90"),
        ("missing-evidence", "ab12"),
        ("missing-evidence", "cd34"),
        ("stale", "ab12"),
    ]
