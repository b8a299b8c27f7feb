import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from fab.change.create import create_change
from fab.change.resolve import resolve_change
from fab.change.status import read_status
from fab.project import Project
from supervisor.errors import FabError
from supervisor.storage import yaml
from tests.support.changes import read_directory_contents, read_history, run_with_disk_limit


def test_a_new_change_has_its_intake_active(repo):
    repo.run_git("config", "user.name", "Zoë: {ID} #1")
    name = repo.get_output("change", "new", "--slug", "add-oauth", "--log-args", "sign in")
    assert re.fullmatch(r"\d{6}-[a-z0-9]{4}-add-oauth", name)
    change = resolve_change(Project(repo.root), name)
    fields = read_status(change).fields
    assert (fields["name"], fields["created_by"]) == (name, "Zoë: {ID} #1")
    assert [entry.get("driver") or entry["args"] for entry in read_history(change)] == [
        "fab-new",
        "sign in",
    ]
    assert repo.get_output("change", "list") == f"{name}:intake:active:0.0"
    assert repo.run_git("status", "--porcelain", "--ignored") == f"?? fab/changes/{name}/"


def test_the_author_is_the_gh_login_if_there_is_one(current_repo):
    project = Project(current_repo.root)
    assert read_status(create_change(project, "a-b")).fields["created_by"] == "unknown"
    current_repo.write_script("gh", "echo octocat")
    assert read_status(create_change(project, "a-b")).fields["created_by"] == "octocat"


@pytest.mark.parametrize("change_id", ["1e10", "0123", "true", "null", "0x1f"])
def test_id_that_resembles_yaml_scalar_stays_a_string(run_fab, current_repo, change_id):
    name = run_fab("change", "new", "--slug", "a-b", "--change-id", change_id)
    assert yaml.load_file(current_repo.root / f"fab/changes/{name}/.status.yaml")["id"] == change_id
    assert yaml.load_document(run_fab("preflight", change_id), "stdout")["id"] == change_id


@pytest.mark.parametrize(
    ("args", "expected_error"),
    [
        ((), "--slug is required"),
        (("--slug", "one"), "Invalid slug format 'one'"),
        (("--slug", "a-b\n"), "Invalid slug format"),
        (("--slug", "../a-b"), "Invalid slug format"),
        (("--slug", "a-" + "b" * 300), "over the limit of 200 characters"),
        (("--slug", "a-b", "--change-id", "AB12"), "Invalid change-id 'AB12'"),
        (("--slug", "a-b", "--change-id", "ab12"), "Change ID 'ab12' already in use (260101-ab12"),
    ],
)
def test_invalid_name_is_rejected(run_fab, change, args, expected_error):
    assert expected_error in run_fab("change", "new", *args, code=1)


def test_only_one_concurrent_create_gets_an_id(current_repo):
    def try_create_change(number):
        with suppress(FabError):
            create_change(Project(current_repo.root), f"try-{number}", "ab12")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(try_create_change, range(6)))
    assert len(list(current_repo.root.glob("fab/changes/*ab12*"))) == 1


def test_full_disk_or_failing_hook_leaves_no_partial_directory(repo):
    new = ("change", "new", "--slug", "a-b")
    assert "File too large" in run_with_disk_limit(repo, 0, *new).stderr
    run_with_disk_limit(repo, 2, *new, "--log-args", "x" * 2000)
    repo.write_config(stage_hooks={"intake": {"pre": "false"}})
    repo.run_fab(*new, code=1)
    assert os.listdir(repo.root / "fab/changes") == ["archive"]


def test_switch_activates_change_and_prints_next_step(repo):
    name = repo.add_change(stage="ship").name
    assert repo.get_output("change", "switch", "thing") == (
        f".fab-status.yaml → {name}\n\n"
        "Stage:       ship (5/6) — active\n"
        "Confidence:  not yet scored\n"
        "Next:        ship (via /git-pr)"
    )
    assert os.readlink(repo.root / ".fab-status.yaml") == f"fab/changes/{name}/.status.yaml"
    assert repo.get_output("change", "switch", "--none") == "No active change."
    assert (
        repo.get_output("change", "switch", "--none") == "No active change (already deactivated)."
    )


def test_next_step_of_finished_change_is_archive(run_fab, change):
    run_fab("status", "finish", "ab12", "intake")
    run_fab("status", "skip", "ab12", "apply")
    assert run_fab("change", "switch", "ab12").endswith("5.0 of 5.0\nNext:        /fab-archive")


def test_rename_updates_directory_status_and_active_link(run_fab, current_repo, change):
    run_fab("change", "switch", "ab12")
    name = current_repo.get_output(
        "change", "rename", "--folder", change.name, "--slug", "new-name"
    )
    assert name == run_fab("change", "resolve") == "260101-ab12-new-name"
    assert run_fab.stderr == ""
    renamed = resolve_change(change.project, "ab12")
    assert read_status(renamed).fields["name"] == name
    assert read_history(renamed)[-1]["cmd"] == "changeman-rename"
    assert "same as current" in run_fab(
        "change", "rename", "--folder", name, "--slug", "new-name", code=1
    )
    assert "not found" in run_fab("change", "rename", "--folder", "..", "--slug", "a-b", code=1)


def test_rename_is_rolled_back_when_saving_fails(repo):
    change_directory = repo.add_change()
    before = read_directory_contents(repo.root / "fab")
    run_with_disk_limit(
        repo, 0, "change", "rename", "--folder", change_directory.name, "--slug", "a-b"
    )
    assert read_directory_contents(repo.root / "fab") == before


@pytest.mark.parametrize(
    ("impact", "cell"),
    [
        ("", "—"),
        ("{net: -3}", "-3"),
        ("{net: 90, excluding: {net: 50}, tests: {net: 20}}", "30i+20t=50"),
        ("{net: 5, tests: {net: 20}}", "0i+20t=5"),
    ],
)
def test_list_shows_net_lines(run_fab, current_repo, impact, cell):
    name = current_repo.add_change(extra=f"true_impact: {impact}\n").name
    assert run_fab("change", "list", "--show-stats") == f"{name}:intake:active:0.0:{cell}"


def test_list_continues_after_unreadable_change(run_fab, current_repo):
    broken, valid = current_repo.add_change("ab12"), current_repo.add_change("cd34")
    (broken / ".status.yaml").write_text("progress: [")
    assert run_fab("change", "list").splitlines() == [
        f"{broken.name}:unknown:unknown",
        f"{valid.name}:intake:active:0.0",
    ]
    assert f"{broken}/.status.yaml:" in run_fab.stderr
