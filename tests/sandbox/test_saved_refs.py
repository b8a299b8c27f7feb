"""What the sandbox saves when a command in a detached worktree ends."""

from supervisor.sandbox.policy import GitLayout
from supervisor.sandbox.private_git import PrivateGit, import_commits


def test_unreferenced_starting_commit_is_not_saved(repo):
    repo.write_file("file", "content\n")
    repo.commit_all()
    commit = repo.run_git("commit-tree", "-p", "HEAD", "-m", "Merge", "HEAD^{tree}")
    repo.run_git("worktree", "add", "--detach", str(repo.base / "scratch"), commit)
    directory, common_dir = repo.base / "sandbox", repo.root / ".git"
    directory.mkdir()
    PrivateGit(directory, GitLayout(common_dir / "worktrees/scratch", common_dir)).create_copy()
    assert import_commits(directory) == {}
    assert repo.run_git("for-each-ref", "refs/fab/saved") == ""


def test_copy_tolerates_files_that_are_deleted_meanwhile(repo):
    repo.commit_all()
    repo.run_git("worktree", "add", "--detach", str(repo.base / "scratch"))
    directory, common_dir = repo.base / "sandbox", repo.root / ".git"
    directory.mkdir()
    private_git = PrivateGit(directory, GitLayout(common_dir / "worktrees/scratch", common_dir))
    (common_dir / "info/exclude").write_text("ignored\n")
    writer = repo.spawn(
        "sh", "-c", "while :; do : >refs_1; rm refs_1; done", cwd=common_dir / "info"
    )
    for _ in range(100):
        private_git.create_copy()
    writer.kill()
    assert (private_git.common_dir / "info/exclude").read_text() == "ignored\n"
