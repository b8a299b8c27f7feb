"""Putting a fresh Meta block into a pull request's body, without touching anything else. No I/O."""

import re

START_MARKER, END_MARKER = "<!-- fab pr-meta:start -->", "<!-- fab pr-meta:end -->"
_HEADING = re.compile(
    r"^[ \t]*(?:##[ \t]+Meta(?:[ \t]+#+)*|Meta[ \t]*\r?\n[ \t]*(?:-+|=+))[ \t]*\r?$", re.M
)
_META_LINE = re.compile(r"\s*$|\||<sub>|\*\*(?:Pipeline|Impact|Issues)")


class UnsupportedBodyError(ValueError):
    """The body cannot be updated without a risk to text that a person wrote."""


def mark_section(section: str) -> str:
    """Return the Meta `section` between its markers."""
    return f"{START_MARKER}\n{section}\n{END_MARKER}"


def replace_meta_block(body: str, block: str, *, must_open_body: bool = True) -> str:
    """Return `body` with the marked `block` in place of its own, or else prepended.

    Raise UnsupportedBodyError, whose message is the reason, for any other layout.
    """
    try:
        _find_block(block, must_open_body=True)
    except UnsupportedBodyError:
        raise UnsupportedBodyError("rendered Meta block is not a valid pr-meta block") from None
    if re.search(r"\r(?!\n)", body):
        raise UnsupportedBodyError("body contains a bare carriage return")
    newline = "\r\n" if re.match(r"[^\n]*\r\n", body) else "\n"
    block = block.replace("\n", newline)
    if START_MARKER in body or END_MARKER in body:
        start, end = _find_block(body, must_open_body=must_open_body)
        return body[:start] + block + body[end:]
    if _HEADING.search(body):
        raise UnsupportedBodyError("unmarked ## Meta section")
    return block + newline * 2 + body if body else block


def _find_block(text: str, *, must_open_body: bool) -> tuple[int, int]:
    """Return the span of the one block of `text`, which must hold nothing but Meta lines."""
    markers = []
    for name, marker, other in (("start", START_MARKER, "end"), ("end", END_MARKER, "start")):
        if marker not in text:
            raise UnsupportedBodyError(f"unpaired pr-meta {other} marker")
        if text.count(marker) > 1:
            raise UnsupportedBodyError(f"duplicate pr-meta {name} marker")
        markers.append(re.search(rf"^{marker}(?=\r?$)", text, re.M))
    start, end = markers
    if not (start and end):
        raise UnsupportedBodyError("pr-meta marker not on its own line")
    if end.start() < start.start():
        raise UnsupportedBodyError("pr-meta end marker precedes start marker")
    _, heading, *lines = re.split(r"\r?\n", text[start.end() : end.start()])
    if heading != "## Meta":
        raise UnsupportedBodyError("pr-meta start marker not followed by ## Meta")
    if not all(map(_META_LINE.match, lines)):
        raise UnsupportedBodyError("pr-meta block contains non-Meta content")
    if must_open_body and text[: start.start()].strip():
        raise UnsupportedBodyError("content above pr-meta block")
    if _HEADING.search(text, end.end()):
        raise UnsupportedBodyError("multiple ## Meta headings")
    return start.start(), end.end()
