"""`run.protected_paths`, `run.require_approval` and `fab approve`."""

import pytest

from fab.change.resolve import resolve_change
from fab.project import Project
from fab.run_state.approvals import approve_change, is_request_approved
from fab.run_state.store import read_run_state
from supervisor.errors import FabError
from tests.support.sandbox import wait_until
from tests.support.scripted_agent import ScriptedAgent


def test_approval_survives_a_clean_rebase_but_not_an_edit(repo):
    ScriptedAgent(repo, run={"require_approval": True})
    repo.add_change()
    repo.commit_all()
    assert "no finished work" in repo.run_fab("approve", "ab12", code=1).stderr
    assert "fab approve ab12" in repo.run_fab("run", "ab12", "--land", code=1).stdout
    assert "fab approve ab12" in repo.get_output("report", "--markdown")
    refusal = repo.run_fab("approve", "ab12", code=1, env={"FAB_WORKER_STAGE": "apply"})
    assert "a worker cannot approve" in refusal.stderr
    repo.run_fab("approve", "ab12", "--reason", "Read it.")

    worktree = next(repo.worktree_root.glob("*-ab12-*"))
    repo.write_file(worktree / "src/ab12.txt", "edited\n")
    assert "approval again" in repo.run_fab("run", "ab12", "--land", code=1).stdout
    assert not (repo.root / "src").exists()

    repo.run_fab("approve", "ab12")
    repo.write_file("other.txt", "other\n")
    repo.commit_all()
    repo.run_git("rebase", "main", cwd=worktree)
    repo.run_fab("run", "ab12", "--land")
    assert repo.read_file("src/ab12.txt") == "edited\n"


def test_live_run_lands_a_protected_path_once_it_is_approved(repo):
    agent = ScriptedAgent(repo, run={"protected_paths": ["src/ab*"]})
    repo.add_change()
    repo.add_change("cd34")
    repo.commit_all()
    agent.set_script("cd34.apply", "wait_barrier approval; make_edits; write_success")
    process = repo.spawn("fab", "run", "--all", "--land")

    project = Project(repo.root)
    wait_until(lambda: read_run_state(project, "ab12").stop)
    state = read_run_state(project, "ab12")
    assert state.stop.evidence.splitlines() == ["src/ab12.txt"]
    assert not is_request_approved(project, state)
    change = resolve_change(project, "ab12")
    with pytest.raises(FabError, match="examine its diff again"):
        approve_change(change, expected_snapshot="0" * 40)
    approve_change(change, expected_snapshot=state.approval_request.commit)
    assert is_request_approved(project, state)
    wait_until((repo.root / "src/ab12.txt").exists)

    agent.release_barrier("approval")
    assert process.wait(60) == 0
    assert (repo.root / "src/cd34.txt").exists()
