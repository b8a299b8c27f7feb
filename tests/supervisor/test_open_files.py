import sys

import pytest

from supervisor.system import processes


@pytest.mark.skipif(sys.platform != "linux", reason="leases are specific to Linux")
def test_writer_is_detected_without_reading_every_process(tmp_path, monkeypatch):
    monkeypatch.setattr(processes.system, "list_pids", lambda: pytest.fail("/proc was searched"))
    path = tmp_path / "result.yaml"
    with path.open("w") as writer, path.open() as reader:
        assert processes.is_open_for_writing(reader.fileno())
        writer.close()
        assert not processes.is_open_for_writing(reader.fileno())
    assert list(tmp_path.iterdir()) == [path]
