"""The documentation roots of `docs_index.roots`, and which of their files are generated."""

import glob
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from itertools import permutations
from typing import Any

from fab.config.cascade import read_config
from fab.formats import Formats, get_formats
from fab.project import Project
from supervisor.errors import BadFileError

MEMORY_DIR = "docs/memory"
INDEX_FILE, LOG_FILE, SEED_FILE = "index.md", "log.md", "log.seed.md"
ROOTS_KEY = "docs_index.roots"
_TYPE_NAMES = {str: "text", bool: "true or false", int: "a whole number", tuple: "a list of text"}


@dataclass(frozen=True)
class DocsRoot:
    """An entry of `docs_index.roots`, with the `formats` that the project's pin selects."""

    formats: Formats
    path: str = ""
    index_file: str = INDEX_FILE
    also_accept: tuple[str, ...] = ()
    log: bool = False
    max_depth: int = 3
    superseded: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    nav_note: str = ""

    @property
    def is_memory(self) -> bool:
        """Whether the root index is the Memory Index, which lists only domains."""
        has_default_names = self.index_file == INDEX_FILE and not self.also_accept
        return self.path == MEMORY_DIR and self.log and has_default_names

    @property
    def has_default_layout(self) -> bool:
        """Whether this is docs/memory as without configuration, whose rows are left unescaped."""
        return self.is_memory and not self.superseded

    @property
    def has_original_layout(self) -> bool:
        """Whether only domains and sub-domains have an index, as before `docs-index`."""
        return self.has_default_layout and self.formats.index_command == "memory-index"

    @property
    def reserved_names(self) -> tuple[str, ...]:
        """The names of the files that are never a row."""
        return (self.index_file, *self.also_accept, *((LOG_FILE, SEED_FILE) if self.log else ()))

    @property
    def generated_patterns(self) -> tuple[str, ...]:
        """Root-relative globs of the indexes and logs. They disregard `exclude`."""
        directories = ("*/", "*/*/") if self.has_original_layout else ("*/**/",)
        index_names = tuple(map(glob.escape, (self.index_file, *self.also_accept)))
        names = (*index_names, LOG_FILE) if self.log else index_names
        return (*index_names, *(directory + name for directory in directories for name in names))

    def contains_path(self, path: str) -> bool:
        """Return whether the project-relative `path` is below this root."""
        return path.startswith(f"{self.path}/")

    def is_generated(self, path: str) -> bool:
        """Return whether the project-relative `path` is an index or a log of this root."""
        relative_path = path.removeprefix(f"{self.path}/")
        *parts, name = relative_path.split("/")
        if not self.contains_path(path) or (self.has_original_layout and len(parts) > 2):
            return False
        prefixes = ("/".join(parts[: count + 1]) for count in range(len(parts)))
        if any(matches_any_glob(self.exclude, prefix) for prefix in prefixes):
            return False
        is_log = self.log and name == LOG_FILE and bool(parts)
        return is_log or name in (self.index_file, *self.also_accept)


def matches_any_glob(patterns: Iterable[str], path: str) -> bool:
    """Return whether one of `patterns` matches the root-relative `path`."""
    return any(_compile_glob(pattern).match(path) for pattern in patterns)


@cache
def _compile_glob(pattern: str) -> re.Pattern[str]:
    """Compile `pattern`, in which `\\` escapes a character and `a/**` also matches `a`."""
    pattern = re.sub(r"\\(.)", lambda match: glob.escape(match[1]), pattern.replace("[^", "[!"))
    alternatives = (pattern, pattern.removesuffix("/**"))
    return re.compile(
        "|".join(glob.translate(each, recursive=True, include_hidden=True) for each in alternatives)
    )


def read_roots(project: Project) -> list[DocsRoot]:
    """Return the roots of `project`, by default docs/memory. Raise BadFileError if invalid."""
    formats = get_formats(project)
    try:
        roots = [_parse_root(formats, entry) for entry in read_config(project).get(ROOTS_KEY) or ()]
        for outer, inner in permutations(roots, 2):
            if outer.contains_path(f"{inner.path}/"):
                raise ValueError(f'overlapping paths "{outer.path}" and "{inner.path}"')
    except ValueError as error:
        raise BadFileError(project.config_path, f"{ROOTS_KEY}: {error}; correct it") from None
    return roots or [DocsRoot(formats, MEMORY_DIR, log=True)]


def read_valid_roots(project: Project) -> tuple[DocsRoot, ...]:
    """Return the roots of `project`, or none if its configuration is invalid."""
    try:
        return tuple(read_roots(project))
    except BadFileError:
        return ()


def build_generated_filter(project: Project) -> Callable[[str], bool]:
    """Return a predicate for whether a project-relative path is an index or log of some root."""
    roots = read_roots(project)
    return lambda path: any(root.is_generated(path) for root in roots)


def _parse_root(formats: Formats, entry: Mapping[str, Any]) -> DocsRoot:
    values: dict[str, Any] = {}
    for field in fields(DocsRoot)[1:]:
        if (value := entry.get(field.name)) in (None, ""):
            continue
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = tuple(value)
        if type(value) is not type(field.default):
            raise ValueError(f"{field.name} must be {_TYPE_NAMES[type(field.default)]}")
        values[field.name] = value or field.default
    path = posixpath.normpath(values.get("path", ""))
    if path.split("/")[0] in ("", ".", ".."):
        raise ValueError(f'path "{values.get("path", "")}" must be a directory in the project')
    root = DocsRoot(formats, **values | {"path": path})
    for name in (root.index_file, *root.also_accept):
        if "/" in name or not name.endswith(".md") or (root.log and name in (LOG_FILE, SEED_FILE)):
            raise ValueError(f'"{name}" is not usable as an index; expected a name like index.md')
    return root
