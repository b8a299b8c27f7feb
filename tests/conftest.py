import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.sandbox import Sandbox, create_tool_directory

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests with one of these markers run when its variable is set. `.ci/run` omits FAB_PEER.
OPT_IN_VARIABLES = {
    "agents": "FAB_TEST_AGENTS",
    "install": "FAB_TEST_INSTALL",
    "latest_git": "FAB_TEST_GIT",
    "peer": "FAB_PEER",
    "slow": "FAB_TEST_SLOW",
    "system": "FAB_TEST_SYSTEM",
}


def pytest_xdist_auto_num_workers():
    """Return more workers than cores, because many tests mostly wait for a subprocess."""
    return os.cpu_count() + 2


def pytest_runtest_setup(item):
    for marker, variable in OPT_IN_VARIABLES.items():
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"set {variable} to run the tests marked {marker}")


@pytest.fixture(scope="session")
def tool_directory(tmp_path_factory):
    return create_tool_directory(tmp_path_factory.mktemp("tools") / "bin")


@pytest.fixture
def sandbox(tool_directory):
    """An empty sandbox."""
    with Sandbox(tool_directory) as sandbox:
        yield sandbox


@pytest.fixture
def repo(sandbox):
    """A sandbox that holds a fab project with no changes, committed to git."""
    return sandbox.create_project()


@pytest.fixture
def current_repo(repo, monkeypatch):
    """`repo`, with this process's working directory and environment set to the sandbox's."""
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    for name, value in repo.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(repo.root)
    return repo
