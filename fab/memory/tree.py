"""An in-memory copy of a documentation root, for which each file is read once."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fab.config.docs_roots import ROOTS_KEY, DocsRoot, matches_any_glob
from fab.memory.page import HTML_SUFFIXES, MemoryPage, parse_html_page, parse_page
from fab.project import Project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files

MAX_DEPTH = 100
_HTML_HEAD_BYTES = 1 << 20


@dataclass
class MemoryDirectory:
    """A directory at `parts` below `root`.

    `topics` are the files that get a row, and `reserved` has the text of its indexes and logs; both
    are keyed by file name. `superseded_count` counts the files that are superseded instead.
    """

    root: DocsRoot
    parts: tuple[str, ...]
    is_superseded: bool = False
    topics: dict[str, MemoryPage] = field(default_factory=dict)
    reserved: dict[str, str] = field(default_factory=dict)
    children: list[MemoryDirectory] = field(default_factory=list)
    superseded_count: int = 0

    @property
    def name(self) -> str:
        """The last segment of the path."""
        return self.get_path().rpartition("/")[2]

    @property
    def index_name(self) -> str:
        """The name of the file that is, or will be, this directory's index."""
        names = (self.root.index_file, *self.root.also_accept)
        return next((name for name in names if name in self.reserved), names[0])

    @property
    def index_text(self) -> str:
        """The current text of the index, or ""."""
        return self.reserved.get(self.index_name, "")

    @cached_property
    def indexed_children(self) -> list[MemoryDirectory]:
        """The subdirectories that have an index."""
        if self.is_superseded:
            return []
        if self.root.log and not self.parts:
            return self.children
        if self.root.has_original_layout:
            return [child for child in self.children if len(self.parts) == 1 and child.topics]
        return [
            child
            for child in self.children
            if child.has_content or child.index_text or child.is_superseded
        ]

    @cached_property
    def has_content(self) -> bool:
        """Whether there is a file to list or count in this directory or below it."""
        has_files = bool(self.topics or self.superseded_count)
        return has_files or any(child.has_content for child in self.children)

    def get_path(self, *name: str) -> str:
        """Return the path of this directory, or of `name` in it, relative to the project root."""
        return "/".join((self.root.path, *self.parts, *name))

    def walk(self) -> Iterator[MemoryDirectory]:
        """Yield this directory and all of its descendants."""
        yield self
        for child in self.children:
            yield from child.walk()

    def walk_indexed(self) -> Iterator[MemoryDirectory]:
        """Yield this directory and the descendants that have an index."""
        yield self
        for child in self.indexed_children:
            yield from child.walk_indexed()


def read_memory_tree(project: Project, root: DocsRoot) -> MemoryDirectory:
    """Read `root` of `project`. Raise FabError if it does not exist."""
    if not (project.root / root.path).is_dir():
        remedy = "run `fab sync`" if root.is_memory else f"remove it from {ROOTS_KEY}"
        raise FabError(f"{root.path} not found under {project.root}; create it, or {remedy}")
    return _read_directory(project.root / root.path, MemoryDirectory(root, ()))


def _read_directory(path: Path, directory: MemoryDirectory) -> MemoryDirectory:
    """Fill the empty `directory` from `path`, and return it."""
    if len(directory.parts) > MAX_DEPTH:
        raise BadFileError(path, f"is nested over the limit of {MAX_DEPTH} levels; flatten it")
    root = directory.root
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name.removesuffix(".md")):
        parts = (*directory.parts, entry.name)
        is_directory = entry.is_dir(follow_symlinks=False)
        if entry.name in root.reserved_names and not is_directory:
            text = _read_reserved_file(Path(entry)) if entry.is_file() else ""
            directory.reserved[entry.name] = text
            continue
        if entry.name == ".git" or matches_any_glob(root.exclude, "/".join(parts)):
            continue
        is_superseded = directory.is_superseded or matches_any_glob(
            root.superseded, "/".join(parts)
        )
        if is_directory:
            child = MemoryDirectory(root, parts, is_superseded)
            directory.children.append(_read_directory(Path(entry), child))
        elif _is_topic(entry, root) and is_superseded:
            directory.superseded_count += 1
        elif _is_topic(entry, root):
            directory.topics[entry.name] = _read_topic(entry)
    directory.children.sort(key=lambda child: child.parts)
    return directory


def _is_topic(entry: os.DirEntry[str], root: DocsRoot) -> bool:
    if root.formats.index_lists_all_files:
        return entry.is_file(follow_symlinks=False) and not entry.name.startswith(".")
    return entry.name.endswith(".md")


def _read_reserved_file(path: Path) -> str:
    try:
        return files.read_text(path)
    except BadFileError:
        # fab-kit writes invalid UTF-8 in the title of a domain whose first character is not ASCII.
        if b"Generated by `fab" in (data := path.read_bytes()):
            return files.normalize_text(data.decode(errors="surrogateescape"))
        raise


def _read_topic(entry: os.DirEntry[str]) -> MemoryPage:
    if entry.name.lower().endswith(HTML_SUFFIXES):
        with open(entry, "rb") as file:
            return parse_html_page(file.read(_HTML_HEAD_BYTES).decode(errors="replace"))
    if not (entry.name.endswith(".md") and entry.is_file()):
        return MemoryPage()
    page = parse_page(text := files.read_text(path := Path(entry)))
    if text.startswith("<<<<<<<") or any(line.startswith("<<<<<<<") for line in page.fields):
        line_number = len(re.split("^<<<<<<<", text, flags=re.M)[0].split("\n"))
        raise BadFileError(path, "holds merge-conflict markers; resolve the conflict", line_number)
    return page
