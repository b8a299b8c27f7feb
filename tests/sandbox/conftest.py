import json

import pytest

from tests.safety.conftest import InspectedProject


@pytest.fixture
def project(repo):
    """A project whose agent may write only its control directory outside the worktree."""
    project = InspectedProject(repo)
    repo.env["FAB_RUN_SANDBOX_PATHS"] = json.dumps([str(project.agent.control_directory)])
    return project


@pytest.fixture
def agent(project):
    return project.agent


@pytest.fixture(params=["bubblewrap", "Landlock"])
def backend(request, repo):
    """The back end in force. Landlock is selected as on a machine that forbids user namespaces."""
    if request.param == "Landlock":
        repo.write_script("bwrap", "echo 'bwrap: setting up uid map: denied' >&2; exit 1")
    return request.param
