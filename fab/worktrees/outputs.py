"""The record of the files in a worktree that are not the change's work.

These are the copies that `run.copy` names and whatever `run.setup` and verification write. The
record is in the state directory, so it holds whatever a worker does to `.gitignore`.
"""

import filecmp
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from fab.worktrees.artifacts import is_artifact_directory
from supervisor.errors import BadFileError
from supervisor.git import Git
from supervisor.storage import files

OUTPUTS_FILE = "outputs.json"
LOCK_FILE = re.compile(r"(\.lock|-lock\.\w+|go\.sum|shrinkwrap\.json)$")


@dataclass
class PendingCommand:
    """A worktree's state before set-up or verification, kept until the outputs are recorded."""

    is_setup: bool
    snapshot: str
    untracked: list[str]


@dataclass
class Outputs:
    """Paths are relative to the worktree's top level. That of a directory ends in a slash."""

    copied: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    setup_base: str = ""
    """The base commit of the worktree when set-up last passed."""
    setup_edits: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    """The content of each tracked file before and after set-up edited or deleted it."""
    verification: list[str] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)
    """Files of the snapshot that verification rewrites, as a formatter does."""
    pending: PendingCommand | None = None

    @property
    def paths(self) -> set[str]:
        return {*self.copied, *self.setup, *self.verification}


def read_outputs(state_directory: Path) -> Outputs:
    """Return the record in `state_directory`, which is empty for a new worktree."""
    path = state_directory / OUTPUTS_FILE
    try:
        data = json.loads(path.read_bytes())
        pending = data.pop("pending")
        return Outputs(**data, pending=pending and PendingCommand(**pending))
    except FileNotFoundError:
        return Outputs()
    except ValueError, TypeError, KeyError, AttributeError:
        remedy = "commit the worktree's edits, remove it with `git worktree remove`, and run again"
        raise BadFileError(path, f"is damaged; {remedy}") from None


def write_outputs(state_directory: Path, outputs: Outputs) -> None:
    """Replace the record in `state_directory`."""
    files.write_state(state_directory / OUTPUTS_FILE, json.dumps(asdict(outputs)) + "\n")


def is_within(path: str, entries: Collection[str]) -> bool:
    """Return True if `path` is one of `entries`, or below one that ends in a slash."""
    separators = (index + 1 for index, character in enumerate(path) if character == "/")
    return path in entries or any(path[:end] in entries for end in separators)


def list_copied_files(top_level: Path, copied: Iterable[str]) -> Iterator[Path]:
    """Yield the files at or below the `run.copy` entries `copied`, except rebuildable ones."""
    for entry in copied:
        if not entry.endswith("/"):
            yield top_level / entry
        elif not is_artifact_directory(top_level / entry):
            yield from (path for path in (top_level / entry).rglob("*") if path.is_file())


def find_duplicates(top_level: Path, paths: Collection[str], originals: Iterable[Path]) -> set[str]:
    """Return those of `paths` that have the content of one of the non-empty files `originals`."""
    by_size: dict[int, list[Path]] = {}
    for original in originals if paths else ():
        with suppress(OSError):
            by_size.setdefault(original.stat().st_size, []).append(original)
    by_size.pop(0, None)
    duplicates = set()
    for path in paths if by_size else ():
        with suppress(OSError):
            candidates = by_size.get((top_level / path).lstat().st_size, ())
            if any(filecmp.cmp(top_level / path, each, shallow=False) for each in candidates):
                duplicates.add(path)
    return duplicates


def read_content(path: Path) -> str | None:
    """Return the bytes of `path` as text that JSON can hold, or None if it is no regular file."""
    return os.fsdecode(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def subtract_edit(git: Git, path: str, before: str, after: str | None) -> str | None:
    """Return the content of `path` without the edit from `before` to `after` that set-up made.

    None means that a worker has deleted the file or replaced it with a link.
    """
    current = read_content(git.cwd / path)
    if current == after:
        return before
    # A package manager writes a lock file as a whole, so a part of it cannot be subtracted.
    if current is None or after is None or LOCK_FILE.search(path):
        return current
    with TemporaryDirectory() as directory:
        sides = [Path(directory, name) for name in ("current", "after", "before")]
        for side, text in zip(sides, (current, after, before), strict=True):
            side.write_bytes(os.fsencode(text))
        merged = git.run("merge-file", "-p", *sides)
    if merged.returncode == 0:
        return merged.stdout
    added = set(after.splitlines()) - set(before.splitlines())
    return "".join(line for line in current.splitlines(True) if line.rstrip("\r\n") not in added)
