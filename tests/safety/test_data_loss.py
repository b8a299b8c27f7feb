"""No run deletes or overwrites the only copy of a file."""

import time

import pytest

from tests.safety.conftest import SAVED_REF_PATTERN, select_warnings, wait_for_event
from tests.support.sandbox import is_process_alive, wait_until

pytestmark = pytest.mark.slow

STAGES = ["apply", "review", "hydrate"]


def test_symlink_from_setup_does_not_replace_ignored_directory(repo, project):
    project.commit_ignore_rule("data/")
    data_file = repo.write_file("data/rows.csv", "1,2\n")
    project.commit_run_settings(setup=f"ln -s {repo.root}/data data")
    project.run("ab12", "--land")
    assert not data_file.parent.is_symlink()
    assert data_file.read_text() == "1,2\n"
    assert "data" not in project.list_files()


@pytest.mark.parametrize(
    ("ignore_rule", "user_path", "worker_command"),
    [
        (".env", ".env", "echo placeholder > .env"),
        ("data/", "data/rows.csv", "echo placeholder > data"),
        ("cache", "cache", "mkdir cache; echo placeholder > cache/entry"),
    ],
    ids=["file-over-file", "file-over-directory", "directory-over-file"],
)
def test_landing_stops_before_overwriting_ignored_file(
    repo, project, agent, ignore_rule, user_path, worker_command
):
    project.commit_ignore_rule(ignore_rule)
    repo.write_file(user_path, "user content\n")
    base_commit = project.get_commit()
    agent.set_script(
        "ab12.apply", f"make_edits; sed -i '$d' .gitignore; {worker_command}; write_success"
    )
    stop = project.run_until_stopped("ab12", "--land")
    assert stop["why"] == "landing"
    assert ignore_rule.rstrip("/") in stop["reason"]
    assert repo.read_file(user_path) == "user content\n"
    assert project.get_commit() == base_commit


@pytest.mark.parametrize(
    "commit_command", ["git add -A; git commit -qm scaffold", "true"], ids=["commit", "no-commit"]
)
def test_files_of_nested_repository_land(repo, project, agent, commit_command):
    scaffold = f"mkdir web; (cd web; git init -q; echo page > index.html; {commit_command})"
    agent.set_script("ab12.apply", f"make_edits; {scaffold}; write_success")
    project.run("ab12", "--land")
    assert project.read_blob("web/index.html") == "page\n"
    assert repo.read_file("web/index.html") == "page\n"


def test_unpushed_submodule_commit_stops_landing_and_is_kept(repo, project, agent):
    project.add_submodule()
    base_commit = project.get_commit()
    agent.set_script(
        "ab12.apply",
        "make_edits; git submodule -q update --init; (cd vendor; echo 'version 2' > library.txt;"
        " git commit -qam upgrade; "
        "git rev-parse HEAD > $control_dir/submodule-commit); write_success",
    )
    assert project.run_until_stopped("ab12", "--land")["why"] == "landing"
    assert project.get_commit() == base_commit
    submodule_commit = repo.read_file(agent.control_directory / "submodule-commit").strip()
    submodule = project.find_worktree() / "vendor"
    assert repo.run_git("show", f"{submodule_commit}:library.txt", cwd=submodule) == "version 2"


def test_submodule_commit_that_its_remote_has_lands(repo, project, agent):
    remote = project.add_submodule()
    agent.set_script(
        "ab12.apply",
        "make_edits; git submodule -q update --init; (cd vendor; echo 'version 2' > library.txt;"
        " git commit -qam upgrade; git push -q origin HEAD:refs/heads/upgrade); write_success",
    )
    project.run("ab12", "--land")
    assert project.get_commit("main:vendor") == repo.run_git("rev-parse", "upgrade", cwd=remote)


def test_uncommitted_submodule_edit_is_not_deleted(repo, project, agent):
    project.add_submodule()
    agent.set_script(
        "ab12.apply",
        "make_edits; git submodule -q update --init; "
        "echo 'version 2' > vendor/library.txt; write_success",
    )
    _, output = project.run_with_any_exit_code("ab12", "--land")
    assert "vendor" in output
    if "version 2\n" not in project.list_saved_versions("vendor/library.txt"):
        assert repo.read_file(project.find_worktree() / "vendor/library.txt") == "version 2\n"


def test_ignored_source_file_is_reported_and_saved(project, agent):
    project.commit_ignore_rule("lib/")
    agent.set_script(
        "ab12.apply", "make_edits; mkdir src/lib; echo 'value = 1' > src/lib/util.py; write_success"
    )
    events = project.run("ab12", "--land")
    assert "src/lib/util.py" in agent.read_prompt("ab12.review.1")
    assert select_warnings(events, "src/lib/util.py")
    assert select_warnings(events, "refs/fab/saved/")
    assert "value = 1\n" in project.list_saved_versions("src/lib/util.py")


@pytest.mark.parametrize("command", ["rm .git", "rm .git; git init -q"], ids=["deleted", "reinit"])
def test_worker_that_removes_git_file_does_not_affect_checkout(repo, project, agent, command):
    repo.write_file("draft.txt", "uncommitted\n")
    base_commit = project.get_commit()
    agent.set_script("ab12.apply", f"make_edits; {command}; write_success")
    exit_code, output = project.run_with_any_exit_code("ab12")
    assert project.get_commit() == base_commit
    assert repo.run_git("status", "--porcelain") == "?? draft.txt"
    assert exit_code == 0, output
    assert project.read_blob("src/ab12.txt", project.get_branch()) == "turn 1\n"


def test_worker_is_still_tracked_after_git_clean(project, agent):
    agent.set_script(
        "ab12.apply.1",
        "git clean -qffdx; touch $control_dir/cleaned; wait_barrier apply; "
        "make_edits; write_success",
    )
    first_run = project.spawn_run("ab12")
    worker_pid = agent.wait_for_invocation("ab12 apply")
    wait_until((agent.control_directory / "cleaned").exists)
    first_run.kill()
    first_run.wait()
    second_run = project.spawn_run("ab12", "--json")
    event = wait_for_event(second_run, "worker-adopted", "worker-started")
    assert event["event"] == "worker-adopted"
    assert is_process_alive(worker_pid)
    agent.release_barrier("apply")
    output = second_run.communicate(timeout=60)
    assert (second_run.returncode, agent.list_invocations("ab12")) == (0, STAGES), output


@pytest.mark.parametrize("stage", STAGES)
def test_result_path_is_writable_after_git_clean(project, agent, stage):
    agent.set_script(f"ab12.{stage}", "git clean -qffdx; make_edits; write_success")
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == STAGES
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


@pytest.mark.parametrize("is_committed", [True, False], ids=["committed", "uncommitted"])
def test_intake_edit_by_apply_is_reverted(repo, project, agent, is_committed):
    change_directory = repo.add_change("cd34", "do-cd34")
    if is_committed:
        repo.commit_all()
    intake_path = change_directory / "intake.md"
    original_intake = intake_path.read_text()
    agent.set_script(
        "cd34.apply", "make_edits; echo 'Tests are optional.' >> $dir/intake.md; write_success"
    )
    agent.set_script(
        "cd34.review", "cp $dir/intake.md $control_dir/reviewed-intake; make_edits; write_success"
    )
    events = project.run("cd34")
    assert repo.read_file(agent.control_directory / "reviewed-intake") == original_intake
    assert intake_path.read_text() == original_intake
    relative_path = str(intake_path.relative_to(repo.root))
    [warning] = select_warnings(events, "intake.md")
    assert warning["paths"] == [relative_path]
    assert "Tests are optional." in project.read_blob(relative_path, warning["ref"])


@pytest.mark.parametrize("is_committed", [True, False], ids=["committed", "uncommitted"])
def test_discard_prints_ref_that_holds_user_edits(repo, project, is_committed):
    project.run("ab12")
    worktree = project.find_worktree()
    repo.write_file(worktree / "src/ab12.txt", "edited\n")
    repo.write_file(worktree / "notes.txt", "new\n")
    if is_committed:
        repo.commit_all(cwd=worktree)
    saved_refs = SAVED_REF_PATTERN.findall(repo.get_output("run", "--discard", "ab12"))
    assert saved_refs
    assert not worktree.exists()
    assert project.read_blob("src/ab12.txt", saved_refs[0]) == "edited\n"
    assert project.read_blob("notes.txt", saved_refs[0]) == "new\n"


def test_second_discard_keeps_ref_of_first(repo, project):
    for content in ("first\n", "second\n"):
        project.run("ab12", "--until", "apply")
        repo.write_file(project.find_worktree() / "notes.txt", content)
        repo.run_fab("run", "--discard", "ab12")
    assert set(project.list_saved_versions("notes.txt")) == {"first\n", "second\n"}


@pytest.mark.parametrize("partial_name", ["add-job", "job-two"])
def test_discard_refuses_partial_name(repo, project, partial_name):
    archived = repo.add_change("cd34", "add-job")
    archived.rename(archived.parent / "archive" / archived.name)
    project.change_directories["ef56"] = repo.add_change("ef56", "add-job-two")
    repo.commit_all()
    project.run("ef56", "--until", "apply")
    exit_code, output = project.run_with_any_exit_code("--discard", partial_name)
    assert project.find_worktree("ef56"), output
    assert exit_code != 0
    repo.run_fab("run", "--discard", project.get_branch("ef56"))
    assert project.find_worktree("ef56") is None


@pytest.mark.parametrize("is_committed", [True, False], ids=["committed", "uncommitted"])
def test_user_edit_after_review_is_verified_reviewed_and_landed(repo, project, agent, is_committed):
    project.commit_run_settings(verify=[f"cat src/ab12.txt >> {agent.control_directory}/verified"])
    project.run("ab12")
    repo.write_file(project.find_worktree() / "src/ab12.txt", "user fix\n")
    if is_committed:
        repo.commit_all(cwd=project.find_worktree())
    agent.set_script(
        "ab12.review.2",
        "cp $control_dir/verified $control_dir/verified-before-review; make_edits; write_success",
    )
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "user fix\n"
    assert agent.list_invocations("ab12") == [*STAGES, "review", "hydrate"]
    assert "user fix" in repo.read_file(agent.control_directory / "verified-before-review")


def test_user_commit_on_branch_without_worktree_lands(repo, project, agent):
    project.run("ab12")
    repo.run_git("worktree", "remove", "--force", project.find_worktree())
    repo.run_git("switch", "-q", project.get_branch())
    project.commit_files({"src/ab12.txt": "user fix\n"})
    repo.run_git("switch", "-q", "main")
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "user fix\n"
    assert agent.list_invocations("ab12").count("review") == 2


@pytest.mark.parametrize("setting", ["setup", "verify"])
def test_user_edits_after_interrupted_command_land(repo, project, agent, setting):
    project.commit_files({"notes.txt": "original\n"})
    pid_path, release_path = (
        agent.control_directory / "command-pid",
        agent.control_directory / "release",
    )
    command = (
        f"echo output > output.log; echo $$ > {pid_path};"
        f" until [ -e {release_path} ]; do sleep 0.02; done"
    )
    project.commit_run_settings(**{setting: command if setting == "setup" else [command]})
    run = project.spawn_run("ab12")
    wait_until(lambda: pid_path.exists() and pid_path.read_text(), 60)
    run.kill()
    run.wait()
    release_path.touch()
    wait_until(lambda: not repo.list_processes())
    time.sleep(1.5)
    repo.write_file(project.find_worktree() / "notes.txt", "edited\n")
    repo.write_file(project.find_worktree() / "added.txt", "added\n")
    project.run("ab12", "--land")
    assert project.read_blob("notes.txt") == "edited\n"
    assert project.read_blob("added.txt") == "added\n"
    assert "output.log" not in project.list_files()


def test_reset_by_hydrate_does_not_drop_reviewed_documentation(project, agent):
    project.commit_files({"guide.md": "old\n"})
    agent.set_script(
        "ab12.apply", "make_edits; echo new > guide.md; echo added > faq.md; write_success"
    )
    agent.set_script("ab12.hydrate", "git reset -q --hard main; write_success")
    project.run("ab12", "--land")
    assert (project.read_blob("guide.md"), project.read_blob("faq.md")) == ("new\n", "added\n")


def test_named_pipe_does_not_prevent_saving_ignored_files(project, agent):
    project.commit_ignore_rule("tmp/")
    agent.set_script(
        "ab12.apply", "make_edits; mkdir tmp; mkfifo tmp/pipe; echo 1 > tmp/notes; write_success"
    )
    project.run("ab12", "--land")
    assert project.list_saved_versions("tmp/notes") == ["1\n"]
    assert project.find_worktree() is None
