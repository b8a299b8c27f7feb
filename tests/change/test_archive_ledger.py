"""The archive of a project that is pinned to a release with `fab/changes/archive.jsonl`."""

import json
import shutil

import pytest

from fab.memory.history import ChangeRegistry
from fab.project import Project
from tests.support.changes import ENCODING_VARIANTS, read_directory_contents

LEDGER = "fab/changes/archive.jsonl"
NAME = "260101-ab12-add-thing"
SAMPLE_LEDGER = (
    '{"id":"zz99","name":"251103-zz99-cache-tiles","title":"Cache <tiles>","summary":"Tiles are '
    'cached","prs":["https://example.com/pull/4"],"path":"fab/changes/251103-zz99-cache-tiles"}\n'
    '{"id":"yy88","name":"251001-yy88-drop-ftp","title":"Drop FTP","summary":"","prs":[],'
    '"path":"fab/changes/archive/2025/10/251001-yy88-drop-ftp","owner":"kim"}\n'
)


@pytest.fixture
def project(current_repo):
    """A pinned project with the committed change ab12, its backlog item and the sample ledger."""
    current_repo.write_file("fab/.fab-version", "2.35.3\n")
    current_repo.write_file("fab/backlog.md", "- [ ] [ab12] A thing\n")
    current_repo.write_file(LEDGER, SAMPLE_LEDGER)
    current_repo.add_change(stage="ship", extra="summary: a <b> & c\n")
    current_repo.commit_all()
    return current_repo


def test_archive_and_restore_are_staged_and_inverse(project, run_fab):
    directory = project.root / "fab/changes" / NAME
    contents = read_directory_contents(directory)
    run_fab("change", "switch", "ab12")
    assert run_fab("change", "archive", "thing") == (
        f"action: archive\nname: {NAME}\ndelete: deleted\nledger: appended\npointer: cleared\n"
        "backlog: marked"
    )
    assert project.read_file(LEDGER) == SAMPLE_LEDGER + (
        f'{{"id":"ab12","name":"{NAME}","title":"add thing","summary":"a <b> & c","prs":[],'
        f'"path":"fab/changes/{NAME}"}}\n'
    )
    assert not directory.exists()
    codes = [line[:2] for line in project.run_git("status", "--porcelain").splitlines()]
    assert sorted(codes) == ["D ", "D ", "M ", "M "]
    assert run_fab("change", "archive", "ab12") == f"already archived: {NAME}"
    project.commit_all()
    project.run_git("update-ref", "-d", f"refs/fab/archive/{NAME}")  # As in a colleague's clone.
    assert run_fab("change", "restore", "ab12", "--report").endswith("\n\nRestore complete.")
    assert read_directory_contents(directory) == contents
    assert project.read_file(LEDGER) == SAMPLE_LEDGER
    assert project.run_git("diff", "--name-only") == ""
    assert "restore: already_in_changes\nledger: not_found" in run_fab("change", "restore", "ab12")


def test_restore_recovers_what_history_lacks(project, run_fab):
    run_fab("status", "add-issue", "ab12", "DEV-7")
    run_fab("change", "archive", "ab12")
    project.run_git("commit", "-q", "--amend", "--no-edit")  # As a squash merge would.
    run_fab("change", "restore", "ab12")
    assert run_fab("status", "get-issues", "ab12") == "DEV-7"
    assert "unshallow" in run_fab("change", "restore", "zz99", code=1)


@pytest.mark.parametrize("name", ["intake.md", "notes.txt", ".fab-scratch"])
def test_archive_refuses_to_delete_uncommitted_files(project, run_fab, name):
    project.write_file(f"fab/changes/{NAME}/{name}", "Unsaved\n")
    contents = read_directory_contents(project.root / "fab")
    assert f"{NAME}/{name}" in run_fab("change", "archive", "ab12", code=1)
    assert run_fab("batch", "archive", "-y").endswith("Archived 0, skipped 1, failed 0.")
    assert read_directory_contents(project.root / "fab") == contents


def test_locked_index_changes_nothing_and_restore_overwrites_nothing(project, run_fab):
    contents = read_directory_contents(project.root / "fab")
    lock = project.write_file(".git/index.lock", "")
    assert "index.lock" in run_fab("change", "archive", "ab12", code=1)
    assert read_directory_contents(project.root / "fab") == contents
    lock.unlink()
    run_fab("change", "archive", "ab12")
    project.write_file(f"fab/changes/{NAME}/intake.md", "Another\n")
    assert "already exists" in run_fab("change", "restore", "ab12", code=1)


def test_batch_in_a_monorepo_leaves_other_backlog_edits_unstaged(project, run_fab, monkeypatch):
    project.add_change("cd34", stage="ship")
    (project.root / "app").mkdir()
    shutil.move(project.root / "fab", project.root / "app")
    project.commit_all()
    project.write_file("app/fab/backlog.md", "- [ ] [ab12] A thing\n- [ ] [ef56] An idea\n")
    monkeypatch.chdir(project.root / "app")
    assert run_fab("batch", "archive", "ab12", "cd34").endswith("Archived 2, skipped 0, failed 0.")
    assert project.run_git("diff", "--name-only") == "app/fab/backlog.md"
    for change_id in ("ab12", "cd34"):
        run_fab("change", "restore", change_id)
    assert project.run_git("status", "--porcelain") == " M app/fab/backlog.md"


def test_both_formats_are_read_and_migration_keeps_uncommitted_files(project, run_fab):
    project.add_change("cd34", "old-one")
    project.add_change("ef56", "old-two")
    project.write_file("fab/.fab-version", "2.20.10\n")
    run_fab("change", "archive", "cd34", "--description", "The first")
    run_fab("change", "archive", "ef56")
    assert "upgrade-repo" in run_fab("change", "archive", "--migrate-legacy", code=1)
    project.write_file("fab/.fab-version", "2.35.3\n")
    project.commit_all()
    ids = [name.split("-")[1] for name in run_fab("change", "list", "--archive").splitlines()]
    assert ids == ["cd34", "ef56", "zz99", "yy88"]
    assert run_fab("change", "depend", "ab12", "--on", "zz99", "cd34") == "zz99\ncd34"
    registry = ChangeRegistry(Project(project.root))
    assert registry.get_summary(registry.by_id["zz99"]) == "Tiles are cached"

    notes = project.write_file("fab/changes/archive/2026/01/260101-ef56-old-two/notes.txt", "Keep")
    assert run_fab("change", "archive", "--migrate-legacy").startswith("appended: 1\ndeleted: 1\n")
    assert json.loads(project.read_file(LEDGER).splitlines()[-1])["title"] == "The first"
    notes.unlink()
    assert "1 folder(s) deleted, 0 skipped" in run_fab(
        "change", "archive", "--migrate-legacy", "--report"
    )
    assert not (project.root / "fab/changes/archive").exists()
    assert project.run_git("diff", "--name-only") == f"fab/changes/{NAME}/.status.yaml"
    project.commit_all()
    run_fab("change", "restore", "cd34")
    assert run_fab("status", "display-stage", "cd34") == "intake:active"


def test_ledger_variants_are_read_and_a_malformed_line_is_named(project, run_fab):
    expected = run_fab("change", "archive-list")
    for convert in ENCODING_VARIANTS.values():
        project.write_file(LEDGER, convert(SAMPLE_LEDGER))
        assert run_fab("change", "archive-list") == expected
    for line in ("=======", "[]", '{"name":"../x"}', '{"name":7}'):
        project.write_file(LEDGER, f"{SAMPLE_LEDGER}{line}\n")
        assert "archive.jsonl:3" in run_fab("change", "archive-list", code=1)
