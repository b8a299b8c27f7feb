"""Merging two versions of an index or a log, so that regeneration finds both sides' content."""

import re
from dataclasses import replace

from fab.memory.blocks import GENERATED_NAME, MANUAL_NAMES, find_block, format_block
from fab.memory.index import render_header
from fab.memory.line_merge import ConflictPolicy, merge_lines
from fab.memory.log import parse_log, render_log
from fab.memory.page import MemoryPage, PageDescription, parse_page

_CONFLICT = re.compile(
    r"^<{7}(?: .*)?\n((?s:.*?))(?:^\|{7}(?: .*)?\n((?s:.*?)))?^={7}\n((?s:.*?))^>{7}(?: .*)?$\n?",
    re.M,
)


def split_conflict_sides(text: str) -> list[str]:
    """Return `text`, or both of its versions if it contains conflict markers."""
    if "<<<<<<<" not in text:
        return [text]
    return [_CONFLICT.sub(r"\1", text), _CONFLICT.sub(r"\3", text)]


def merge_logs(ours: str, theirs: str, command: str) -> str:
    """Return a log with the entries of both sides, whose notice names `command`."""
    title = parse_page(ours or theirs).title.removeprefix("Log — ")
    return render_log(title, parse_log(ours) + parse_log(theirs), command)


def merge_indexes(base: str, ours: str, theirs: str) -> str:
    """Merge generated indexes; a side that lacks the file is "".

    If both sides changed the description, the result contains both. Raise ValueError if both
    changed one line of the manual block.
    """
    if not (ours and theirs):
        return ours or theirs
    pages = [parse_page(text) for text in (base, ours, theirs)]
    bodies = [re.sub(r"\A\s*# .*\n?|\A\n", "", page.body) for page in pages]
    return _merge_headers(*pages) + _merge_parts(
        bodies, MANUAL_NAMES, inside="keep-insertions", outside="keep-all"
    )


def merge_accepted_indexes(base: str, ours: str, theirs: str) -> str:
    """Merge a user's file with a generated block. Raise ValueError for a conflict outside it."""
    return _merge_parts([base, ours, theirs], (GENERATED_NAME,), inside="keep-all", outside="fail")


def _merge_parts(
    texts: list[str], names: tuple[str, ...], *, inside: ConflictPolicy, outside: ConflictPolicy
) -> str:
    """Merge the block `names` of the base, our and their `texts`, and separately the rest."""
    blocks = [find_block(text, *names) for text in texts]
    base, ours, theirs = (
        block.before + format_block(names[0], "") + block.after if block else text
        for block, text in zip(blocks, texts, strict=True)
    )
    frame = merge_lines(base or None, ours, theirs, outside)
    if not (sides := [block for block in blocks[1:] if block]):
        return frame
    base_content = blocks[0].content if blocks[0] else None
    content = merge_lines(base_content, sides[0].content, sides[-1].content, inside)
    block_text = format_block(sides[0].name, content)
    before, placeholder, after = frame.partition(empty := format_block(names[0], ""))
    if not placeholder:
        raise ValueError(f"has a {names[0]} block that one side removed")
    return before + block_text + after.replace(empty, "")


def _merge_headers(base: MemoryPage, ours: MemoryPage, theirs: MemoryPage) -> str:
    def list_changed_values(before: str, *sides: str) -> list[str]:
        return [side for side in dict.fromkeys(sides) if side and side != before] or [before]

    descriptions = list_changed_values(
        *(page.description.escaped_text for page in (base, ours, theirs))
    )
    longest = max(descriptions, key=len)
    text = (
        longest
        if all(description in longest for description in descriptions)
        else "; ".join(descriptions)
    )
    fields = theirs.fields if ours.fields == base.fields else ours.fields
    fields += tuple(line for line in theirs.fields if line not in (*fields, *base.fields))
    merged = replace(ours, description=PageDescription(text, '"'), fields=fields)
    return render_header(merged, list_changed_values(base.title, ours.title, theirs.title)[0])
