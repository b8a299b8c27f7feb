import anyio
import pytest

from fab.change.backlog import mark_done, read_backlog
from fab.project import Project
from supervisor.dispatch import launch_attempt
from supervisor.dispatch_paths import Dispatch
from supervisor.workers.base import LaunchRequest
from tests.support.changes import ENCODING_VARIANTS, run_with_disk_limit
from tests.support.sandbox import wait_until

INDEX = "fab/changes/archive/index.md"
BACKLOG = "fab/backlog.md"
NAME = "260101-ab12-add-thing"


def test_archive_and_restore_report_each_step(repo):
    repo.add_change()
    repo.write_file(BACKLOG, "- [ ] [ab12] 2026-01-01: A thing\n")
    repo.write_file(".fab-dispatch/ab12/apply.log", "old")
    repo.run_fab("change", "switch", "ab12")
    assert repo.get_output("change", "archive", "thing") == (
        f"action: archive\nname: {NAME}\nmove: moved\nindex: created\npointer: cleared\n"
        "backlog: marked"
    )
    assert (repo.root / f"fab/changes/archive/2026/01/{NAME}/intake.md").exists()
    assert not (repo.root / ".fab-dispatch/ab12").exists()
    assert repo.read_file(INDEX) == f"# Archive Index\n\n- **{NAME}** — add thing\n"
    assert repo.read_file(BACKLOG) == "- [x] [ab12] 2026-01-01: A thing\n"
    assert repo.get_output("change", "archive-list") == NAME
    assert repo.get_output("change", "list", "--archive") == f"{NAME}:intake:active:0.0"
    assert repo.get_output("change", "restore", "ab12", "--switch") == (
        f"action: restore\nname: {NAME}\nmove: restored\nindex: removed\npointer: switched"
    )
    assert repo.read_file(INDEX) == "# Archive Index\n\n"


def test_index_lists_newest_first_and_unindexed_changes_last(run_fab, current_repo):
    current_repo.write_file("fab/changes/archive/250101-old1-flat-one/intake.md", "")
    current_repo.write_file(INDEX, "\ufeff# Archive Index\r\n\r\n- **260101-gone-x-y** — Kept\r\n")
    (current_repo.add_change("ab12") / "intake.md").unlink()
    current_repo.add_change("cd34")
    run_fab("change", "archive", "ab12")
    run_fab("change", "archive", "cd34", "--description", "Two\nlines")
    assert current_repo.read_file(INDEX).split("\r\n") == [
        "\ufeff# Archive Index",
        "",
        "- **260101-cd34-add-thing** — Two lines",
        f"- **{NAME}** — add thing",
        "- **260101-gone-x-y** — Kept",
        "- **250101-old1-flat-one** — (no description — pre-index archive)",
        "",
    ]


def test_archiving_id_twice_ignores_change_whose_slug_contains_it(run_fab, current_repo):
    current_repo.add_change("auth", "sign-in")
    other = current_repo.add_change("cd34", "oauth-flow")
    assert "name: 260101-auth-sign-in" in run_fab("change", "archive", "auth")
    assert run_fab("change", "archive", "auth") == "already archived: auth"
    assert other.exists()
    run_fab("change", "archive", "cd34")
    assert "name: 260101-auth-sign-in" in run_fab("change", "restore", "auth")
    assert run_fab("change", "restore", "auth", code=1) == 'ERROR: No archive matches "auth".'


def test_restore_rejects_id_in_use(run_fab, current_repo):
    current_repo.add_change("ab12")
    run_fab("change", "archive", "ab12")
    newer = current_repo.add_change("ab12", "second-try")
    assert f"already in use ({newer.name})" in run_fab("change", "restore", NAME, code=1)
    assert (run_fab("change", "archive-list"), run_fab("change", "resolve", "ab12")) == (
        NAME,
        newer.name,
    )


def test_control_characters_in_archived_name_are_not_printed(run_fab, current_repo):
    current_repo.write_file("fab/changes/archive/260101-ab12-\x1b[2Jthing/intake.md", "")
    assert run_fab("change", "archive-list") == "260101-ab12-thing"


def test_backlog_item_with_colour_codes_is_read_and_checked(repo):
    repo.write_file(BACKLOG, "\x1b[32m- [ ] \x1b[1m[ab12]\x1b[0m A thing\n")
    assert [(item.id, item.text) for item in read_backlog(Project(repo.root))] == [
        ("ab12", "A thing")
    ]
    mark_done(Project(repo.root), ["ab12"])
    assert repo.read_file(BACKLOG) == "\x1b[32m- [x] \x1b[1m[ab12]\x1b[0m A thing\n"


def test_concurrent_archives_keep_every_backlog_check_and_index_entry(repo):
    ids = [f"c{number:03}" for number in range(20)]
    repo.write_file(BACKLOG, "".join(f"- [ ] [{item}] An idea\n" for item in ids))
    for item in ids:
        repo.add_change(item)
    children = [repo.spawn("fab", "change", "archive", item) for item in ids]
    assert [child.wait() for child in children] == [0] * 20
    assert repo.read_file(BACKLOG).count("- [x] ") == 20
    assert repo.read_file(INDEX).count("** — add thing\n") == 20


def test_failed_write_keeps_old_files_and_retry_checks_backlog_item(repo):
    repo.add_change()
    repo.write_file(BACKLOG, "- [ ] [ab12] A thing\n")
    repo.write_file(INDEX, "# Archive Index\n\n")
    result = run_with_disk_limit(repo, 0, "change", "archive", "ab12")
    assert "move: moved\nindex: failed\npointer: skipped\nbacklog: failed\n" in result.stdout
    assert f"{BACKLOG}: File too large" in result.stderr
    assert (repo.read_file(BACKLOG), repo.read_file(INDEX)) == (
        "- [ ] [ab12] A thing\n",
        "# Archive Index\n\n",
    )
    assert repo.get_output("change", "archive", "ab12") == "already archived: ab12"
    assert repo.read_file(BACKLOG) == "- [x] [ab12] A thing\n"


@pytest.mark.parametrize("file_variant", ENCODING_VARIANTS.values(), ids=ENCODING_VARIANTS)
def test_checking_backlog_item_changes_one_byte_and_keeps_file_mode(
    run_fab, current_repo, change, file_variant
):
    text = "- [ ] [ab12] Naïve [ ] one\n- [X] [cd34] Two\n"
    path = current_repo.write_file(BACKLOG, file_variant(text))
    path.chmod(0o640)
    assert run_fab("change", "archive", "ab12").endswith("backlog: marked")
    assert current_repo.read_file(BACKLOG) == file_variant(text.replace("[ ]", "[x]", 1))
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_backlog_reader_joins_lines_and_drops_tags(current_repo):
    current_repo.write_file(
        BACKLOG,
        "```\n- [ ] [demo] An example\n```\n"
        "- [ ] [ab12] [DEV-1] (BUG) 2026-08-08: First\n  and more\n  - [ ] [sub1] inner\n"
        "- [X] [CD34] Second\n\n  apart\n- [ ] no id\n",
    )
    assert read_backlog(Project(current_repo.root)) == [
        ("ab12", "First and more", False, 4),
        ("cd34", "Second", True, 7),
    ]


def test_archive_rejects_running_worker_unless_forced(run_fab, current_repo, change):
    job = LaunchRequest("touch started; exec sleep 1000", b"Work")
    anyio.run(launch_attempt, Dispatch(current_repo.root, "ab12", "apply"), job)
    wait_until((current_repo.root / "started").exists)
    assert "apply worker is still running" in run_fab("change", "archive", "ab12", code=1)
    assert "still running" in run_fab("change", "rename", "--folder", NAME, "--slug", "a-b", code=1)
    assert change.dir.exists()
    current_repo.run_fab("change", "archive", "ab12", "--force")
    assert not (current_repo.root / ".fab-dispatch/ab12").exists()
    wait_until(lambda: not current_repo.list_processes())
