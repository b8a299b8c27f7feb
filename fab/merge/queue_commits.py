"""Building the commit with which a queued change lands on a given parent."""

from functools import cache

from fab.change.resolve import STATUS_FILE, Change
from fab.change.stages import FINISHED_STATES, StageState
from fab.change.status import TEXT_KEYS, parse_status
from fab.config.docs_roots import build_generated_filter
from fab.merge.queue_entries import QueueEntry, Verdict, VerdictKind
from fab.project import Project
from fab.run_state.model import Stop, StopCode, StoppedError, create_stop
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.history import find_landing, list_unlanded_commits
from fab.worktrees.merging import merge_work, regenerate_memory, touches_memory
from fab.worktrees.record_merge import is_record_file
from fab.worktrees.scratch import lock_scratch_worktree
from supervisor.errors import FabError
from supervisor.storage import files, yaml
from supervisor.storage.yaml.edit import rewrite_document


class CommitBuilder:
    """Builds each commit once, so that a chain keeps its ids while its prefixes land. Blocks."""

    def __init__(self, checkout: Project) -> None:
        self.git = objects.open_repository(checkout)
        self._checkout = checkout
        self._commits: dict[tuple[str, str], str | Verdict] = {}
        self._list_paths = cache(self._read_paths)

    def get_paths(self, entry: QueueEntry) -> frozenset[str]:
        """Return the paths that `entry` writes, but for those whose conflicts need no worker."""
        return self._list_paths(entry.base, entry.commit)

    def find_landing(self, entry: QueueEntry, tip: str) -> str | None:
        """Return the commit of `tip` that already has the work of `entry`, if there is one."""
        return find_landing(self.git, Change(self._checkout, entry.name), entry.commit, tip)

    def merge_entry(self, parent: str, entry: QueueEntry) -> str | Verdict:
        """Return the commit of `entry` on `parent`, or the verdict that it cannot have one."""
        if (key := (parent, entry.commit)) not in self._commits:
            try:
                self._commits[key] = self._build_commit(parent, entry)
            except FabError as error:
                return Verdict(kind=VerdictKind.STOP, stop=create_stop(error))
        return self._commits[key]

    def _read_paths(self, base: str, commit: str) -> frozenset[str]:
        is_generated = build_generated_filter(self._checkout)

        def needs_worker(path: str) -> bool:
            relative = path.removeprefix(self._checkout.prefix)
            return not (is_generated(relative) or is_record_file(relative))

        return frozenset(filter(needs_worker, objects.list_changed_paths(self.git, base, commit)))

    def _build_commit(self, parent: str, entry: QueueEntry) -> str | Verdict:
        git, checkout, tree = self.git, self._checkout, f"{entry.commit}^{{tree}}"
        directory = f"{checkout.prefix}fab/changes/{entry.name}/"
        if entry.base != parent:
            self._require_landed_base(entry, parent)
            tree, conflicts = merge_work(git, checkout, entry.base, entry.commit, parent, directory)
            if conflicts:
                return Verdict(kind=VerdictKind.CONFLICT, commit=parent, conflicts=tuple(conflicts))
        tree = self._skip_shipping(tree, directory + STATUS_FILE)
        message = objects.read_message(git, entry.commit)
        if touches_memory(checkout, objects.list_changed_paths(git, parent, tree)):
            with lock_scratch_worktree(checkout) as scratch:
                scratch.reset(objects.create_commit(git, tree, [parent], message))
                tree = regenerate_memory(scratch) or tree
        return objects.create_signed_commit(git, tree, [parent], message)

    def _skip_shipping(self, tree: str, status_path: str) -> str:
        """Return `tree` with ship and review-pr skipped, which a landed change does not need."""
        if (raw_text := objects.read_file(self.git, tree, status_path)) is None:
            return tree
        source, text = self._checkout.top_level / status_path, files.normalize_text(raw_text)
        if parse_status(text, source).progress[Stage.SHIP] in FINISHED_STATES:
            return tree
        fields = yaml.load_mapping(text, source, TEXT_KEYS)
        for stage in (Stage.SHIP, Stage.REVIEW_PR):
            fields["progress"][stage.value] = StageState.SKIPPED.value
            (fields.get("stage_metrics") or {}).pop(stage.value, None)
        text = rewrite_document(text, fields, source, TEXT_KEYS)
        blob = self.git("hash-object", "-w", "--stdin", stdin=text)
        return objects.edit_tree(
            self.git, tree, [objects.PathChange(status_path, "M", "100644", blob)]
        )

    def _require_landed_base(self, entry: QueueEntry, parent: str) -> None:
        """Raise StoppedError if the change was built on commits that `parent` lacks."""
        branch = entry.branch
        unlanded = list(list_unlanded_commits(self.git, self._checkout, entry.base, parent))
        evidence = "\n".join(f"{commit.id[:10]} {commit.subject}" for commit, _ in unlanded[:20])
        if any(change is None for _, change in unlanded):
            reason = (
                f"its branch was made from commits that are not on {branch}; merge those first, or "
                f"run `git rebase --onto {branch} {entry.base[:12]}` in its worktree"
            )
            raise StoppedError(Stop(code=StopCode.LANDING, reason=reason, evidence=evidence))
        if ids := " ".join(dict.fromkeys(change.id for _, change in unlanded if change)):
            reason = f"it is built on {ids}, which has not landed: `fab run {ids} --land` first"
            raise StoppedError(Stop(code=StopCode.DEPENDENCY, reason=reason, evidence=evidence))
