"""The directories that no command should delete recursively."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from fab.guard.command import ShellCommand
from fab.project import Project


class ProtectedPaths:
    """`/` and its entries, HOME, a project's worktrees and `.git`, and all their ancestors."""

    def __init__(self, project: Project | None) -> None:
        self._project = project

    def match_argument(self, command: ShellCommand, word: str) -> str | None:
        """Return the protected directory that `word` names literally, as a glob, or as `DIR/*`."""
        for alternative in _expand_braces(word):
            if path := command.resolve_path(alternative):
                directory, name = os.path.split(path)
                # A link is deleted itself, unless a trailing slash dereferences it.
                is_followed = alternative.endswith(("/", "/.")) or not os.path.islink(path)
                resolved = (
                    os.path.realpath(path)
                    if is_followed
                    else os.path.realpath(directory) + "/" + name
                )
                pattern = Path(re.sub(r"(?:/\.?\*+)+$", "", resolved) or "/").parts
                for root in self._directories:
                    if len(pattern) == len(root.parts) and all(
                        map(_match_component, root.parts, pattern, strict=True)
                    ):
                        return str(root)
        return None

    @cached_property
    def _directories(self) -> list[Path]:
        directories = [Path.home(), *Path("/").iterdir()]
        if project := self._project:
            trees = (project, project.checkout, *project.list_worktrees().values())
            directories += (path for tree in trees for path in (tree.root, tree.top_level / ".git"))
        resolved = [Path(os.path.realpath(directory)) for directory in directories]
        return sorted(
            {ancestor for directory in resolved for ancestor in (directory, *directory.parents)}
        )


def _match_component(name: str, pattern: str) -> bool:
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    return name == pattern or (not is_hidden and fnmatchcase(name, pattern))


def _expand_braces(word: str) -> Iterator[str]:
    """Expand the first pair of braces."""
    if match := re.search(r"\{([^{},]*,[^{}]*)\}", word):
        yield from (
            word[: match.start()] + option + word[match.end() :] for option in match[1].split(",")
        )
    else:
        yield word
