"""The paths that an intake and a plan mention, as an estimate of what a change will write."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fab.change.globs import MAX_CHARS
from fab.change.markdown import MarkdownDocument

_MEMORY_TOPIC = re.compile(r"\s*[-*+]\s+`?((?!docs/)[\w-]+(?:/[\w-]+){1,2})(?:\.md)?(?:[`: ]|$)")
_SURROUNDING_PUNCTUATION = re.compile(r"""^[("']+|(?::\d[\d,-]*|::.*|#.*|'s)?[)"',.;:!?]*$""")
_PATH = re.compile(r"[\w.@{][\w.*?@+{}\[\](),/~=-]*")
# Without a directory prefix, only a known extension distinguishes a file from `os.path`.
_FILE = re.compile(
    r"(?![A-Z][a-z]+\.js$)[^/]+\.(?:c|cc|cfg|cpp|cs|css|go|h|html|ini|java|jsx?|json|kt|lock|md|mjs"
    r"|php|py|rb|rs|rst|sh|sql|swift|toml|tsx?|txt|vue|xml|ya?ml)|[^/]+/.*\.[A-Za-z]\w{0,9}"
)
_COMMON_FILE_NAMES = frozenset(
    {"intake.md", "plan.md", ".status.yaml", ".history.jsonl"}
    | {"constitution.md", "context.md", "code-quality.md", "code-review.md"}
)


def infer_paths(root: Path, documents: Iterable[MarkdownDocument]) -> list[str]:
    """Return the paths in `documents`. A directory is omitted if a path inside it is named."""
    paths = dict.fromkeys(path for document in documents for path in _extract_paths(root, document))
    directories = {path[: slash.start()] for path in paths for slash in re.finditer("/(?=.)", path)}
    return [
        path
        for path in paths
        if path.rstrip("/") not in directories and path not in _COMMON_FILE_NAMES
    ]


def _extract_paths(root: Path, document: MarkdownDocument) -> Iterator[str]:
    """Yield paths, skipping code blocks and verification commands, which only read files."""
    skipped = set(document.get_section("Verification") or ())
    for line in document.get_section("Affected Memory") or ():
        if topic := _MEMORY_TOPIC.match(line.text):
            yield f"docs/memory/{topic[1]}.md"
            skipped.add(line)
    for line in document.lines:
        if line.fence is None and line not in skipped:
            for index, part in enumerate(line.text.split("`")):
                is_code = index % 2 == 1
                if is_code and os.path.isfile(f"{root}/{part}"):
                    yield part
                elif "/" in part or "." in part:
                    yield from _extract_path_words(root, part if is_code else _strip_markup(part))


def _strip_markup(prose: str) -> str:
    """Remove emphasis, and separate a link's text from its target."""
    return re.sub(r"(?<!\S)[*\[]+|(?<![/*])\*++(?=[\s,:;]|$)|\]\(", " ", prose)


def _extract_path_words(root: Path, text: str) -> Iterator[str]:
    for word in text.split():
        if len(word) <= MAX_CHARS and _PATH.fullmatch(
            word := _SURROUNDING_PUNCTUATION.sub("", word)
        ):
            is_directory = "/" in word and (
                word.endswith(("/", "/*", "/**")) or os.path.isdir(f"{root}/{word}")
            )
            if is_directory or _FILE.fullmatch(word):
                yield word
