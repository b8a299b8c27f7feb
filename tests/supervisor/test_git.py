import pytest

from supervisor import git
from tests.support.sandbox import wait_until


@pytest.mark.parametrize("command", ["fetch", "push", "ls-remote"])
def test_unresponsive_remote_times_out_and_leaves_no_process(current_repo, monkeypatch, command):
    current_repo.write_script("ssh", "exec sleep 1000")
    current_repo.run_git("remote", "add", "origin", "nowhere:repo")
    monkeypatch.setattr(git, "REMOTE_TIMEOUT_S", 0.3)
    with pytest.raises(git.GitError, match="check that the remote answers"):
        git.Git(current_repo.root)(command, "origin", "main")
    wait_until(lambda: not current_repo.list_processes())
