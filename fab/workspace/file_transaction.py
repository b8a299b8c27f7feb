"""Edits to a project's files, buffered in memory and applied all together or not at all."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from supervisor.errors import FabError
from supervisor.storage import files


class FileTransaction:
    """A set of pending edits, which reads observe.

    Nothing is written outside `allowed_roots`, even through a symlink.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.allowed_roots = [root]
        self.pending: dict[Path, str | None] = {}

    def read_file(self, path: Path) -> str | None:
        """Return the text of `path` after the pending edits, or None if it will not exist."""
        if path in self.pending:
            return self.pending[path]
        try:
            return files.read_text(path)
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise self._build_not_a_directory_error(path) from None

    def write_file(self, path: Path, text: str) -> bool:
        """Schedule a write of `text` to `path`. Return True if it changes the file."""
        is_changed = self.read_file(path) != text
        if is_changed:
            self.pending[path] = text
        return is_changed

    def create_file(self, path: Path, text: str) -> bool:
        """Schedule a write only if `path` does not exist. Return True if it was scheduled."""
        return (
            path not in self.pending and not os.path.lexists(path) and self.write_file(path, text)
        )

    def delete_file(self, path: Path) -> None:
        """Schedule the deletion of `path`, and of its directory if that becomes empty."""
        if path.is_file():
            self.pending[path] = None

    def commit(self) -> None:
        """Apply the edits in order. A failure rolls back those already applied."""
        for path in self.pending:
            self._check_writable(path)
        with ExitStack() as undo:
            for path, text in self.pending.items():
                _apply_edit(path, text, undo)
            undo.pop_all()
        for path, text in self.pending.items():
            if text is None:
                with suppress(OSError):
                    path.parent.rmdir()
        self.pending.clear()

    def _check_writable(self, path: Path) -> None:
        real_path = Path(os.path.realpath(path))
        nearest = next(
            candidate for candidate in (path, *path.parents) if os.path.lexists(candidate)
        )
        is_outside = not any(
            real_path.is_relative_to(os.path.realpath(root)) for root in self.allowed_roots
        )
        if is_outside or not nearest.exists():
            link = next(candidate for candidate in (path, *path.parents) if candidate.is_symlink())
            problem = "is outside the project" if is_outside else "does not exist"
            raise FabError(
                f"{link} is a symlink to {os.readlink(link)}, which {problem}; "
                "replace the link with a regular file or directory and try again "
                "(nothing was changed)"
            )
        directory = real_path.parent if nearest == path else nearest
        if not os.access(directory, os.W_OK | os.X_OK):
            raise FabError(
                f"{directory} is read-only; make it writable and try again (nothing was changed)"
            )

    def _build_not_a_directory_error(self, path: Path) -> FabError:
        file_path = next(candidate for candidate in path.parents if candidate.exists())
        return FabError(f"{file_path} is a file, and fab needs a directory there; move it away")


def _apply_edit(path: Path, text: str | None, undo: ExitStack) -> None:
    for directory in reversed([candidate for candidate in path.parents if not candidate.exists()]):
        directory.mkdir(exist_ok=True)
        undo.callback(directory.rmdir)
    old_text = files.read_raw_text(path) if path.exists() else None
    if text is None:
        path.unlink(missing_ok=True)
    elif old_text is None:
        # A new file overwrites no data, so skip the fsync, which is slow for hundreds of files.
        files.write_atomic(path, text, sync=False)
    elif text.startswith(normalized_text := files.normalize_text(old_text)):
        # The old bytes stay as they are: in a .gitignore, `Icon\r` is not `Icon`.
        line_ending = "\r\n" if old_text.partition("\n")[0].endswith("\r") else "\n"
        files.write_atomic(
            path, old_text + text.removeprefix(normalized_text).replace("\n", line_ending)
        )
    else:
        files.write_text(path, text)
    if old_text is None:
        undo.callback(path.unlink)
    else:
        undo.callback(files.write_atomic, path, old_text)
