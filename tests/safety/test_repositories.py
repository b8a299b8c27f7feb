"""Runs in repositories with the layouts, filters and git settings that users have."""

import os
import shutil
from pathlib import Path

import pytest

from tests.safety.conftest import InspectedProject, wait_for_event

pytestmark = pytest.mark.slow

ATTACHMENT_SIZE_BYTES = 3 * 1024**3


@pytest.fixture
def latest_git(repo):
    """Put the git of FAB_TEST_GIT first on the sandbox's PATH."""
    (repo.bin / "git").symlink_to(Path(os.environ["FAB_TEST_GIT"]) / "git")


@pytest.fixture
def subproject(sandbox):
    """A project in services/api of a repository. `sandbox.root` is its directory."""
    top_directory = sandbox.root
    sandbox.run_git("init", "-q", "-b", "main")
    sandbox.write_file("services/web/index.html", "page\n")
    sandbox.root = top_directory / "services/api"
    sandbox.create_project(git=False)
    return InspectedProject(sandbox)


def resolve_worktree(sandbox):
    return Path(sandbox.get_output("resolve", "ab12", "--worktree"))


def start_conflicting_operation(project, operation):
    """Leave `git OPERATION` stopped at a conflict on main, with no difference from HEAD."""
    sandbox = project.sandbox
    sandbox.run_git("switch", "-qc", "side")
    project.commit_files({"shared.txt": "side\n"})
    sandbox.run_git("switch", "-q", "main")
    project.commit_files({"shared.txt": "main\n"})
    sandbox.run_git(operation, "side", code=1)
    sandbox.run_git("checkout", "HEAD", "--", "shared.txt")


def test_checkout_holds_one_copy_of_each_file_during_run(repo, project, agent):
    project.commit_files({"app.test.js": ""})
    agent.set_script("ab12.apply", "make_edits; wait_barrier apply; write_success")
    run = project.spawn_run("ab12", "--land")
    agent.wait_for_invocation("ab12 apply")
    assert list(repo.root.rglob("app.test.js")) == [repo.root / "app.test.js"]
    agent.release_barrier("apply")
    assert run.wait() == 0
    assert list(repo.root.rglob("app.test.js")) == [repo.root / "app.test.js"]


def test_resolve_prints_worktree_beside_checkout(repo, project):
    project.run("ab12", "--until", "apply")
    expected_path = repo.base / "repo.worktrees" / project.get_branch()
    assert project.find_worktree() == expected_path
    assert resolve_worktree(repo) == expected_path


def test_resolve_fails_for_change_without_worktree(repo, project):
    completed = repo.run_fab("resolve", "ab12", "--worktree", code=1)
    assert completed.stdout == ""
    assert "ab12" in completed.stderr


def test_worktree_root_setting_overrides_default(repo, project):
    worktree_root = repo.base / "custom root"
    project.commit_run_settings(worktree_root=str(worktree_root))
    project.run("ab12")
    assert project.find_worktree() == worktree_root / project.get_branch()
    project.run("ab12", "--land")
    assert not (repo.base / "repo.worktrees").exists()


def test_records_and_logs_are_outside_worktree(repo, project, agent):
    project.commit_run_settings(verify=["echo verified"])
    agent.set_script("ab12.apply", "echo worker-output; make_edits; write_success")
    project.run("ab12")
    worktree = project.find_worktree()
    repo.run_git("clean", "-qffdx", cwd=worktree)
    assert repo.get_output("dispatch", "status", "ab12", "apply") == "done"
    assert "worker-output" in repo.get_output("dispatch", "logs", "ab12", "apply")


@pytest.mark.parametrize("parent_path", ["moved", "repo/.fab-worktrees"])
def test_moved_worktree_is_found_through_git(repo, project, agent, parent_path):
    project.run("ab12", "--until", "apply")
    moved_path = repo.base / parent_path / project.get_branch()
    moved_path.parent.mkdir(exist_ok=True)
    if project.find_worktree() != moved_path:
        repo.run_git("worktree", "move", project.find_worktree(), moved_path)
    assert resolve_worktree(repo) == moved_path
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


def test_unwritable_parent_directory_selects_state_directory(repo, project):
    state_directory = repo.home / "state"
    repo.env["XDG_STATE_HOME"] = str(state_directory)
    command = ["fab", "run", "ab12"]
    if os.geteuid() == 0:
        # Permission bits bind root only when it lacks CAP_DAC_OVERRIDE.
        command[:0] = [shutil.which("setpriv"), "--bounding-set=-dac_override"]
    repo.base.chmod(0o555)
    try:
        repo.run(*command)
    finally:
        repo.base.chmod(0o700)
    assert project.find_worktree().is_relative_to(state_directory / "fab/worktrees")
    assert resolve_worktree(repo) == project.find_worktree()


@pytest.mark.parametrize("recurse", ["false", "true"])
def test_submodule_is_checked_out_for_verification(repo, project, recurse):
    project.add_submodule()
    project.disable_rework()
    repo.run_git("config", "submodule.recurse", recurse)
    project.commit_run_settings(verify=["test -e vendor/library.txt"])
    project.run("ab12")
    project.commit_files({"other.txt": "main moved\n"})
    project.run("ab12", "--land")
    assert repo.read_file("src/ab12.txt") == "turn 1\n"
    assert repo.run_git("status", "--porcelain") == ""
    assert project.find_worktree() is None


def test_change_lands_with_submodule_recurse(repo, project):
    project.add_submodule()
    repo.run_git("config", "submodule.recurse", "true")
    project.run("ab12", "--land")
    assert repo.read_file("src/ab12.txt") == "turn 1\n"
    assert repo.read_file("vendor/library.txt") == "version 1\n"


@pytest.mark.parametrize("index_option", ["--no-sparse-index", "--sparse-index"])
def test_file_outside_sparse_cone_lands(repo, project, agent, index_option):
    project.commit_files({"excluded/data.txt": "data\n"})
    repo.run_git("sparse-checkout", "set", "--cone", index_option, "fab")
    agent.set_script(
        "ab12.apply", "cp excluded/data.txt $control_dir/data; make_edits; write_success"
    )
    project.run("ab12", "--land")
    assert {"src/ab12.txt", "excluded/data.txt"} <= set(project.list_files())
    assert repo.read_file(agent.control_directory / "data") == "data\n"
    assert not (repo.root / "excluded").exists()
    assert repo.run_git("status", "--porcelain") == ""


def test_required_filter_with_key_in_git_directory(repo, project, agent):
    # As git-crypt does, the filter reads its key from the git directory of the current worktree.
    repo.write_script(
        "cipher",
        'key=$(cat "$(git rev-parse --git-dir)/git-crypt/keys/default") && tr a-z "$key"',
    )
    repo.write_file(".git/git-crypt/keys/default", "n-za-m")
    for name, value in (("clean", "cipher"), ("smudge", "cipher"), ("required", "true")):
        repo.run_git("config", f"filter.git-crypt.{name}", value)
    project.commit_files({".gitattributes": "*.secret filter=git-crypt\n", "a.secret": "hello\n"})
    project.commit_run_settings(
        setup=f'cp -R {repo.root}/.git/git-crypt "$(git rev-parse --git-dir)"'
    )
    agent.set_script(
        "ab12.apply",
        "make_edits; cp a.secret $control_dir/plaintext; echo world > b.secret; write_success",
    )
    project.run("ab12", "--land")
    assert repo.read_file(agent.control_directory / "plaintext") == "hello\n"
    assert project.read_blob("a.secret") == "uryyb\n"
    assert project.read_blob("b.secret") == "jbeyq\n"
    assert repo.read_file("b.secret") == "world\n"


@pytest.mark.system
def test_git_lfs_files_are_smudged_and_land_as_pointers(repo, project, agent):
    repo.link_program("git-lfs")
    repo.run_git("lfs", "install")
    repo.run_git("lfs", "track", "*.bin")
    project.commit_files({"old.bin": "old payload\n"})
    project.disable_rework()
    project.commit_run_settings(verify=["grep -q 'old payload' old.bin", "grep -q payload new.bin"])
    agent.set_script("ab12.apply", "make_edits; echo 'new payload' > new.bin; write_success")
    project.run("ab12")
    project.commit_files({"other.txt": "main moved\n"})
    project.run("ab12", "--land")
    assert "oid sha256:" in project.read_blob("new.bin")
    assert repo.read_file("new.bin") == "new payload\n"
    assert repo.run_git("status", "--porcelain") == ""
    repo.run_git("lfs", "fsck")


@pytest.mark.parametrize("merge_option", ["--squash", "--no-ff", "--no-commit"])
def test_merge_options_of_target_do_not_affect_landing(repo, project, merge_option):
    repo.run_git("config", "branch.main.mergeOptions", merge_option)
    project.run("ab12", "--land")
    assert repo.run_git("status", "--porcelain") == ""
    assert project.read_blob("src/ab12.txt") == "turn 1\n"
    assert repo.run_git("rev-list", "--merges", "main") == ""


@pytest.mark.latest_git
@pytest.mark.parametrize("event", ["pre-commit", "post-checkout"])
def test_failing_hook_in_configuration_does_not_stop_change(repo, latest_git, project, event):
    repo.run_git("config", "hook.lint.command", "false")
    repo.run_git("config", "hook.lint.event", event)
    repo.run_git("hook", "run", event, code=1)
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


@pytest.mark.latest_git
@pytest.mark.parametrize("directory_option", ["--git-dir", "--git-common-dir"])
def test_stale_reftable_lock_does_not_stop_change(repo, latest_git, project, directory_option):
    repo.run_git("refs", "migrate", "--ref-format=reftable")
    project.run("ab12", "--until", "apply")
    git_directory = repo.run_git(
        "rev-parse", "--path-format=absolute", directory_option, cwd=project.find_worktree()
    )
    lock_path = repo.write_file(Path(git_directory) / "reftable/tables.list.lock", "")
    os.utime(lock_path, (0, 0))
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


def test_project_in_subdirectory_lands(sandbox, subproject):
    subproject.commit_run_settings(verify=["test -e fab/project/config.yaml"])
    subproject.agent.set_script(
        "ab12.apply", "make_edits; echo edited > ../web/index.html; write_success"
    )
    subproject.run("ab12")
    expected_path = sandbox.base / "repo.worktrees" / subproject.get_branch() / "services/api"
    assert resolve_worktree(sandbox) == expected_path
    subproject.commit_files({"other.txt": "main moved\n"})
    subproject.run("ab12", "--land")
    assert subproject.read_blob("services/api/src/ab12.txt") == "turn 1\n"
    assert subproject.read_blob("services/web/index.html") == "edited\n"
    assert sandbox.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("path", ["src/ab12.txt", "../web/index.html"])
def test_reviewer_edit_in_place_in_subdirectory_is_a_stop(sandbox, subproject, path):
    subproject.agent.set_script(
        "ab12.review", f"make_edits; echo 'reviewer fix' >> {path}; write_success"
    )
    assert subproject.run_until_stopped("ab12", "--in-place")["why"] == "tampered"
    assert "reviewer fix" in sandbox.read_file(path)


def test_landing_waits_for_paused_rebase(repo, project):
    project.run("ab12")
    project.commit_files({"notes.txt": "draft\n"})
    base_commit = project.get_commit()
    repo.run_git("rebase", "-i", "HEAD^", env={"GIT_SEQUENCE_EDITOR": "sed -i s/^pick/edit/"})
    run = project.spawn_run("ab12", "--land", "--json")
    assert wait_for_event(run, "waiting", "change-stopped", "change-landed")["event"] == "waiting"
    assert project.get_commit() == base_commit
    repo.run_git("commit", "-q", "--amend", "-m", "Add notes")
    repo.run_git("rebase", "--continue")
    output = run.communicate(timeout=60)
    assert run.returncode == 0, output
    assert project.list_subjects("main~2..main") == ["feat: do ab12 (ab12)", "Add notes"]


@pytest.mark.parametrize(
    ("operation", "head_name"), [("merge", "MERGE_HEAD"), ("cherry-pick", "CHERRY_PICK_HEAD")]
)
def test_operation_in_progress_on_target_is_not_disturbed(repo, project, operation, head_name):
    project.run("ab12")
    start_conflicting_operation(project, operation)
    base_commit = project.get_commit()
    run = project.spawn_run("ab12", "--land", "--json")
    event = wait_for_event(run, "waiting", "change-stopped", "change-landed")
    assert event["event"] == "waiting" or event.get("why") == "landing"
    assert project.get_commit() == base_commit
    assert project.get_commit(head_name) == project.get_commit("side")
    run.kill()
    run.wait()
    repo.run_git(operation, "--abort")
    project.run("ab12", "--land")
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


def test_stash_during_conflict_rework_keeps_resolution(repo, project, agent):
    project.commit_files({"shared.txt": "base\n"})
    agent.set_script("ab12.apply.1", "make_edits; echo change > shared.txt; write_success")
    project.run("ab12")
    project.commit_files({"shared.txt": "main\n"})
    agent.set_script(
        "ab12.apply.2",
        "git rev-parse -q --verify MERGE_HEAD > $control_dir/merge-head;"
        " echo both > shared.txt; git add -A; git stash; git stash pop; write_success",
    )
    project.run("ab12", "--land")
    assert project.read_blob("shared.txt") == "both\n"
    assert repo.read_file(agent.control_directory / "merge-head") == ""


def test_large_attachment_is_not_read_into_memory(repo, project):
    attachment_path = project.change_directories["ab12"] / "recording.mov"
    with attachment_path.open("wb") as attachment:
        attachment.truncate(ATTACHMENT_SIZE_BYTES)
    completed = repo.run("sh", "-c", "ulimit -v 2000000; exec fab run ab12", code=None)
    output = completed.stdout + completed.stderr
    assert "MemoryError" not in output
    assert completed.returncode == 0 or "recording.mov" in output, output
    assert attachment_path.stat().st_size == ATTACHMENT_SIZE_BYTES


def test_unusual_names_and_type_changes_land(repo, project, agent):
    project.commit_files({"was-file": "1\n", "was-directory/a": "1\n", "linked/a": "1\n"})
    agent.set_script(
        "ab12.apply",
        "make_edits; rm -r was-file was-directory linked; mkdir was-file; echo 2 > was-file/a;"
        " echo 2 > was-directory; ln -s src linked;"
        " for name in ':x' '-y' '[id] *.txt' \"$(printf 'a\\nb')\" \"$(printf 'caf\\351')\";"
        ' do echo 2 > "./$name"; done; write_success',
    )
    project.run("ab12", "--land")
    for path in ("was-file/a", "was-directory", ":x", "-y", "[id] *.txt", "a\nb", "caf\udce9"):
        assert repo.read_file(path) == "2\n"
    assert (repo.root / "linked").is_symlink()


def test_ignored_change_directory_returns_to_the_checkout(repo, project):
    repo.write_file(".gitignore", ".fab-*\nfab/\n")
    repo.run_git("rm", "-rq", "--cached", "fab")
    repo.commit_all()
    assert "warning" not in repo.run_fab("run", "ab12", "--land").stdout
    assert not repo.run_git("for-each-ref", "refs/fab/saved")
    assert "hydrate:done" in repo.get_output("status", "progress-map", "ab12")
    [plan_path] = repo.root.glob("fab/changes/*/plan.md")
    assert "[x] A-001" in plan_path.read_text()
    repo.run_fab("clean", "--yes")
    assert not plan_path.exists()
