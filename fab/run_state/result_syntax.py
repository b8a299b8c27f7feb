"""Parsing of a result file that is not quite YAML, where its meaning is unambiguous. No I/O."""

import json
import re
from contextlib import suppress
from typing import Any

from supervisor.errors import BadFileError
from supervisor.storage import yaml

_MAX_REPAIRED_CHARS = 256 * 1024
_TEXT_KEYS = ("resolved",)
_FENCE_START = re.compile(r"^(`{3,}|~{3,})[ \w]*\n", re.M)
_FENCE = re.compile(rf"{_FENCE_START.pattern}(.*?)^\1[ \t]*$", re.M | re.S)
_ENTRY = re.compile(r"( *(?:- +)?)(?:([A-Za-z_][\w -]{0,40}):(?: +|$))?(.*)")
_BLOCK_HEADER = re.compile(r"[|>][-+\d]* *(?:#.*)?")
_CLOSING_DELIMITERS = {'"': '"', "'": "'", "[": "]", "{": "}"}
_OUTCOME = r"\b(?:status|verdict|must.?fix\w*|block(?:ing|ers?)|critical)\b"
# A repair must not turn one of these into text, nor discard it.
_OUTCOME_KEY = re.compile(rf"{_OUTCOME}\W?:", re.I)
_OUTCOME_WORD = re.compile(rf"{_OUTCOME}|fail|reject|\b(?:not|but|however)\b", re.I)


def load_result_document(text: str, source: object) -> tuple[dict[str, Any], str]:
    """Return the mapping in `text`, and valid YAML for it that has the same line numbers.

    Accepts a code fence, tabs as indentation, and unquoted text that contains YAML syntax.
    Raises BadFileError for `source`, with the line of the original error, for anything else.
    """
    is_repairable = len(text) <= _MAX_REPAIRED_CHARS
    if is_repairable:
        # YAML would read the finding `- #12 is not fixed` as an empty item.
        text = re.sub(r"^( *- +)(#\S.*)", _quote_item, _remove_fence(text, source), flags=re.M)
    try:
        return yaml.load_mapping(text, source, _TEXT_KEYS), text
    except BadFileError:
        if is_repairable:
            with suppress(BadFileError):
                repaired = _quote_invalid_values(text)
                return yaml.load_mapping(repaired, source, _TEXT_KEYS), repaired
        raise


def _quote_item(match: re.Match[str]) -> str:
    return match[1] + json.dumps(match[2], ensure_ascii=False)


def _remove_fence(text: str, source: object) -> str:
    """Return the content of the first code fence, unless the text outside it may be an outcome."""
    # A search from every opening line would take quadratic time if none is closed.
    opening = _FENCE_START.search(text)
    if not (opening and (fence := _FENCE.match(text, opening.start()))):
        return text
    before, after = text[: fence.start(2)], text[fence.end(2) :]
    if _OUTCOME_WORD.search(before + after):
        cause = "has text outside its code fence; write only the YAML, with no fence"
        raise BadFileError(source, cause, before.count("\n"))
    return "\n" * before.count("\n") + fence[2]


def _quote_invalid_values(text: str) -> str:
    """Quote each value or list item that is not valid YAML, with its continuation lines."""
    lines = re.sub(r"^[ \t]+", lambda match: match[0].expandtabs(2), text, flags=re.M).split("\n")
    start = 0
    while start < len(lines):
        entry, end = _ENTRY.match(lines[start]), start + 1
        assert entry
        prefix, key, value = entry.groups()
        if value and (key or "-" in prefix):
            indent = len(prefix) if key else prefix.index("-")
            while end < len(lines) and not lines[end][: indent + 1].strip():
                end += 1
            content = " ".join(filter(None, map(str.strip, [value, *lines[start + 1 : end]])))
            if not _is_valid(lines[start:end]) and _is_free_text(value, content):
                quoted = lines[start][: entry.start(3)] + json.dumps(content, ensure_ascii=False)
                lines[start:end] = [quoted] + [""] * (end - start - 1)
        start = end
    return "\n".join(lines)


def _is_valid(lines: list[str]) -> bool:
    try:
        yaml.load_document("\n".join(lines), "")
    except BadFileError:
        return False
    return True


def _is_free_text(first_line: str, content: str) -> bool:
    """Return False for a block scalar, a value that may be truncated, or one with an outcome."""
    is_closed = _CLOSING_DELIMITERS.get(content[0], "") in content[1:]
    return is_closed and not (_BLOCK_HEADER.fullmatch(first_line) or _OUTCOME_KEY.search(content))
