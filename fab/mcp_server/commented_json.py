"""Edits JSON with comments, which Gemini CLI accepts, by splicing. No I/O."""

import json
import re
from collections.abc import Sequence

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//.*|/\*[\s\S]*?(?:\*/|\Z)')
_SEPARATORS = re.compile(r"[\s,:]*")


def blank_comments(text: str) -> str:
    """Return `text` with spaces in place of its comments, so that offsets and lines are equal."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)


def set_member(text: str, keys: Sequence[str], value: object) -> str:
    """Return the valid document `text` with `value` at the path `keys`, creating its parents."""
    if not blank_comments(text).strip():
        text += "\n{}\n"
    blanked = blank_comments(text)
    start = end = blanked.index("{")
    for depth, key in enumerate(keys, 1):
        members = _find_members(blanked, start)
        if key not in members:
            for inner_key in reversed(keys[depth:]):
                value = {inner_key: value}
            indentation, comma = "  " * depth, "," if members else ""
            member = f"\n{indentation}{json.dumps(key)}: {json.dumps(value)}{comma}"
            return text[: start + 1] + member + text[start + 1 :]
        start, end = members[key]
    return text[:start] + json.dumps(value) + text[end:]


def _find_members(text: str, start: int) -> dict[str, tuple[int, int]]:
    """Return the span of each value of the object at the offset `start`, by key."""

    def skip_separators(offset: int) -> int:
        match = _SEPARATORS.match(text, offset)
        return match.end() if match else offset

    decoder, members, end = json.JSONDecoder(), {}, start + 1
    while text[key_start := skip_separators(end)] != "}":
        key, key_end = decoder.raw_decode(text, key_start)
        end = decoder.raw_decode(text, value_start := skip_separators(key_end))[1]
        members[key] = value_start, end
    return members
