import shutil

import pytest

from tests.support.sandbox import wait_until

pytestmark = pytest.mark.slow


def read_user_files(repo):
    paths = {str(path.relative_to(repo.root)): path for path in repo.root.rglob("*")}
    user_paths = (name for name in paths if not name.startswith((".git/", ".fab-")))
    return {name: paths[name].read_bytes() for name in user_paths if paths[name].is_file()}


@pytest.mark.parametrize("state", ["untracked", "staged", "edited", "committed"])
@pytest.mark.parametrize("main_moves", [False, True])
def test_checkout_is_unmodified_and_manual_merge_works(repo, project, state, main_moves):
    repo.write_file("notes.txt", "committed\n")
    repo.commit_all()
    change_directory = project.change_directories["cd34"] = repo.add_change("cd34", "do-cd34")
    if state == "staged":
        repo.run_git("add", change_directory)
    elif state != "untracked":
        repo.commit_all()
    if state == "edited":
        repo.run_fab("score", "cd34")
        (change_directory / "intake.md").write_text(
            (change_directory / "intake.md").read_text() + "\nMy edit.\n"
        )
    intake = (change_directory / "intake.md").read_text()
    repo.write_file("notes.txt", "my edit\n")
    before, head = read_user_files(repo), repo.run_git("rev-parse", "HEAD")

    project.run("cd34")
    assert (project.get_worktree_change_path("cd34") / "intake.md").read_text() == intake
    assert repo.run_git("rev-parse", "HEAD") == head
    differing = {name for name, content in read_user_files(repo).items() if before[name] != content}
    assert differing == (
        {f"fab/changes/{change_directory.name}/.status.yaml"} if state == "edited" else set()
    )
    assert project.list_stages()["cd34"] == "ship:active"

    if main_moves:
        repo.run_git("commit", "-q", "--allow-empty", "-m", "Meanwhile")
    repo.run_git("merge", "-q", "--no-edit", change_directory.name)
    repo.run_git("worktree", "remove", project.get_worktree_path("cd34"))
    assert repo.read_file("src/cd34.txt") == "turn 1\n"
    assert (repo.read_file("notes.txt"), (change_directory / "intake.md").read_text()) == (
        "my edit\n",
        intake,
    )
    assert project.list_stages()["cd34"] == "ship:active"


def edit_intake(change_directory, text):
    (change_directory / "intake.md").write_text(
        (change_directory / "intake.md").read_text() + f"\n{text}\n"
    )


@pytest.fixture
def change_directory(repo, project):
    """The directory of the change cd34, which is not committed."""
    project.change_directories["cd34"] = repo.add_change("cd34", "do-cd34")
    return project.change_directories["cd34"]


def test_intake_edited_after_run_survives_manual_merge(repo, project, change_directory):
    project.run("cd34")
    edit_intake(change_directory, "An afterthought.")
    assert "intake.md" in repo.run_git("status", "--porcelain", "-uall")
    repo.run_git("merge", "-q", change_directory.name)
    assert "An afterthought." in (change_directory / "intake.md").read_text()
    project.run("cd34", "--land")
    assert "An afterthought." in (change_directory / "intake.md").read_text()
    assert len(project.agent.list_invocations()) == 3


@pytest.mark.parametrize("when", ["stopped", "finished", "running"])
def test_an_edited_intake_goes_back_to_apply_before_anything_lands(
    repo, project, change_directory, when
):
    agent = project.agent
    agent.set_script(
        "cd34.review.1",
        "write_result 'status: failure'"
        if when == "stopped"
        else "wait_barrier it; make_edits; write_success",
    )
    first = project.spawn_run("cd34", *(["--land"] if when == "running" else []))
    agent.wait_for_invocation("cd34 review")
    if when != "running":
        agent.release_barrier("it")
        first.wait()
    edit_intake(change_directory, "Clearer now.")
    agent.release_barrier("it")
    first.wait()
    project.run("cd34", "--land")
    assert "intake.md has been edited" in agent.read_prompt("cd34.apply.2")
    assert repo.read_file("src/cd34.txt") == "turn 2\n"
    assert "Clearer now." in repo.run_git(
        "show", f"main:fab/changes/{change_directory.name}/intake.md"
    )
    assert repo.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("how", ["land", "merge"])
def test_worker_edits_to_uncommitted_plan_are_preserved(repo, project, change_directory, how):
    repo.write_file(change_directory / "plan.md", "## Tasks\n\n- [ ] T001 Mine\n")
    project.run("cd34", *(["--land"] if how == "land" else []))
    if how == "merge":
        repo.run_git("merge", "-q", change_directory.name)
        repo.run_git("worktree", "remove", project.get_worktree_path("cd34"))
    assert "[x] A-001" in (change_directory / "plan.md").read_text()


def test_discarding_leaves_the_checkout_as_it_was_before_the_run(
    repo, project, agent, change_directory
):
    repo.run_fab("status", "add-issue", "ab12", "DEV-1")
    before = (
        read_user_files(repo),
        repo.run_git("status", "--porcelain", "-uall"),
        repo.run_git("branch"),
    )
    agent.set_script("ab12.review", "wait_barrier never")
    run = project.spawn_run("--all")
    agent.wait_for_invocation("ab12 review")
    run.kill()
    run.wait()
    repo.run_fab("run", "--discard", "ab12", "cd34")
    assert (
        read_user_files(repo),
        repo.run_git("status", "--porcelain", "-uall"),
        repo.run_git("branch"),
    ) == before
    wait_until(lambda: not repo.list_processes())


def test_discard_succeeds_despite_stale_branch_lock(repo, project):
    project.run("ab12", "--until", "apply")
    repo.write_file(f".git/refs/heads/{project.get_branch()}.lock", "")
    repo.run_fab("run", "--discard", "ab12")
    assert repo.run_git("branch") == "* main"


def test_an_intake_edited_in_both_places_stops_the_change(project, change_directory):
    project.run("cd34", "--until", "apply")
    edit_intake(change_directory, "Here.")
    edit_intake(project.get_worktree_change_path("cd34"), "There.")
    assert "have both been edited" in project.run_until_stopped("cd34", change="cd34")["reason"]
    assert "There." in (project.get_worktree_change_path("cd34") / "intake.md").read_text()


@pytest.mark.parametrize("how", ["land", "merge"])
def test_the_uncommitted_intakes_of_a_chain_all_survive(repo, project, change_directory, how):
    later = repo.add_change("ef56", "do-ef56", extra="depends_on: [cd34]\n")
    project.run("cd34", "ef56")
    if how == "land":
        repo.run_git("worktree", "remove", project.get_worktree_path("cd34"))
        project.run("cd34", "ef56", "--land")
    else:
        for directory in (change_directory, later):
            repo.run_git("merge", "-q", "--no-edit", directory.name)
            repo.commit_all()
    assert repo.run_git("ls-files", "*/intake.md").count("\n") == 2
    assert repo.run_git("status", "--porcelain") == ""


def test_a_branch_made_from_other_work_does_not_land_that_work(repo, project):
    repo.run_git("switch", "-q", "-c", "experiment")
    repo.commit_all("Not for main")
    project.run("ab12")
    repo.run_git("switch", "-q", "main")
    assert "Not for main" in project.run_until_stopped("ab12", "--land")["evidence"]


def test_queued_changes_start_from_initial_head(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script("ab12.apply", "wait_barrier it; make_edits; write_success")
    run = project.spawn_run("--all", "--jobs", "1", "--until", "apply")
    agent.wait_for_invocation("ab12 apply")
    repo.commit_all("Meanwhile")
    agent.release_barrier("it")
    assert run.wait() == 0
    assert "Meanwhile" not in repo.run_git("log", "--format=%s", project.get_branch("cd34"))


def test_change_that_exists_only_on_its_branch_can_be_run(repo, project, change_directory):
    repo.run_git("switch", "-q", "-c", change_directory.name)
    assert "fab run --in-place" in repo.get_output("run", "cd34", "--dry-run")
    repo.commit_all()
    repo.run_git("switch", "-q", "main")
    remedy = repo.run_fab("run", "cd34", code=1).stderr.split("`")[1]
    repo.run(*remedy.split())
    project.run("cd34", "--land")
    assert repo.run_git("status", "--porcelain") == ""


def test_in_place_work_is_not_reported_as_landed(repo, project):
    project.run("ab12", "--in-place")
    assert "commit and merge it" in project.run_until_stopped("ab12", "--land")["reason"]
    repo.commit_all()
    project.run("ab12", "--land")


def test_precondition_failures_are_reported_before_run_starts(repo, project, agent):
    agent.write_config(run={"verify": ["pytets -q"]})
    assert "`pytets` was not found" in repo.run_fab("run", "ab12", code=1).stderr
    agent.write_config()
    repo.run_git("rm", "-q", "--cached", "fab/project/config.yaml")
    repo.run_git("commit", "-q", "-m", "Without it")
    assert "commit what `fab init` added" in project.run("ab12", "--until", "intake")[1]["message"]


def test_eight_concurrent_worktrees_get_copied_files_and_setup(repo, project, agent):
    project.add_changes(*(f"c{n:03}" for n in range(7)))
    repo.write_file(".gitignore", repo.read_file(".gitignore") + ".env\ndeps/\nbuilt\n")
    agent.write_config(
        run={"copy": [".env", "deps", "absent.*"], "setup": "cat .env deps/x > built"}
    )
    repo.commit_all()
    repo.write_file(".env", "secret\n")
    repo.write_file("deps/x", "library\n")
    project.run("--all", "--jobs", "8", "--until", "apply")
    assert len(repo.run_git("branch").splitlines()) == 9
    assert {
        (project.get_worktree_path(change_id) / "built").read_text()
        for change_id in project.change_directories
    } == {"secret\nlibrary\n"}
    assert ".env" not in repo.run_git("ls-tree", "-r", "--name-only", project.get_branch())


def test_a_copied_file_that_git_would_commit_is_refused(repo, project, agent):
    agent.write_config(run={"copy": [".env"]})
    repo.write_file(".env", "secret\n")
    assert "does not ignore" in project.run_until_stopped("ab12")["reason"]
    assert not (project.get_worktree_path() / ".env").exists()


def test_a_failed_set_up_stops_before_any_worker(project, agent):
    agent.write_config(run={"setup": "echo no compiler; exit 1"})
    assert project.run_until_stopped("ab12")["evidence"] == "no compiler"
    assert agent.list_invocations() == []


def test_branch_checked_out_by_user_is_not_used(repo, project):
    repo.run_git("switch", "-q", "-c", project.get_branch())
    assert "fab run --in-place" in project.run_until_stopped("ab12")["reason"]


def test_commit_hooks_and_signing_do_not_block_checkpoints(repo, project):
    repo.write_file(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n").chmod(0o755)
    repo.run_git("config", "commit.gpgSign", "true")
    project.run("ab12", "--until", "apply")
    assert repo.run_git("show", f"{project.get_branch()}:src/ab12.txt") == "turn 1"


def test_deleted_worktree_is_recreated_from_branch(project, agent):
    project.run("ab12", "--until", "apply")
    shutil.rmtree(project.get_worktree_path())
    project.run("ab12")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


def test_change_restarts_if_worktree_and_branch_are_deleted(repo, project, agent):
    project.change_directories["cd34"] = repo.add_change("cd34", "do-cd34")
    agent.set_script("cd34.apply.1", "write_result 'status: paused' 'question: Why?'")
    project.run("cd34", code=1)
    repo.run_git("worktree", "remove", "--force", project.get_worktree_path("cd34"))
    repo.run_git("branch", "-D", project.get_branch("cd34"))
    project.run("cd34", "--until", "apply")
    assert agent.list_invocations("cd34") == ["apply", "apply"]
    assert "cd34/.status.yaml" in repo.run_git(
        "ls-tree", "-r", "--name-only", project.get_branch("cd34")
    )


def test_a_change_that_was_merged_and_then_reset_starts_from_the_merged_tree(repo, project, agent):
    project.run("ab12")
    repo.run_git("merge", "-q", project.get_branch())
    repo.run_git("worktree", "remove", project.get_worktree_path())
    repo.write_file("later.txt", "")
    repo.run_fab("status", "reset", "ab12", "apply")
    repo.commit_all()
    project.run("ab12", "--until", "apply")
    assert (project.get_worktree_path() / "later.txt").exists()
    assert (project.get_worktree_path() / "src/ab12.txt").read_text() == "turn 2\n"


def test_repository_path_with_special_characters_works(repo, project):
    unusual_root = repo.root.with_name("a b'$(x)#é")
    repo.root = repo.root.rename(unusual_root)
    project.run("ab12", "--land")
    assert repo.read_file("src/ab12.txt") == "turn 1\n"
