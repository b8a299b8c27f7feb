import pytest

from fab.config.cascade import read_config
from fab.merge.target import get_target_branch
from fab.project import Project
from supervisor.errors import FabError


def find_target(repo):
    project = Project(repo.root)
    return get_target_branch(project, read_config(project))


def test_only_branch_is_target_whatever_its_name(current_repo):
    current_repo.run_git("branch", "-m", "production")
    assert find_target(current_repo) == "production"
    current_repo.run_git("switch", "-q", "-c", "experiment")
    with pytest.raises(FabError, match=r"run\.base_branch"):
        find_target(current_repo)


def test_default_branch_of_origin_needs_local_branch(current_repo):
    current_repo.run_git("update-ref", "refs/remotes/origin/develop", "HEAD")
    current_repo.run_git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    with pytest.raises(FabError, match="develop has no local branch"):
        find_target(current_repo)
    current_repo.run_git("branch", "develop")
    assert find_target(current_repo) == "develop"
