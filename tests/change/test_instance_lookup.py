import shutil

import pytest

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change
from fab.change.stage_events import fire_event
from fab.change.stages import StageEvent
from fab.stage import Stage
from tests.support.changes import create_worktree, read_directory_contents


@pytest.fixture
def worktree_change(change):
    """The worktree's instance of `change`, with the same progress as the checkout's."""
    instance = Change(create_worktree(change.project, change.name), change.name)
    shutil.copytree(change.project.fab_dir, instance.project.fab_dir, dirs_exist_ok=True)
    return instance


def test_worktree_instance_is_current_until_checkout_is_ahead(change, worktree_change):
    assert get_current_instance(change) == get_current_instance(worktree_change) == worktree_change
    fire_event(change, StageEvent.FINISH, Stage.INTAKE)
    assert get_current_instance(change) == change
    fire_event(worktree_change, StageEvent.FINISH, Stage.INTAKE)
    assert get_current_instance(change) == worktree_change
    shutil.rmtree(worktree_change.dir)
    assert get_current_instance(change) == change


def test_checkout_reports_worktree_progress_without_modifying_its_files(
    run_fab, change, worktree_change
):
    before = read_directory_contents(change.project.fab_dir)
    run_fab("status", "finish", "ab12", "intake")
    run_fab("status", "add-pr", "ab12", "u")
    run_fab("log", "command", "fab-ff", "ab12")
    run_fab("score", "ab12")
    assert run_fab("change", "list") == f"{change.name}:apply:active:5.0"
    assert run_fab("status", "current-stage", "ab12") == "apply"
    assert f"change_dir: ../repo.worktrees/{change.name}/fab/changes/{change.name}\n" in run_fab(
        "preflight"
    )
    assert read_directory_contents(change.project.fab_dir) == before


@pytest.mark.parametrize("step", [("finish", "ab12", "intake"), ("add-pr", "ab12", "u")])
def test_directory_is_not_moved_while_worktree_is_ahead(run_fab, change, worktree_change, step):
    run_fab("status", *step)
    assert f"git merge {change.name}" in run_fab("change", "archive", "ab12", "--force", code=1)
    assert "cannot rename" in run_fab(
        "change", "rename", "--folder", change.name, "--slug", "a-b", code=1
    )
    shutil.copy(worktree_change.status_path, change.status_path)
    run_fab("change", "archive", "ab12")
