"""The files that a change will write, and whether two changes would write the same one."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import repeat

from fab.change import globs
from fab.change.declared_paths import read_declared_paths
from fab.change.inferred_paths import infer_paths
from fab.change.markdown import read_document
from fab.change.resolve import Change
from fab.config.docs_roots import DocsRoot, read_valid_roots
from supervisor.errors import BadFileError

MAX_PATTERNS = 2000


class OverlapKind(StrEnum):
    """Whether two write sets can contain the same path."""

    DISJOINT = "disjoint"
    OVERLAP = "overlap"
    UNDECIDABLE = "undecidable"


@dataclass(frozen=True)
class OverlapResult:
    """The result of `check_overlap`.

    `common_path` is a path that both changes may write or, if the result is undecidable, the name
    of the change that mentions no path.
    """

    kind: OverlapKind
    common_path: str = ""


@dataclass(frozen=True)
class WriteSet:
    """Globs relative to the project root, declared or else inferred from the documents.

    Merging regenerates the indexes and logs of `docs_roots`, so changes cannot conflict in them.
    """

    name: str
    patterns: tuple[str, ...]
    is_declared: bool
    docs_roots: tuple[DocsRoot, ...] = ()

    @cached_property
    def files(self) -> frozenset[str]:
        """The literal paths that are not exempt."""
        literal = (text for text in self.patterns if globs.compile_glob(text).is_literal)
        return frozenset(path for path in literal if not self.is_exempt(path))

    @cached_property
    def wildcards(self) -> tuple[globs.Glob, ...]:
        """The patterns that contain a wildcard."""
        return tuple(glob for glob in map(globs.compile_glob, self.patterns) if not glob.is_literal)

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """The literal prefix of each of `wildcards`."""
        return tuple(glob.prefix for glob in self.wildcards)

    def may_overlap(self, other: WriteSet) -> bool:
        """Return False if prefixes prove that no wildcard here matches a path of `other`."""
        prefixes = self.prefixes
        starts = (*other.files, *other.prefixes) if prefixes else ()
        return any(map(str.startswith, starts, repeat(prefixes)))

    @property
    def change_directory(self) -> str:
        """The change's own directory, with a trailing slash."""
        return f"fab/changes/{self.name}/"

    @property
    def exempt_patterns(self) -> tuple[str, ...]:
        """The globs of the change's own directory and of the generated files."""
        generated = (
            f"{globs.escape_glob(root.path)}/{pattern}"
            for root in self.docs_roots
            for pattern in root.generated_patterns
        )
        return (f"{globs.escape_glob(self.change_directory)}**", *generated)

    def is_exempt(self, path: str) -> bool:
        """Return whether `path` is generated or is inside the change's own directory."""
        return path.startswith(self.change_directory) or any(
            root.is_generated(path) for root in self.docs_roots
        )


_DISJOINT = OverlapResult(OverlapKind.DISJOINT)


def read_write_set(change: Change) -> WriteSet:
    """Read the write set of `change`. Raise BadFileError for a malformed declaration."""
    paths = (change.intake_path, change.plan_path)
    documents = [document for document in map(read_document, paths) if document]
    declarations = list(read_declared_paths(change, documents))
    patterns = []
    for source, entries in declarations:
        for line, text in entries:
            try:
                patterns += _expand_entry(change, text)
            except ValueError as error:
                cause = f"the write set's `{text[:80]}` {error}; correct it"
                raise BadFileError(source, cause, line) from None
            if len(patterns) > MAX_PATTERNS:
                cause = (
                    f"the write set is over the limit of {MAX_PATTERNS} patterns; use wider globs"
                )
                raise BadFileError(source, cause, line)
    if not declarations:
        for text in infer_paths(change.project.root, documents):
            with suppress(ValueError):
                patterns += _expand_entry(change, text)
    docs_roots = read_valid_roots(change.project.checkout)
    return WriteSet(change.name, tuple(dict.fromkeys(patterns)), bool(declarations), docs_roots)


def check_overlap(a: WriteSet, b: WriteSet) -> OverlapResult:
    """Look for a path, which need not exist, that is in both sets and exempt in neither."""
    for write_set in (a, b):
        if not (write_set.is_declared or write_set.files or write_set.wildcards):
            return OverlapResult(OverlapKind.UNDECIDABLE, write_set.name)
    for path in _iterate_common_paths(a, b):
        if not (a.is_exempt(path) or b.is_exempt(path)):
            return OverlapResult(OverlapKind.OVERLAP, path)
    return _DISJOINT


def find_paths_outside(allowed: WriteSet, paths: Iterable[str]) -> list[str]:
    """Return the `paths` that `allowed` does not cover. An inferred set allows every path."""

    def is_covered(path: str) -> bool:
        return path in allowed.files or any(glob.matches_path(path) for glob in allowed.wildcards)

    return [
        path
        for path in paths
        if allowed.is_declared and not (is_covered(path) or allowed.is_exempt(path))
    ]


def _iterate_common_paths(a: WriteSet, b: WriteSet) -> Iterator[str]:
    yield from sorted(a.files & b.files)
    if not (a.may_overlap(b) or b.may_overlap(a)):
        return
    for write_set, other in ((a, b), (b, a)):
        for wildcard in write_set.wildcards:
            yield from sorted(filter(wildcard.matches_path, other.files))
    for first in a.wildcards:
        for second in filter(first.may_intersect, b.wildcards):
            # The first search is the same for any two changes, so its result is cached. The
            # second runs only if that result is exempt.
            if path := globs.find_common_path(first.text, second.text):
                yield path
                exempt = (*a.exempt_patterns, *b.exempt_patterns)
                yield from filter(None, [globs.find_common_path(first.text, second.text, exempt)])


def _expand_entry(change: Change, text: str) -> list[str]:
    """Return the globs for the entry `text`. Raise ValueError if it is invalid."""
    if text.startswith("!"):
        raise ValueError("is a negation, which a write set does not support")
    patterns = []
    for choice in globs.expand_braces(globs.compile_glob(text.strip()).text):
        segments = [segment for segment in choice.split("/") if segment not in ("", ".")]
        if ".." in segments or not choice:
            raise ValueError("is not a path inside the project")
        path = "/".join(segments)
        absolute_path = f"{change.project.root}/{path}"
        if choice.endswith("/") or os.path.isdir(absolute_path):
            interpretations = [f"{path}/**".lstrip("/")]
        elif re.search(r"[*?]|.\.", segments[-1]) or os.path.exists(absolute_path):
            interpretations = [path]
        else:
            interpretations = [path, f"{path}/**"]
        # Brackets are also ordinary in names, as in `app/[id]/page.tsx`.
        patterns += interpretations + [
            pattern.replace("[", "[[]") for pattern in interpretations if "[" in pattern
        ]
    return [globs.compile_glob(pattern).text for pattern in patterns]
