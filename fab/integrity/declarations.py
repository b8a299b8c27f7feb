"""The plan's list of the existing tests whose expected behaviour a change alters."""

import re
from collections.abc import Iterable, Iterator

from fab.change import globs
from fab.change.markdown import (
    BULLET_PATTERN,
    PLACEHOLDER_PATTERN,
    MarkdownDocument,
    strip_comments,
)

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)|(?:\*\*|__)([^*`/]+?):?(?:\*\*|__):?$")
_CHANGE_WORD = re.compile(r"chang|edit|alter|modif|updat|remov|delet|exist|integrity|affect", re.I)
_PATH = re.compile(r"`([^`]+)`|([^\s`|,;()\[\]<>\"']+)")
_TASK = re.compile(r"\s*[-*+] \[.\] \**(T\d|A-\d)")
_MIN_REASON_WORDS = 2


def find_declarations(plan: MarkdownDocument | None, paths: Iterable[str]) -> dict[str, str]:
    """Map each of `paths` that `plan` lists with a reason to the text of its entry."""
    entries = [(entry, _list_references(entry)) for entry in _iterate_entries(plan)] if plan else []
    declarations = {}
    for path in paths:
        for entry, references in entries:
            names = [each for each in references if _refers_to(each, path)]
            if names and _has_reason(entry, names):
                declarations[path] = entry
                break
    return declarations


def _iterate_entries(plan: MarkdownDocument) -> Iterator[str]:
    """Yield each list item, table row, subsection or paragraph under a heading on test changes."""
    section_level, entry, is_subsection = 0, "", False
    for line in plan.lines:
        text = PLACEHOLDER_PATTERN.sub("", strip_comments(line.text))
        heading = _HEADING.match(text) if line.fence is None else None
        is_continuation = line.text[:1].isspace() or not (
            BULLET_PATTERN.match(text) or text.startswith("|") or line.fence is not None
        )
        if heading or not (is_subsection or (text and is_continuation)):
            yield entry
            entry = ""
        if heading:
            level, title = len(heading[1] or "#" * 7), heading[2] or heading[3]
            is_subsection = 0 < section_level < level
            if not is_subsection:
                section_level = level if level > 1 and _is_declaration_title(title) else 0
                continue
            text, is_subsection = title, bool(re.search(r"/|\.\w", title))
        if section_level and not _TASK.match(text):
            bullet = BULLET_PATTERN.match(text)
            entry = f"{entry} {text[bullet.end() if bullet else 0 :]}".strip()
    yield entry


def _is_declaration_title(title: str) -> bool:
    words = re.findall(r"[a-z]+", title.lower())
    mentions_tests = any(word in ("test", "tests", "tested") for word in words)
    return mentions_tests and (words == ["tests"] or bool(_CHANGE_WORD.search(title)))


def _list_references(entry: str) -> list[str]:
    words = (quoted or plain for quoted, plain in _PATH.findall(entry))
    unstyled = (re.sub(r"^\*\*(.*?):?\*\*[:.]?$", r"\1", word) for word in words)
    return [re.split(r"[:#]", word)[0].rstrip(".").removeprefix("./") for word in unstyled]


def _refers_to(reference: str, path: str) -> bool:
    """A reference is the path or its end, a directory, or a glob. A plain word is none of these."""
    if not re.search(r"[/.]", reference) or not re.search(r"\w", reference):
        return reference == path
    if f"/{path}".endswith(f"/{reference}") or f"/{reference.strip('/')}/" in f"/{path}":
        return True
    try:
        return "*" in reference and globs.compile_glob(f"**/{reference}").matches_path(path)
    except ValueError:
        return False


def _has_reason(entry: str, references: list[str]) -> bool:
    for reference in dict.fromkeys(references):
        entry = entry.replace(reference, "/")
    prose = " ".join(word for word in entry.split() if not re.search(r"/|\.\w", word))
    # Scripts without spaces between words count by characters.
    return len(re.findall(r"[A-Za-z0-9]+|[^\W_]", prose)) >= _MIN_REASON_WORDS
