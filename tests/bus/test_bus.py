import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fab.bus.channel import Channel, get_channel
from fab.bus.envelope import MAX_PAYLOAD_BYTES, Envelope
from fab.project import Project
from supervisor.errors import BadFileError, FabError, UsageError
from tests.support.changes import create_worktree

POST = ("bus", "post", "ab12", "--agent", "explore", "--summary")
KILLED_AT_RENAME = """
import os, signal, sys
from pathlib import Path
from fab.bus.channel import Channel
from fab.bus.envelope import Envelope
from fab.project import Project

left, rename = int(sys.argv[1]), os.replace
def dying(*paths):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    rename(*paths)
os.replace = dying
Channel(Project(Path.cwd()), "ab12").post_envelope(Envelope("a", "big", b"x" * 5000, key="k"))
"""


@pytest.fixture
def channel(sandbox):
    return Channel(Project(sandbox.root), "ab12")


def test_post_list_read_and_clear(repo):
    repo.add_change()
    repo.commit_all()
    large = "é\r\n" * 1000
    repo.write_file(repo.base / "big.txt", large)
    assert repo.get_output(*POST, "small \x1b[2Jone\nline", "--result", "secret") == "R-001"
    assert repo.get_output(*POST, "big", "--blob", repo.base / "big.txt") == "R-002"
    assert repo.get_json(*POST, "piped", "--blob", "-", stdin="in")["size_bytes"] == 2
    assert repo.get_output("bus", "manifest", "ab12").split("\n") == [
        "ID     AGENT    BYTES  STORED  SUMMARY",
        "R-001  explore  6      inline  small one line",
        "R-002  explore  4000   blob    big",
        "R-003  explore  2      inline  piped",
    ]
    assert "secret" not in json.dumps(repo.get_json("bus", "manifest", "ab12"))
    assert repo.run_fab("bus", "read", "ab12", "R-001").stdout == "secret"
    assert repo.read_file(repo.get_json("bus", "read", "ab12", "2")["blob"]) == large
    assert repo.run_git("status", "--porcelain") == ""
    assert repo.get_output("bus", "clear", "ab12") == "Cleared 3 results."
    assert "fab bus manifest ab12" in repo.run_fab("bus", "read", "ab12", "R-001", code=1).stderr


def test_bad_posts_are_refused(repo):
    repo.add_change()
    assert "not both" in repo.run_fab(*POST, "s", "--result", "a", "--blob", "b", code=2).stderr
    assert "nowhere: No such file" in repo.run_fab(*POST, "s", "--blob", "nowhere", code=1).stderr
    for fields in (("a", " "), ("a", "s" * 1001), ("a", "s", bytes(MAX_PAYLOAD_BYTES + 1))):
        with pytest.raises(UsageError):
            Envelope(*fields)


@pytest.mark.parametrize(
    ("payload", "is_blob"),
    [(b"x" * 2047, False), (b"x" * 2048, True), ("é".encode() * 1024, True), (b"\xff\0", True)],
    ids=["under", "at", "bytes-not-characters", "binary"],
)
def test_large_payload_is_stored_as_a_blob(channel, payload, is_blob):
    posted = channel.post_envelope(Envelope("a", "s", payload))
    assert channel.get_blob_path(posted).exists() == is_blob
    assert channel.read_result(posted.id) == (posted, payload)
    assert not any(path.stat().st_mode & 0o077 for path in (channel.dir, *channel.dir.iterdir()))


def test_parallel_posts_never_collide_and_a_key_posts_once(channel):
    envelopes = [
        Envelope("a", f"{index}", bytes([index]) * 3000, key=f"{index}") for index in range(20)
    ] * 2
    with ThreadPoolExecutor(10) as pool:
        ids = [posted.id for posted in pool.map(channel.post_envelope, envelopes)]
    assert [posted.id for posted in channel.list_results()] == [
        f"R-{index:03}" for index in range(1, 21)
    ]
    assert [channel.read_result(item)[1] for item in ids] == [item.payload for item in envelopes]


def test_key_reuse_with_different_content_is_rejected(channel):
    channel.post_envelope(Envelope("a", "s", b"one", key="k"))
    with pytest.raises(FabError, match="belongs to R-001"):
        channel.post_envelope(Envelope("a", "s", b"two", key="k"))


@pytest.mark.parametrize("renames", [0, 1])
def test_a_killed_post_leaves_no_result_and_can_be_repeated(sandbox, channel, renames):
    assert channel.list_results() == []
    sandbox.run(sys.executable, "-c", KILLED_AT_RENAME, renames, code=-signal.SIGKILL)
    assert channel.list_results() == []
    posted = channel.post_envelope(Envelope("a", "big", b"y" * 5000, key="k"))
    assert channel.read_result("R-001") == (posted, b"y" * 5000)


def test_worktrees_and_the_archive_share_the_bus(repo):
    checkout = Project(repo.root)
    directory = repo.add_change()
    posted = get_channel(create_worktree(checkout, "other"), "ab12").post_envelope(
        Envelope("a", "s")
    )
    directory.rename(directory.parent / "archive" / directory.name)
    assert get_channel(checkout, "ab12").list_results() == [posted]


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"id": 1}'])
def test_a_corrupt_record_is_named(channel, text):
    channel.post_envelope(Envelope("a", "s"))
    (channel.dir / "R-001.json").write_text(text)
    with pytest.raises(BadFileError, match=r"R-001\.json"):
        channel.list_results()
    assert channel.clear_results() == 1
