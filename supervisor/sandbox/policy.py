"""What a confined command may do, independent of the mechanism that enforces it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

# Inside a sandbox, this variable has the name of its back end.
SANDBOX_VARIABLE = "FAB_SANDBOX"


class Backend(StrEnum):
    """The mechanism that enforces a policy."""

    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "Landlock"
    NONE = "none"


class Access(StrEnum):
    """What a command may do below a path."""

    WRITE = "write"
    READ = "read"
    HIDDEN = "hidden"


@dataclass(frozen=True)
class GitLayout:
    """The git directory of a linked worktree, and the one that all worktrees share."""

    git_dir: Path
    common_dir: Path


@dataclass(frozen=True)
class SandboxPolicy:
    """The limits of one command. A path with no rule is read-only, and the longest match applies.

    For a host, a relative path in `rules` starts at its home directory, and the command runs
    unconfined if bubblewrap does not work there, unless `is_required`. A value of None in
    `environment` unsets that variable. With `git`, the repository's refs are protected.
    """

    backend: Backend
    rules: Mapping[Path, Access] = field(default_factory=dict)
    environment: Mapping[str, str | None] = field(default_factory=dict)
    git: GitLayout | None = None
    memory_limit_bytes: int = 0
    is_required: bool = False
