import pytest

from fab.worktrees.record_merge import merge_records

BACKLOG = "# Backlog\n\n- [ ] [aaaa] One\n- [ ] [bbbb] Two\n  more\n- [ ] [cccc] Three\n"


def tick_items(text, *ids):
    for item_id in ids:
        text = text.replace(f"[ ] [{item_id}]", f"[x] [{item_id}]")
    return text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_adjacent_ticks_edits_and_additions_are_all_kept(newline):
    ours = tick_items(BACKLOG, "aaaa", "bbbb") + "- [ ] [dddd] Ours\n  more\n"
    theirs = tick_items(BACKLOG, "cccc").replace("Two", "2") + "- [ ] [eeee] Theirs\n  more\n"
    expected = tick_items(BACKLOG, "aaaa", "bbbb", "cccc").replace("Two", "2")
    expected += "- [ ] [eeee] Theirs\n  more\n- [ ] [dddd] Ours\n  more\n"
    sides = (text.replace("\n", newline) for text in (BACKLOG, ours, theirs))
    assert merge_records(*sides) == expected.replace("\n", newline)


def test_two_different_edits_of_one_item_are_both_kept():
    merged = merge_records(BACKLOG, BACKLOG.replace("One", "1"), BACKLOG.replace("One", "First"))
    assert "[aaaa] First\n- [ ] [aaaa] 1\n" in merged


def test_ledger_keeps_additions_once_and_honours_removals():
    a, b, c, d = (f'{{"id":"{key}","name":"{key}-name"}}\n' for key in "abcd")
    assert merge_records(a + b, a + c, a + b + d + c) == a + c + d
