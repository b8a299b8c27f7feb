import pytest

from tests.support.autopilot_queue import QueueFixture
from tests.support.tmux import tmux_server  # noqa: F401


@pytest.fixture
def queue(repo):
    return QueueFixture(repo)
