"""A three-way merge of lines that, unlike git's, can keep both sides' insertions at one index."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

type ConflictPolicy = Literal["fail", "keep-insertions", "keep-all"]


class _Edit(NamedTuple):
    start: int
    end: int
    lines: tuple[str, ...]


def merge_lines(base: str | None, ours: str, theirs: str, policy: ConflictPolicy) -> str:
    """Apply the edits of both sides to `base`, or to their common lines if `base` is None.

    Raise ValueError for edits that `policy` does not keep: "fail" keeps none that start at one
    line or overlap, and "keep-insertions" none that overlap.
    """
    sides = ours.split("\n"), theirs.split("\n")
    if base is None:
        matches = SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks()
        base_lines = [line for start, _, size in matches for line in sides[0][start : start + size]]
    else:
        base_lines = base.split("\n")
    edits = dict.fromkeys(edit for side in sides for edit in _list_edits(base_lines, side))
    merged: list[str] = []
    position, previous_start = 0, -1
    for start, end, lines in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        is_overlap = start < position and policy != "keep-all"
        if is_overlap or (start == previous_start and policy == "fail"):
            raise ValueError("has conflicting edits to hand-written text")
        merged += [*base_lines[position:start], *lines]
        position, previous_start = max(position, end), start
    return "\n".join((*merged, *base_lines[position:]))


def _list_edits(base: list[str], side: list[str]) -> Iterator[_Edit]:
    opcodes = SequenceMatcher(None, base, side, autojunk=False).get_opcodes()
    for tag, start, end, side_start, side_end in opcodes:
        if tag != "equal":
            yield _Edit(start, end, tuple(side[side_start:side_end]))
