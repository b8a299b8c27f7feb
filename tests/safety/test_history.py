"""Each change is one commit that describes it, and git says whether it has landed."""

import pytest

pytestmark = pytest.mark.slow

CHANGE_IDS = ["ab12", "cd34", "ef56", "gh78", "ij90"]


@pytest.fixture
def signing_key(repo):
    """The path at which `enable_ssh_signing` generates a key."""
    repo.link_program("ssh-keygen")
    return repo.home / "signing-key"


def enable_ssh_signing(repo, key_path, passphrase):
    repo.run("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", key_path)
    public_key = repo.read_file(key_path.with_suffix(".pub"))
    signers = repo.write_file(repo.home / "allowed-signers", f"test@example.com {public_key}")
    repo.run_git("config", "gpg.format", "ssh")
    repo.run_git("config", "gpg.ssh.allowedSignersFile", signers)
    repo.run_git("config", "user.signingKey", key_path)
    repo.run_git("config", "commit.gpgSign", "true")


def test_five_changes_land_as_five_commits(repo, project):
    project.add_changes(*CHANGE_IDS[1:])
    revision_range = f"{project.get_commit()}..main"
    project.run("--all", "--land")
    expected_subjects = [f"feat: do {change} ({change})" for change in CHANGE_IDS]
    assert sorted(project.list_subjects(revision_range)) == expected_subjects
    assert repo.run_git("rev-list", "--merges", revision_range) == ""
    trailers = repo.run_git("log", "--format=%(trailers:key=Fab-Change,valueonly)", revision_range)
    assert sorted(trailers.split()) == CHANGE_IDS
    assert project.list_refs("refs/fab/") == []


def test_branch_is_one_commit_after_rework_and_worker_commits(repo, project, agent):
    repo.run_fab("status", "set-change-type", "ab12", "fix")
    repo.commit_all()
    agent.set_script("ab12.apply", "make_edits; git add -A; git commit -qm wip; write_success")
    agent.set_script("ab12.review.1", "write_rejection 'an edge case is missing'")
    project.run("ab12")
    assert project.list_subjects(f"main..{project.get_branch()}") == ["fix: do ab12 (ab12)"]
    assert project.get_commit(f"{project.get_branch()}^") == project.get_commit()
    assert project.list_refs("refs/fab/")


def test_commit_body_is_summary(repo, project):
    repo.run_fab("status", "set-summary", "ab12", "Retry uploads that time out.")
    repo.commit_all()
    project.run("ab12", "--land")
    body = repo.run_git("log", "-1", "--format=%b", "main")
    assert "Retry uploads that time out." in body
    assert body.strip().endswith("\n\nFab-Change: ab12")


def test_branch_of_stopped_change_is_one_commit(project, agent):
    agent.set_script("ab12.hydrate", "write_result 'status: failure' 'reason: no disk'")
    project.run_until_stopped("ab12")
    assert project.list_subjects(f"main..{project.get_branch()}") == ["feat: do ab12 (ab12)"]


def test_dependent_change_lands_as_its_own_commit(project):
    project.add_changes("cd34", extra="depends_on: [ab12]\n")
    revision_range = f"{project.get_commit()}..main"
    project.run("--all")
    project.run("--all", "--land")
    assert project.list_subjects(revision_range) == ["feat: do cd34 (cd34)", "feat: do ab12 (ab12)"]


def test_landed_commit_is_signed(repo, project, signing_key):
    enable_ssh_signing(repo, signing_key, passphrase="")
    project.run("ab12")
    repo.run_git("verify-commit", project.get_branch())
    project.commit_files({"other.txt": "main moved\n"})
    project.run("ab12", "--land")
    repo.run_git("verify-commit", "main")
    assert project.list_subjects("main^!") == ["feat: do ab12 (ab12)"]


def test_key_with_passphrase_gives_unsigned_commit_without_prompt(repo, project, signing_key):
    enable_ssh_signing(repo, signing_key, passphrase="a passphrase")
    prompt_marker = repo.base / "prompted"
    askpass = repo.write_script("askpass", f"touch {prompt_marker}; exit 1")
    project.run("ab12", "--land", env={"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"})
    assert not prompt_marker.exists()
    assert repo.run_git("log", "-1", "--format=%G? %s", "main") == "N feat: do ab12 (ab12)"


@pytest.mark.parametrize(
    "message_option", ["--no-edit", "--message=Add the feature"], ids=["default", "rewritten"]
)
def test_manual_squash_merge_counts_as_landed(repo, project, agent, message_option):
    project.run("ab12")
    repo.run_git("merge", "-q", "--squash", project.get_branch())
    repo.run_git("commit", "-q", message_option)
    repo.run_git("rm", "-q", "src/ab12.txt")
    repo.run_git("commit", "-qm", "Remove the file")
    base_commit = project.get_commit()
    project.run("--all", "--land")
    assert "src/ab12.txt" not in project.list_files()
    assert project.get_commit() == base_commit
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


def test_change_lands_again_after_target_is_reset(repo, project):
    base_commit = project.get_commit()
    project.run("ab12", "--land")
    repo.run_git("reset", "-q", "--hard", base_commit)
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "turn 1\n"
