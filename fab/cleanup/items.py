"""The unit that `fab clean` lists, removes or keeps."""

from enum import StrEnum
from typing import NamedTuple


class ItemKind(StrEnum):
    """What an item is. Removing a `CHANGE` archives it."""

    WORKTREE = "worktree"
    BRANCH = "branch"
    REF = "ref"
    LOGS = "logs"
    CHANGE = "change"
    SAVED = "saved"
    CACHE = "cache"


class CleanupItem(NamedTuple):
    """`target` is a path, a ref or a name. The item is removed unless it has a `kept_reason`."""

    kind: ItemKind
    target: str
    change: str = ""
    kept_reason: str = ""
