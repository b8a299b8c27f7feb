"""The expected contents of a root's generated files, compared with those on disk."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

from fab.config.docs_roots import LOG_FILE, SEED_FILE
from fab.memory import conflicts
from fab.memory.blocks import GENERATED_NAME, MANUAL_NAMES, find_block
from fab.memory.history import ChangeRegistry, FileHistory, generate_log_entries, read_file_commits
from fab.memory.index import get_index_title, is_hand_written, render_index
from fab.memory.log import parse_log, render_log
from fab.memory.losses import ContentLoss, find_content_losses
from fab.memory.page import MemoryPage, parse_page
from fab.memory.tree import MemoryDirectory
from fab.project import Project
from supervisor.errors import BadFileError
from supervisor.storage import files


@dataclass(frozen=True)
class FileUpdate:
    """The old and new text of a generated file. `path` is relative to the project root.

    `new` is None if the file is obsolete. `is_adoption` is set for the first generation over a
    hand-written index.
    """

    path: str
    old: str
    new: str | None
    losses: tuple[ContentLoss, ...] = ()
    is_adoption: bool = False

    def write_file(self, project: Project) -> Path:
        """Write the new text or remove the file, and return the absolute path."""
        if self.new is None:
            (project.root / self.path).unlink()
        else:
            files.write_text(project.root / self.path, self.new)
        return project.root / self.path


def compute_updates(
    project: Project,
    tree: MemoryDirectory,
    registry: ChangeRegistry,
    *,
    rebuild: bool = False,
    read_commits: Callable[[Project, str], FileHistory] = read_file_commits,
) -> list[FileUpdate]:
    """Return the outdated indexes and logs. `rebuild` discards existing log entries."""
    root, directories = tree.root, list(tree.walk_indexed())
    pages = {directory.parts: _parse_index(project, directory) for directory in directories}
    read_history = cache(partial(read_commits, project, root.path))
    updates = []
    for directory in directories:
        updates.append(_compute_index_update(project, directory, pages))
        if directory.is_superseded:
            updates += _list_obsolete_files(project, directory)
        elif root.log and directory.parts:
            old = directory.reserved.get(LOG_FILE, "")
            sides = [] if rebuild else conflicts.split_conflict_sides(old)
            entries = [entry for side in sides for entry in parse_log(side)]
            entries += list(generate_log_entries(directory, entries, read_history(), registry))
            entries += parse_log(directory.reserved.get(SEED_FILE, ""))
            title = get_index_title(directory.name, pages[directory.parts])
            new = render_log(title, entries, root.formats.index_command) if entries else old
            updates.append(FileUpdate(directory.get_path(LOG_FILE), old, new))
    if root.has_original_layout:
        updates.sort(key=lambda update: update.path * update.path.endswith(f"/{LOG_FILE}"))
    return [update for update in updates if update.old != update.new]


@contextmanager
def _name_invalid_file(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadFileError(path, f"{error}; correct it") from None


def _parse_index(project: Project, directory: MemoryDirectory) -> MemoryPage:
    """Parse the index of `directory`, with any conflict markers in generated text resolved."""
    text = directory.index_text
    if len(sides := conflicts.split_conflict_sides(text)) == 1:
        return parse_page(text)
    if directory.index_name != directory.root.index_file:
        # The generated block is about to be replaced, and markers outside it are the user's.
        return parse_page(text)
    with _name_invalid_file(project.root / directory.get_path(directory.index_name)):
        return parse_page(conflicts.merge_indexes("", *sides))


def _compute_index_update(
    project: Project, directory: MemoryDirectory, pages: Mapping[tuple[str, ...], MemoryPage]
) -> FileUpdate:
    def is_missing(target: str) -> bool:
        if target.startswith(("/", "../", "#", "mailto:")) or "://" in target:
            return False
        names = (target, unquote(target.partition("#")[0]))
        return not any(os.path.exists(project.root / directory.get_path(name)) for name in names)

    path, old = directory.get_path(directory.index_name), directory.index_text
    with _name_invalid_file(project.root / path):
        new = render_index(directory, pages, is_missing)
    if old == new:
        return FileUpdate(path, old, new)
    losses = find_content_losses(path, old, new, is_missing, is_root=not directory.parts)
    return FileUpdate(path, old, new, tuple(losses), is_hand_written(old))


def _list_obsolete_files(project: Project, superseded: MemoryDirectory) -> Iterator[FileUpdate]:
    """Yield the removal of what was generated in and below `superseded`, except its own index."""
    for directory in superseded.walk():
        for name, text in directory.reserved.items():
            path = directory.get_path(name)
            if name == SEED_FILE or (directory is superseded and name == directory.index_name):
                continue
            with _name_invalid_file(project.root / path):
                generated = find_block(text, GENERATED_NAME)
                manual = find_block(text, *MANUAL_NAMES)
            manual_lines = manual.content.strip().split("\n") if manual else []
            has_manual_content = any(
                line and not line.startswith("<!-- Hand-managed") for line in manual_lines
            )
            if generated:
                yield FileUpdate(path, text, generated.before + generated.after)
            elif "Generated by `fab " in text and not has_manual_content:
                yield FileUpdate(path, text, None)
