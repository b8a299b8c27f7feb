import pytest

from tests.support.scripted_agent import ScriptedAgent


@pytest.fixture
def agent(repo):
    return ScriptedAgent(repo)
