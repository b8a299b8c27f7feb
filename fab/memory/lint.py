"""Lint checks for the memory files. No finding affects a generated file."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fab.memory.page import HTML_SUFFIXES, MemoryPage, parse_page
from fab.memory.tree import MemoryDirectory

MAX_TOPICS = 12
SOFT_DESCRIPTION_CHARS = 500
MAX_DESCRIPTION_CHARS = 1000
NARRATION_THRESHOLD = 5
MAX_LINES = 400
MAX_BYTES = 15 * 1024

_TRIM = "— trim to a one-liner; detail belongs in the file body"
_BLOCKING = {
    "malformed-fence": "has malformed frontmatter — unclosed frontmatter block (no closing `---`)",
    "malformed-description": "has malformed frontmatter — `description:` value fails "
    "quote-stripping (unterminated quote): {detail}",
    "description-change-id": "`description:` carries a change-id (registry match: {detail}) — "
    "descriptions are routing signals; move citations to the body (FKF §3.2)",
    "description-over-cap": "has a {count}-character `description:` "
    f"(blocking cap: {MAX_DESCRIPTION_CHARS}, soft cap: {SOFT_DESCRIPTION_CHARS}) {_TRIM}",
}
_ADVISORY = {
    "description-length": "has a {count}-character `description:` "
    f"(soft cap: {SOFT_DESCRIPTION_CHARS}) {_TRIM}",
    "missing-description": "has no description: — using H1 and placeholder",
    "narration-density": f"has {{count}} narration markers (threshold: {NARRATION_THRESHOLD}) — "
    "distillation debt; consider /docs-distill-memory",
    "file-size": f"is {{count}} lines / {{kib}}KB (soft cap: ~{MAX_LINES} lines / "
    f"~{MAX_BYTES // 1024}KB) — consider splitting; see /docs-reorg-memory",
    "unsorted-nonempty": "holds {count} staged file(s) — triage into domains "
    "(staging should trend to empty)",
    "broken-link": "links to {detail} — target does not exist",
}
_STRUCTURAL = {
    "width": f"has {{count}} topic files (soft bound: ~{MAX_TOPICS}) — "
    "consider splitting into sub-domains",
    "depth": "is nested {count} levels deep (max: {detail}) — consider flattening",
}

# Whole files are searched as bytes, which lower-case and split several times faster than text.
_STEMS = (b"no longer", b"previously", b"renamed", b"supersed")
_PUNCTUATION = b"""()[]/:,;.!?"'`*"""
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_CITATION = re.compile(rb"\([ \t]*[\w-]+[ \t]*\)")
_PROVENANCE = re.compile(rb"\n[ \t]*\*(?i:introduced by)\*:.*")
_LINK = re.compile(r"\]\((/[^)\s]{0,1000}+)\)")
_CODE = re.compile(
    r"^[ \t]*(?:(`{3,}+)[^`\n]*$|(~{3,}+))(?s:.*?)(?:^[ \t]*(?:\1`*|\2~*)[ \t]*$|\Z)"
    r"|(?<!`)(`++).*?(?<!`)\3(?!`)",
    re.M,
)


@dataclass(frozen=True, order=True)
class LintFinding:
    """A problem in the file or directory at `path`. `kind` selects the message."""

    path: str
    kind: str
    detail: str = ""
    count: int = 0
    size_bytes: int = 0

    @property
    def is_blocking(self) -> bool:
        """Whether the finding fails `--check`."""
        return self.kind in _BLOCKING

    @property
    def is_advisory(self) -> bool:
        """Whether it is a warning in the JSON output, which omits structural findings."""
        return self.kind in _ADVISORY

    def format_message(self) -> str:
        """Return the line that is printed for the finding."""
        template = (_BLOCKING | _ADVISORY | _STRUCTURAL)[self.kind]
        if self.kind == "missing-description" and self.path.lower().endswith(HTML_SUFFIXES):
            template = 'has no <meta name="description"> — using <title> and placeholder'
        text = template.format(count=self.count, detail=self.detail, kib=self.size_bytes // 1024)
        return f"{'✖' if self.is_blocking else '⚠'} {self.path} {text}"

    def to_json(self) -> dict[str, object]:
        """Return the finding as an object of the JSON output."""
        count = {} if self.is_blocking else {"count": self.count}
        optional = {"bytes": self.size_bytes, "detail": self.detail}
        present = {key: value for key, value in optional.items() if value}
        return {"kind": self.kind, "path": self.path, **count, **present}


def lint_memory_tree(
    root: Path, tree: MemoryDirectory, change_ids: Mapping[bytes, str]
) -> list[LintFinding]:
    """Return the sorted findings. `change_ids` maps each change name and id to the id."""
    findings: list[LintFinding] = []
    is_fkf, has_original_layout = tree.root.log, tree.root.has_original_layout
    for directory in (each for each in tree.walk() if not each.is_superseded):
        findings += _check_structure(directory)
        index_path, index = directory.get_path(directory.index_name), directory.index_text
        findings += _check_front_matter(index_path, parse_page(index), change_ids, is_fkf=is_fkf)
        for name, page in directory.topics.items():
            path = directory.get_path(name)
            is_describable = name.lower().endswith((".md", *HTML_SUFFIXES))
            if is_describable and not (page.description.text or has_original_layout):
                findings.append(LintFinding(path, "missing-description"))
            if not name.endswith(".md"):
                continue
            findings += _check_front_matter(path, page, change_ids, is_fkf=is_fkf)
            findings += _check_size(path, page)
            if is_fkf:
                findings += _check_narration(path, page, change_ids)
                findings += _find_broken_links(path, page, root / tree.root.path)
    return sorted(findings)


def _check_structure(directory: MemoryDirectory) -> Iterator[LintFinding]:
    root, parts, topic_count = directory.root, directory.parts, len(directory.topics)
    path = directory.get_path()
    if root.log and parts == ("_unsorted",) and topic_count:
        yield LintFinding(path, "unsorted-nonempty", count=topic_count)
    has_files = topic_count or (root.has_original_layout and directory.reserved)
    if is_deep := len(parts) >= root.max_depth and has_files:
        yield LintFinding(path, "depth", str(root.max_depth), len(parts) + 1)
    is_exempt = root.log and parts in (("_shared",), ("_unsorted",))
    if root.has_original_layout and (is_deep or not parts):
        return
    if topic_count > MAX_TOPICS and not is_exempt:
        yield LintFinding(path, "width", count=topic_count)


def _check_front_matter(
    path: str, page: MemoryPage, change_ids: Mapping[bytes, str], *, is_fkf: bool
) -> Iterator[LintFinding]:
    text = page.description.text
    if page.is_unclosed:
        yield LintFinding(path, "malformed-fence")
    if page.description.is_unterminated:
        yield LintFinding(path, "malformed-description", text)
    if is_fkf and (cited := _find_change_ids(text.encode(errors="replace"), change_ids)):
        yield LintFinding(path, "description-change-id", ", ".join(dict.fromkeys(cited)))
    if is_fkf and len(text) > MAX_DESCRIPTION_CHARS:
        yield LintFinding(path, "description-over-cap", count=len(text))
    elif len(text) > SOFT_DESCRIPTION_CHARS:
        yield LintFinding(path, "description-length", count=len(text))


def _check_size(path: str, page: MemoryPage) -> Iterator[LintFinding]:
    data = page.text.encode()
    line_count = data.count(b"\n") + (not data.endswith(b"\n"))
    if line_count > MAX_LINES or len(data) > MAX_BYTES:
        yield LintFinding(path, "file-size", count=line_count, size_bytes=len(data))


def _check_narration(
    path: str, page: MemoryPage, change_ids: Mapping[bytes, str]
) -> Iterator[LintFinding]:
    body = b"\n" + page.body.encode()
    uncited = _CITATION.sub(b" ", _PROVENANCE.sub(b"\n", body))
    marker_count = sum(map(body.lower().count, _STEMS)) + len(_find_change_ids(uncited, change_ids))
    if marker_count >= NARRATION_THRESHOLD:
        yield LintFinding(path, "narration-density", count=marker_count)


def _find_change_ids(text: bytes, change_ids: Mapping[bytes, str]) -> list[str]:
    words = text.replace("—".encode(), b" ").translate(_TO_SPACES).split()
    return list(filter(None, map(change_ids.get, words)))


def _find_broken_links(path: str, page: MemoryPage, memory_directory: Path) -> list[LintFinding]:
    def find_missing_targets(text: str) -> set[str]:
        targets = set(_LINK.findall(text))
        return {
            target
            for target in targets
            if not os.path.exists(f"{memory_directory}{target.partition('#')[0]}")
        }

    # Finding the code is the slow part, and matters only once some link is broken.
    broken = find_missing_targets(page.body) and find_missing_targets(_CODE.sub(" ", page.body))
    return [LintFinding(path, "broken-link", target) for target in broken]
