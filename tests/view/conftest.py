import pytest

from tests.support.scripted_agent import ScriptedAgent
from tests.support.tmux import tmux_server  # noqa: F401


@pytest.fixture
def agent(repo):
    return ScriptedAgent(repo)
