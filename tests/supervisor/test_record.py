import pytest

from supervisor.errors import BadFileError
from supervisor.record import AttemptMetadata, read_record
from supervisor.storage import yaml


def test_unknown_keys_are_kept_at_every_level(tmp_path):
    stored = {
        "pane": "%1",
        "attempt": 1,
        "stall": 5,
        "where": {"tmux": {"socket": "/s", "split": True, "zoom": 0}, "zone": "a"},
        "notes": {"restarts": 0, "because": "timeout", "tier": ""},
        "priority": 0,
    }
    path = tmp_path / "apply.yaml"
    path.write_text(yaml.dump_document(stored))
    record = read_record(path)
    assert (record.stall_timeout_s, record.metadata.retry_reason) == (5, "timeout")
    assert record.location.tmux.is_split
    path.write_text(record.to_yaml())
    assert yaml.load_file(path) == stored


def test_merged_metadata_keeps_values_that_the_update_does_not_record():
    metadata = AttemptMetadata("claude", "opus", iteration=1, restart_count=1)
    merged = metadata.merge_with(AttemptMetadata(restart_count=0, outcome="success"))
    assert merged == AttemptMetadata("claude", "opus", 1, 0, outcome="success")


def test_tmux_location_that_is_not_a_mapping_is_reported_as_damage(tmp_path):
    (path := tmp_path / "apply.yaml").write_text("pid: 1\nwhere: {tmux: 3}\n")
    with pytest.raises(BadFileError, match="damaged"):
        read_record(path)
