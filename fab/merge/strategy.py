"""What a run does with a change that has finished its stages."""

from enum import Enum, auto
from typing import Protocol

from anyio import to_thread

from fab.change.resolve import Change
from fab.execution.context import ChangeContext
from fab.merge.origin import publish_if_pushed
from fab.stage import Stage
from fab.worktrees.managed import Worktree
from fab.worktrees.uncommitted_files import drop_uncommitted_files


class MergeOutcome(Enum):
    MERGED = auto()
    UNMERGED = auto()
    NEEDS_REWORK = auto()
    """The change must pass stages again, and is then offered again."""


class MergeStrategy(Protocol):
    """A way to take a change's final commit to its target."""

    @property
    def is_remote(self) -> bool:
        """Whether a forge merges, so that even a change with no work left must be offered."""

    async def merge_change(self, context: ChangeContext, tree: Worktree) -> MergeOutcome:
        """Merge the change of `context`, or raise StoppedError."""

    def release_merge_lock(self, change_id: str) -> None:
        """Release the lock or the queue position that a change keeps during its rework."""


class KeepBranch:
    """Leaves the branch for the user to merge."""

    is_remote = False

    async def merge_change(self, context: ChangeContext, tree: Worktree) -> MergeOutcome:
        if not tree.exists or context.state.merge_commit:
            return MergeOutcome.UNMERGED
        if context.run.options.until.position < Stage.SHIP.position:
            original = Change(tree.checkout, context.change.name)
            await to_thread.run_sync(drop_uncommitted_files, original, tree)
        elif not await to_thread.run_sync(publish_if_pushed, context, tree):
            return MergeOutcome.NEEDS_REWORK
        return MergeOutcome.UNMERGED

    def release_merge_lock(self, change_id: str) -> None:
        return None
