"""The Meta block's markers, and `pr-sync`."""

import json

import pytest

from fab.ship.meta_block import END_MARKER as END
from fab.ship.meta_block import START_MARKER as START
from fab.ship.meta_block import UnsupportedBodyError, mark_section, replace_meta_block

OLD, NEW = mark_section("## Meta\n\n| old |"), mark_section("## Meta\n\n| new |")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", NEW),
        ("Text", f"{NEW}\n\nText"),
        (f"\n{OLD}\n\nText \n", f"\n{NEW}\n\nText \n"),
        (f"{OLD}\n".replace("\n", "\r\n") + "a\nb", f"{NEW}\n".replace("\n", "\r\n") + "a\nb"),
    ],
)
def test_only_the_block_changes(body, expected):
    assert replace_meta_block(body, NEW) == expected


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("## Meta ##\n", "unmarked ## Meta section"),
        ("Meta\n---\n", "unmarked ## Meta section"),
        (f"Text\n{OLD}", "content above pr-meta block"),
        (f"{OLD}\n## Meta", "multiple ## Meta headings"),
        (f"{START}\n## Meta\nMy note\n{END}", "contains non-Meta content"),
        ("a\rb", "bare carriage return"),
        (f"{START}\n## Meta", "unpaired pr-meta start marker"),
        (f"{OLD}\n{END}", "duplicate pr-meta end marker"),
        (f"{END}\n{START}", "precedes"),
        (f"{OLD} text", "not on its own line"),
    ],
)
def test_other_layouts_are_refused(body, reason):
    with pytest.raises(UnsupportedBodyError, match=reason):
        replace_meta_block(body, NEW)


def test_pr_sync_edits_once_and_only_on_the_branch_of_the_change(repo):
    name, reply = repo.add_change().name, repo.base / "reply.json"
    repo.write_file("fab/.fab-version", "2.35.3\n")
    repo.write_file(reply, json.dumps({"body": "Text", "state": "OPEN"}))
    repo.write_script(
        "gh", f"case $1$2 in prview) cat {reply};; predit) cat >{repo.base}/body;; esac"
    )
    arguments = ("pr-sync", "ab12", "--type", "fix")
    assert "does not match" in repo.run_fab(*arguments, code=1).stderr
    repo.run_git("checkout", "-qb", name)
    assert repo.get_output(*arguments) == "PR meta refreshed"
    body = repo.read_file(repo.base / "body")
    assert body.startswith(f"{START}\n## Meta\n") and body.endswith(f"→ ship\n{END}\n\nText")
    repo.write_file(reply, json.dumps({"body": body, "state": "OPEN"}))
    assert repo.get_output(*arguments) == "PR meta already current — no edit"
