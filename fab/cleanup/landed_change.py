"""The worktree, branch, refs and dispatch logs of one landed change."""

from collections.abc import Iterator, Mapping, Sequence

import anyio

from fab.change.directories import reject_if_worker_running
from fab.change.resolve import Change
from fab.cleanup.items import CleanupItem, ItemKind
from fab.cleanup.landings import Landing, LandingIndex
from fab.config.cascade import load_config
from fab.execution.worktree_lifecycle import run_teardown
from fab.merge.cleanup import find_unlanded_work
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import ChangeMerged, StopCleared
from fab.worktrees.change_sync import remove_exclusions
from fab.worktrees.ignored_change import copy_ignored_change
from fab.worktrees.managed import Worktree
from fab.worktrees.saved_work import save_work
from supervisor import attempt_archive
from supervisor.dispatch_paths import get_dispatch_root
from supervisor.errors import FabError
from supervisor.system import processes
from supervisor.system.watcher import EventWatcher


class LandedChange:
    """What is left of `change`, which has landed as `landing`. Methods block."""

    def __init__(self, change: Change, landing: Landing, index: LandingIndex) -> None:
        self._change, self._landing, self._index = change, landing, index
        self._tree = Worktree(change.project, change.name)
        self._branch_ref = f"refs/heads/{change.name}"
        self._refs_prefix = f"refs/fab/changes/{change.name}/"

    def list_items(
        self, final_commits: Sequence[str], base_branches: set[str]
    ) -> list[CleanupItem]:
        """Return its items. Raise FabError if its worktree must stay, and with it all the rest.

        `final_commits` are those of all landed changes. `base_branches` are still needed.
        """
        change, tree, refs = self._change, self._tree, self._index.refs
        reject_if_worker_running(change, "clean", "wait for it")
        items = []
        if tree.exists:
            if reason := self._find_worktree_use():
                raise FabError(reason)
            items.append(CleanupItem(ItemKind.WORKTREE, str(tree.top_level), change.id))
        reason = ""
        if self._branch_ref in refs:
            reason = self._find_branch_use(final_commits, base_branches)
            items.append(CleanupItem(ItemKind.BRANCH, change.name, change.id, reason))
        if any(ref.startswith(self._refs_prefix) for ref in refs):
            items.append(CleanupItem(ItemKind.REF, self._refs_prefix, change.id, reason))
        if (logs := get_dispatch_root(change.project.root) / change.id).is_dir():
            items.append(CleanupItem(ItemKind.LOGS, str(logs), change.id))
        return items

    def remove_items(self, items: Sequence[CleanupItem]) -> Iterator[CleanupItem]:
        """Remove those of `items` that are not kept. Yield whatever had to be saved first."""
        change, refs = self._change, self._index.refs
        kinds = {item.kind for item in items if not item.kept_reason}
        store = RunStateStore(change.project, change.id, change.name)
        try:
            if not store.state.merge_commit:
                if store.state.stop:
                    store.commit_transition(StopCleared())
                store.commit_transition(ChangeMerged(self._landing.merge_commit))
            if ItemKind.WORKTREE in kinds:
                yield from self._remove_worktree(store.state.synced_digests)
            refs_to_delete = [self._branch_ref] if ItemKind.BRANCH in kinds else []
            if ItemKind.REF in kinds:
                refs_to_delete += [ref for ref in refs if ref.startswith(self._refs_prefix)]
            self._index.delete_refs(refs_to_delete)
            attempt_archive.remove_dispatch_state(change.project.root, change.id)
        finally:
            store.release_claim()

    def _find_worktree_use(self) -> str | None:
        tree = self._tree
        if (tree.git_dir / "locked").exists():
            return f"{tree.top_level} is locked"
        if tree.is_nested or not tree.branch.base:
            return f"`fab run {self._change.id} --land` must first convert {tree.top_level}"
        if pids := processes.find_processes_in_directory(tree.top_level):
            return f"process {pids[0]} is working in {tree.top_level}"
        reason = find_unlanded_work(tree, self._landing.final_commit)
        return reason and f"{tree.top_level}: {reason}"

    def _find_branch_use(self, final_commits: Sequence[str], base_branches: set[str]) -> str:
        name, index = self._change.name, self._index
        for path, branch in index.worktrees.items():
            if branch == name and not (self._tree.exists and path == self._tree.top_level):
                return f"it is checked out in {path}"
        if name in base_branches:
            return "it is the base branch of another change"
        # A final commit is usually rebased when it lands, so only its work is on the target.
        if index.has_unique_commits(index.refs[self._branch_ref], final_commits):
            return "it has commits that did not land"
        return ""

    def _remove_worktree(self, synced: Mapping[str, str]) -> Iterator[CleanupItem]:
        change, tree = self._change, self._tree

        async def tear_down() -> str:
            with EventWatcher() as watcher:
                return await run_teardown(load_config(change.project), watcher, tree, change.id)

        if warning := anyio.run(tear_down):
            raise FabError(warning)
        copy_ignored_change(tree, self._landing.final_commit, synced)
        saved = save_work(tree, self._landing.final_commit)
        for target, paths in ((saved.ref, saved.paths), (saved.directory, saved.moved_paths)):
            if target:
                reason = f"only its worktree had {', '.join(paths[:5])}"
                yield CleanupItem(ItemKind.SAVED, str(target), change.id, reason)
        remove_exclusions(change)
        tree.remove()
