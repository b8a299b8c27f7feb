import pytest

from fab.config.cascade import read_config
from fab.project import Project


@pytest.fixture
def config_sandbox(sandbox, monkeypatch):
    """A project without git, with this process's HOME and FAB_ variables those of the sandbox."""
    monkeypatch.setattr("os.environ", dict(sandbox.env))
    return sandbox.create_project(git=False)


@pytest.fixture
def load_test_config(config_sandbox):
    def write_and_read_config(project="", system=None):
        config_sandbox.write_file("fab/project/config.yaml", project)
        if system is not None:
            config_sandbox.write_file(config_sandbox.home / ".fab-kit/config.yaml", system)
        return read_config(Project(config_sandbox.root))

    return write_and_read_config
