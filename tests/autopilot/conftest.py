import pytest

from tests.support.autopilot_queue import QueueFixture


@pytest.fixture
def queue(repo):
    return QueueFixture(repo)
