"""`lock_file` among the threads of one process."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor.errors import FabError
from supervisor.storage import files


def test_a_queue_longer_than_the_timeout_completes_one_thread_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_THREAD_LOCK_INTERVAL_S", 0.01)
    holders = []

    def count_holders(index):
        with files.lock_file(tmp_path / "lock", timeout_s=1):
            holders.append(index)
            time.sleep(0.05)
            holder_count = len(holders)
            holders.remove(index)
        return holder_count

    with ThreadPoolExecutor(30) as executor:
        assert list(executor.map(count_holders, range(30))) == [1] * 30


def test_a_holder_that_never_releases_causes_a_timeout(tmp_path):
    with (
        files.lock_file(path := tmp_path / "lock"),
        pytest.raises(FabError, match="has been locked"),
        files.lock_file(path, timeout_s=0.01),
    ):
        pass
