"""Detecting an intake that is still the template."""

import re
from collections.abc import Iterable

from fab.change.markdown import (
    CODE_SPAN_PATTERN,
    PLACEHOLDER_PATTERN,
    MarkdownLine,
    read_document,
    strip_comments,
)
from fab.change.resolve import Change

_REQUIRED_SECTIONS = ("What Changes", "Why")
_HEADING_OR_FIELD = re.compile(r"#{1,6}\s|\*\*(?:change|created|status)\*\*:", re.I)


def find_placeholders(change: Change) -> list[str]:
    """Return the template placeholders that were left in place of the intake's content.

    They are reported when What Changes, Why, or everything outside Assumptions has placeholders and
    no other text. Braces beside other text, in code and in JSON are never reported.
    """
    intake = read_document(change.intake_path)
    if intake is None:
        return []
    assumptions = set(intake.get_section("Assumptions") or ())
    scopes = [intake.get_section(title) or [] for title in _REQUIRED_SECTIONS]
    scopes.append([line for line in intake.lines if line not in assumptions])
    return list(dict.fromkeys(text for scope in scopes for text in _find_if_unfilled(scope)))


def _find_if_unfilled(lines: Iterable[MarkdownLine]) -> list[str]:
    texts = []
    for line in lines:
        if line.fence is not None:
            return []
        if not _HEADING_OR_FIELD.match(text := strip_comments(line.text)):
            texts.append(text)
    if re.search(r"[^\W_]", PLACEHOLDER_PATTERN.sub("", "\n".join(texts))):
        return []
    prose = "\n".join(CODE_SPAN_PATTERN.sub("", text) for text in texts)
    return [" ".join(placeholder.split()) for placeholder in PLACEHOLDER_PATTERN.findall(prose)]
