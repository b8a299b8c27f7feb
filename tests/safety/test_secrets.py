"""Copied files, command outputs and rejected content stay out of history."""

import pytest

pytestmark = pytest.mark.slow

SECRET = "token-5f3a9c1e"


@pytest.fixture
def secret_file(repo):
    """A file outside the repository, so that no committed command contains SECRET."""
    return repo.write_file(repo.home / "token", f"{SECRET}\n")


@pytest.mark.parametrize(
    "command",
    ["echo '*.pyc' > .gitignore", "git add -f .env; git commit -qm settings"],
    ids=["gitignore-overwritten", "force-added"],
)
def test_copied_file_is_in_no_commit(repo, project, agent, command):
    project.commit_ignore_rule(".env")
    repo.write_file(".env", f"KEY={SECRET}\n")
    project.commit_run_settings(copy=[".env"])
    agent.set_script(
        "ab12.apply", f"make_edits; cp .env $control_dir/copied; {command}; write_success"
    )
    project.run("ab12")
    assert SECRET in repo.read_file(agent.control_directory / "copied")
    assert not project.is_in_history(SECRET)
    project.run("ab12", "--land")
    assert not project.is_in_history(SECRET)
    assert repo.read_file(".env") == f"KEY={SECRET}\n"


def test_discard_does_not_save_copied_file(repo, project, agent):
    project.commit_ignore_rule(".env")
    repo.write_file(".env", f"KEY={SECRET}\n")
    project.commit_run_settings(copy=[".env"])
    project.run("ab12", "--until", "apply")
    repo.run_fab("run", "--discard", "ab12")
    assert project.list_saved_versions("src/ab12.txt")
    assert not project.is_in_history(SECRET)


@pytest.mark.parametrize("is_tracked", [False, True], ids=["new-file", "tracked-file"])
def test_setup_output_is_in_no_commit(project, secret_file, is_tracked):
    if is_tracked:
        project.commit_files({".npmrc": "fund=false\n"})
    project.commit_run_settings(setup=f"cat {secret_file} >> .npmrc")
    project.run("ab12", "--land")
    assert not project.is_in_history(SECRET)
    assert project.read_blob(".npmrc") == ("fund=false\n" if is_tracked else None)
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


def test_verification_output_does_not_land(project):
    project.commit_run_settings(verify=["echo report > junit.xml"])
    project.run("ab12", "--land")
    assert "junit.xml" not in project.list_files()


def test_output_of_plan_verification_does_not_land(project, agent):
    section = r"\n## Verification\n\n```\nmkdir -p coverage; echo 100 > coverage/total\n```\n"
    agent.set_script("ab12.apply", f"make_edits; printf '{section}' >> $dir/plan.md; write_success")
    project.run("ab12", "--land")
    assert "coverage/total" not in project.list_files()


def test_reviewer_may_rerun_verification(project, agent):
    project.commit_run_settings(verify=["date +%N > junit.xml"])
    agent.set_script("ab12.review", "echo rerun > junit.xml; make_edits; write_success")
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]
    assert "junit.xml" not in project.list_files()


@pytest.mark.parametrize(
    "commit_command", ["true", "git add -A; git commit -qm wip"], ids=["no-commit", "worker-commit"]
)
def test_rejected_file_is_not_in_branch_or_landed_history(
    project, agent, secret_file, commit_command
):
    agent.set_script(
        "ab12.apply.1", f"make_edits; cp {secret_file} creds.json; {commit_command}; write_success"
    )
    agent.set_script("ab12.review.1", "write_rejection 'creds.json holds a credential'")
    agent.set_script("ab12.apply.2", "make_edits; rm creds.json; write_success")
    project.run("ab12")
    assert not project.is_in_history(SECRET, project.get_branch())
    project.run("ab12", "--land")
    assert not project.is_in_history(SECRET, "main")


def test_rejected_file_is_not_pushed(repo, project, agent, secret_file):
    remote = repo.base / "remote.git"
    repo.run_git("init", "-q", "--bare", "-b", "main", remote)
    repo.run_git("remote", "add", "origin", remote)
    agent.set_script("ab12.apply.1", f"make_edits; cp {secret_file} creds.json; write_success")
    agent.set_script("ab12.review.1", "write_rejection 'creds.json holds a credential'")
    agent.set_script("ab12.apply.2", "make_edits; rm creds.json; write_success")
    # The branch is pushed before fab finds that there is no gh.
    assert "gh is not on PATH" in project.run_until_stopped("ab12", "--until", "ship")["reason"]
    pushed_branch = f"origin/{project.get_branch()}"
    assert project.read_blob("src/ab12.txt", pushed_branch) == "turn 2\n"
    assert not project.is_in_history(SECRET, pushed_branch)
    assert len(project.list_subjects(f"main..{pushed_branch}")) == 1


@pytest.mark.parametrize(
    ("copied_path", "command"),
    [
        (".env", "mv .env .env.bak"),
        (".env", "cp .env .env.bak; echo KEY=test > .env"),
        ("keys/api", "cp keys/api api.txt"),
    ],
    ids=["renamed", "replaced-after-backup", "from-directory"],
)
def test_backup_of_copied_file_is_in_no_commit(repo, project, agent, copied_path, command):
    pattern = copied_path.partition("/")[0]
    project.commit_ignore_rule(pattern)
    repo.write_file(copied_path, f"KEY={SECRET}\n")
    project.commit_run_settings(copy=[pattern])
    agent.set_script("ab12.apply", f"make_edits; {command}; write_success")
    project.run("ab12", "--land")
    assert not project.is_in_history(SECRET)


@pytest.mark.parametrize("is_in_base", [False, True], ids=["new-file", "file-of-base"])
def test_file_that_rework_untracks_and_ignores_does_not_land(project, agent, is_in_base):
    if is_in_base:
        project.commit_files({"creds.json": "{}\n"})
    agent.set_script("ab12.apply.1", "make_edits; echo '{}' > creds.json; write_success")
    agent.set_script("ab12.review.1", "write_rejection 'creds.json must not be tracked'")
    untrack = "git rm -q --cached creds.json; echo creds.json >> .gitignore"
    agent.set_script("ab12.apply.2", f"make_edits; {untrack}; write_success")
    project.run("ab12", "--land")
    assert "creds.json" not in project.list_files()
    assert "{}\n" in project.list_saved_versions("creds.json")


@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p extra/node_modules/a; echo 1 > extra/node_modules/a/index.js",
        "mkdir -p extra/bin; touch extra/pyvenv.cfg extra/bin/python",
        "git worktree add -q --detach extra/baseline main",
    ],
    ids=["node-modules", "virtual-environment", "linked-worktree"],
)
def test_unignored_artifact_directory_does_not_land(project, agent, command):
    agent.set_script("ab12.apply", f"make_edits; {command}; write_success")
    project.run("ab12", "--land")
    assert [path for path in project.list_files() if path.startswith("extra")] == []


def test_new_file_in_tracked_node_modules_lands(project, agent):
    project.commit_files({"node_modules/a/index.js": "1\n"})
    agent.set_script(
        "ab12.apply",
        "make_edits; mkdir node_modules/b; echo 2 > node_modules/b/index.js; write_success",
    )
    project.run("ab12", "--land")
    assert project.read_blob("node_modules/b/index.js") == "2\n"
