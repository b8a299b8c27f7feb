"""The lines that a change adds to and removes from each file."""

import re
from typing import NamedTuple

from supervisor.git import Git

_HUNK_HEADER = re.compile(r"@@ -\S+ \+(\d+)")


class FileDiff(NamedTuple):
    """One changed file. `old_path` is empty if it is added, and `new_path` if it is deleted."""

    old_path: str
    new_path: str
    added_lines: tuple[tuple[int, str], ...] = ()
    """The line number and the text of each added line."""
    removed_lines: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return self.new_path or self.old_path


def read_diff(git: Git, old: str, new: str) -> list[FileDiff]:
    """Return the files that differ between the trees or commits `old` and `new`. Blocks."""
    options = ("-r", "-z", "--raw", "--patch", "--unified=0", "--find-renames", "--no-textconv")
    output = git.run_binary("diff-tree", *options, "--submodule=short", old, new)
    # Undecodable bytes must survive in a path, and must not reach a prompt or a state file.
    records, _, patch = output.partition(b"\0\0")
    fields = iter(records.decode(errors="surrogateescape").split("\0"))
    patches = iter(("\n" + patch.decode(errors="replace")).split("\ndiff --git ")[1:])
    file_diffs = []
    for record in filter(None, fields):
        status, old_path = record.split()[-1][0], next(fields)
        new_path = next(fields) if status == "R" else old_path
        # git prints a change of file type as a deletion and an addition.
        text = next(patches) + ("\n" + next(patches) if status == "T" else "")
        paths = ("" if status == "A" else old_path, "" if status == "D" else new_path)
        file_diffs.append(_parse_patch(*paths, text))
    return file_diffs


def _parse_patch(old_path: str, new_path: str, text: str) -> FileDiff:
    added, removed, line_number = [], [], None
    for line in text.split("\n"):
        if header := _HUNK_HEADER.match(line):
            line_number = int(header[1])
        elif line_number is None or not line.startswith(("+", "-", "\\")):
            line_number = None
        elif line.startswith("+"):
            added.append((line_number, line[1:].removesuffix("\r")))
            line_number += 1
        elif line.startswith("-"):
            removed.append(line[1:].removesuffix("\r"))
    return FileDiff(old_path, new_path, tuple(added), tuple(removed))
