"""Recovery after a file size limit interrupts git while it writes a large file."""

import shutil

import pytest

pytestmark = pytest.mark.slow

LARGE_CONTENT = "A line of a large file.\n" * 2000
FAULT_COMMANDS = {"killed": "", "disk-full": "trap '' XFSZ;"}


@pytest.fixture(params=FAULT_COMMANDS)
def run_with_interrupted_git(request, project):
    """A function that runs fab while git commands whose arguments match `pattern` fail midway."""

    def run(pattern, *args):
        limit = f'case "$*" in {pattern}) {FAULT_COMMANDS[request.param]} ulimit -f 16 ;; esac'
        shim = project.sandbox.write_script("git", f'{limit}\nexec {shutil.which("git")} "$@"')
        project.run(*args, code=1)
        shim.unlink()

    return run


def test_partially_checked_out_worktree_is_recreated(repo, project, run_with_interrupted_git):
    repo.write_file("a-large", LARGE_CONTENT)
    with open(project.change_directories["ab12"] / ".status.yaml", "a") as status:
        status.write(f'summary: "{"long " * 4000}"\n')
    repo.commit_all()
    run_with_interrupted_git("*read-tree*--reset*", "ab12")
    assert project.list_stages() == {"ab12": "intake:active"}
    project.run("ab12", "--until", "apply")
    assert repo.run_git("show", f"{project.get_branch()}:a-large") + "\n" == LARGE_CONTENT


def test_partial_merge_is_not_committed(repo, project, agent, run_with_interrupted_git):
    repo.write_file("large", "short\n")
    repo.commit_all()
    agent.set_script("ab12.apply", "make_edits; echo mine >shared; write_success")
    project.run("ab12")
    for name in ("large", "new", "shared"):
        repo.write_file(name, "theirs\n" if name == "shared" else LARGE_CONTENT)
    repo.commit_all()
    run_with_interrupted_git("*checkout-index*", "ab12", "--land")
    (project.get_worktree_path() / "note").write_text("user edit\n")
    project.run("ab12", "--land")
    assert repo.read_file("large") == repo.read_file("new") == LARGE_CONTENT
    assert repo.read_file("note") == "user edit\n"


def test_interrupted_fast_forward_is_finished_by_next_run(
    repo, project, agent, run_with_interrupted_git
):
    repo.write_file("large", "short\n")
    repo.commit_all()
    repo.write_file(repo.base / "large", LARGE_CONTENT)
    agent.set_script(
        "ab12.apply", f"make_edits; cp {repo.base}/large large; cp large new; write_success"
    )
    run_with_interrupted_git("*--ff-only*", "ab12", "--land")
    assert repo.read_file("large") not in ("short\n", LARGE_CONTENT)
    (project.change_directories["ab12"] / ".status.yaml").write_text("")
    project.run("ab12", "--land")
    assert repo.read_file("large") == repo.read_file("new") == LARGE_CONTENT
    assert repo.run_git("status", "--porcelain") == ""
    assert repo.run_git("log", "--format=%s", "--grep=Fab-Change") == "feat: do ab12 (ab12)"


def test_finishing_fast_forward_does_not_overwrite_later_user_edit(
    repo, project, agent, run_with_interrupted_git
):
    repo.write_file(repo.base / "large", LARGE_CONTENT)
    agent.set_script("ab12.apply", f"make_edits; cp {repo.base}/large large; write_success")
    run_with_interrupted_git("*--ff-only*", "ab12", "--land")
    repo.write_file("large", "user edit\n")
    assert project.run_until_stopped("ab12", "--land")["why"] == "landing"
    assert repo.read_file("large") == "user edit\n"
    (repo.root / "large").unlink()
    project.run("ab12", "--land")
    assert repo.read_file("large") == LARGE_CONTENT


def test_partial_worktree_metadata_and_branch_lock_are_removed(repo, project):
    record, worktree = f".git/worktrees/{project.get_branch()}", project.get_worktree_path()
    partial_write_command = (
        f"mkdir -p {record} {worktree}; echo {worktree}/.git >{record}/gitdir; "
        f": >{record}/commondir; echo gitdir: $PWD/{record} >{worktree}/.git; "
        f": >.git/refs/heads/{project.get_branch()}.lock"
    )
    crash_command = (
        f'case "$*" in *worktree\\ add*) {partial_write_command}; kill -9 $PPID $$ ;; esac'
    )
    shim = repo.write_script("git", f'{crash_command}\nexec {shutil.which("git")} "$@"')
    repo.run_fab("run", "ab12", code=-9)
    shim.unlink()
    project.run("ab12", "--until", "apply")
    assert len(repo.run_git("worktree", "list").splitlines()) == 2


def test_partially_removed_worktree_is_deleted_by_next_removal(repo, project):
    project.add_changes("cd34")
    project.run("cd34", "--until", "apply")
    project.get_worktree_path("cd34").rename(
        project.get_worktree_path().with_name(f".removing-{project.get_branch('cd34')}")
    )
    project.run("ab12", "--land")
    assert [path.name for path in repo.worktree_root.rglob("*")] == [".fab-state"]
    assert len(repo.run_git("worktree", "list").splitlines()) == 1
