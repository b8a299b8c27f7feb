import pytest

from tests.support.changes import PLAN, run_with_disk_limit

REPORT = """\
id: ab12
name: 260101-ab12-add-thing
change_dir: fab/changes/260101-ab12-add-thing
stage: apply
display_stage: apply
display_state: active
progress:
  intake: done
  apply: active
  review: pending
  hydrate: pending
  ship: pending
  review-pr: pending
plan:
  generated: true
  task_count: 2
  acceptance_count: 3
  acceptance_completed: 1
confidence:
  certain: 1
  confident: 0
  tentative: 0
  unresolved: 0
  score: 5.0
"""


def test_preflight_reports_fresh_counts_even_where_it_cannot_save_them(repo):
    change_directory = repo.add_change(stage="apply")
    (change_directory / "plan.md").write_text(PLAN)
    assert run_with_disk_limit(repo, 0, "preflight", "ab12", code=0).stdout == REPORT
    assert "task_count: 0" in repo.read_file(change_directory / ".status.yaml")
    assert repo.run_fab("preflight").stdout == REPORT
    assert "task_count: 2" in repo.read_file(change_directory / ".status.yaml")


@pytest.mark.parametrize("name", ["config.yaml", "constitution.md"])
def test_uninitialized_project_fails(run_fab, change, name):
    (change.project.settings_dir / name).unlink()
    assert f"Project not initialized — fab/project/{name} not found" in run_fab("preflight", code=1)


def test_different_pinned_version_alone_gives_no_advice_to_sync(run_fab, current_repo, change):
    current_repo.write_file("fab/.fab-version", "1.0.0\n")
    run_fab("preflight", "ab12")
    assert "fab sync" not in run_fab.stderr
