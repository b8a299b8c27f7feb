"""The index behind the listings, the report and the audit never gives a stale answer."""

import json
import os
import re
import time

from fab.change.status_index import MIN_ENTRY_COUNT, read_fingerprint
from supervisor import timestamps
from tests.support.sandbox import wait_until


def test_listings_follow_every_edit_and_survive_a_corrupt_index(sandbox):
    sandbox.create_project()
    directories = [
        sandbox.add_change(f"c{n:03}", stage="apply") for n in range(MIN_ENTRY_COUNT + 2)
    ]
    status_paths = [sandbox.root / directory / ".status.yaml" for directory in directories]
    sandbox.env["XDG_CACHE_HOME"] = str(cache_home := sandbox.base / "cache")
    wait_until(lambda: read_fingerprint(str(status_paths[-1])))

    def read_listings():
        commands = (("change", "list"), ("top", "--line"), ("top", "--json"))
        return [sandbox.get_output(*command) for command in commands]

    expected = read_listings()
    index_paths = list(cache_home.glob("fab/*"))
    assert len(index_paths) == 3
    assert read_listings() == expected

    # The same inode, size and mtime.
    stat, text = status_paths[0].stat(), status_paths[0].read_text()
    status_paths[0].write_text(text.replace("apply: active", "apply: failed"))
    os.utime(status_paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    sandbox.write_file(".fab-run/changes/c001.json", "{")
    wait_until(lambda: read_fingerprint(str(status_paths[0])))
    listing, headline, rows = edited = read_listings()
    assert ":apply:failed:" in listing.splitlines()[0]
    assert "2 need you" in headline
    assert '"apply": "failed"' in rows

    for path in index_paths:
        path.write_text("[[")
    assert read_listings() == edited


def test_report_follows_each_file_of_a_dormant_change(sandbox):
    sandbox.create_project()
    directories = [
        sandbox.add_change(f"c{n:03}", stage="review") for n in range(MIN_ENTRY_COUNT + 5)
    ]
    sandbox.write_file(directories[0] / "plan.md", "## Tasks\n- [ ] T001 Deleted task\n")
    sandbox.write_file(directories[1] / "plan.md", "## Tasks\n- [ ] T001 Edited task\n")
    sandbox.commit_all()

    def read_report(cache_name):
        path = sandbox.write_file(sandbox.base / "timestamp", "")
        wait_until(lambda: read_fingerprint(str(path)))
        environment = {"XDG_CACHE_HOME": str(sandbox.base / cache_name)}
        return re.sub(r"Made \S+", "", sandbox.get_output("report", env=environment))

    original = read_report("cache")
    assert list(sandbox.base.glob("cache/fab/report-*"))
    assert read_report("cache") == original
    assert "Deleted task" in original

    (directories[0] / "plan.md").unlink()
    sandbox.write_file(directories[1] / "plan.md", "## Tasks\n- [x] T001 Edited task\n")
    sandbox.write_file(directories[2] / "plan.md", "## Tasks\n- [ ] T001 Created task\n")
    (directories[3] / "intake.md").unlink()
    bypass = {"event": "bypass", "detail": "Forced gate", "ts": timestamps.format_timestamp()}
    sandbox.write_file(directories[4] / ".history.jsonl", json.dumps(bypass) + "\n")
    sandbox.write_file(directories[5] / ".status.yaml", "{")
    edited = read_report("cache")
    assert edited == read_report("empty-cache")
    assert not any(text in edited for text in ("Deleted task", "Edited task"))
    assert all(text in edited for text in ("Created task", "no intake.md", "Forced gate"))


def test_a_file_written_within_the_granularity_has_no_fingerprint(tmp_path, monkeypatch):
    (path := tmp_path / "status").touch()
    monkeypatch.setattr(time, "time_ns", lambda: path.stat().st_ctime_ns + 1_000_000)
    assert read_fingerprint(str(path)) is None
