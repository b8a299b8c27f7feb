"""Moving a change's work to another base, and building a base from its dependencies."""

import re
from collections.abc import Collection, Iterable, Iterator

from fab.change.resolve import STATE_FILES
from fab.config.docs_roots import DocsRoot, read_roots
from fab.memory.merge import regenerate_memory_files, resolve_conflict
from fab.project import Project
from fab.worktrees import objects
from fab.worktrees.history import find_change, find_landing, read_commits
from fab.worktrees.managed import Worktree
from fab.worktrees.objects import MergeResult, PathChange
from fab.worktrees.record_merge import is_record_file, merge_records
from supervisor.errors import BadFileError, FabError
from supervisor.git import Git

_MARKER = re.compile(rb"^(<{7,}|>{7,})( |\r?$)", re.M)


class ConflictError(FabError):
    """Merging `commit` leaves `paths` in conflict."""

    def __init__(self, commit: str, paths: list[str]) -> None:
        super().__init__(", ".join(paths))
        self.commit, self.paths = commit, paths


def merge_work(
    git: Git, checkout: Project, base: str, work: str, other: str, change_directory: str = ""
) -> MergeResult:
    """Merge `work` and `other`, which both derive from `base`.

    Conflicts in every root's indexes, the backlog and the archive's ledger are resolved. In
    `change_directory`, `work` decides every conflict, the status and the history.
    """
    merged = objects.merge_trees(git, base, work, other)
    own = {p for p in merged.conflicts if change_directory and p.startswith(change_directory)}
    own |= {change_directory + name for name in STATE_FILES if change_directory}
    resolved = [c for c in objects.diff_trees(git, merged.tree, work) if c.path in own]
    conflicts = []
    roots = read_roots(checkout) if set(merged.conflicts) - own else []
    for path in (path for path in merged.conflicts if path not in own):
        sides = (base, work, other)
        if text := _merge_records(git, checkout, path, sides) or _resolve_generated(
            git, checkout, roots, path, sides
        ):
            blob = git("hash-object", "-w", "--stdin", stdin=text)
            resolved.append(PathChange(path, "M", "100644", blob))
        else:
            conflicts.append(path)
    tree = objects.edit_tree(git, merged.tree, resolved) if resolved else merged.tree
    return MergeResult(tree, conflicts)


def _merge_records(git: Git, checkout: Project, path: str, sides: Iterable[str]) -> str | None:
    if not is_record_file(path.removeprefix(checkout.prefix)):
        return None
    return merge_records(*(objects.read_file(git, side, path) or "" for side in sides))


def _resolve_generated(
    git: Git, checkout: Project, roots: Iterable[DocsRoot], path: str, sides: Iterable[str]
) -> str | None:
    relative_path = path.removeprefix(checkout.prefix)
    root = next((root for root in roots if root.is_generated(relative_path)), None)
    if root is None or not path.startswith(checkout.prefix):
        return None
    try:
        texts = (objects.read_file(git, side, path) or "" for side in sides)
        return resolve_conflict(root, relative_path, *texts)
    except BadFileError:
        return None


def touches_memory(checkout: Project, paths: Iterable[str]) -> bool:
    """Return True if one of `paths` is in a documentation root of the project."""
    prefixes = tuple(f"{checkout.prefix}{root.path}/" for root in read_roots(checkout))
    return any(path.startswith(prefixes) for path in paths)


def regenerate_memory(tree: Worktree) -> str | None:
    """Update the generated memory files of `tree`. Return its new snapshot if any has changed.

    The logs are drawn from git's history, so HEAD must be at the change's commit.
    """
    return tree.capture() if regenerate_memory_files(tree.project) else None


def follow_base(tree: Worktree, tip: str, snapshot: str, upstream: str) -> None:
    """Move the branch's base if somebody has merged `upstream` into it, or rebased it.

    `tip` is the commit that they left, and only a hint: the files in `snapshot` must have the new
    base's edits, or the change's commit would revert them.
    """
    git, base = tree.repository, tree.branch.base
    candidate = git.try_run("merge-base", tip, upstream)
    if candidate and git.is_ancestor(base, tip):
        try:
            candidate = build_base(git, tree.checkout, candidate, [base])
        except ConflictError:
            return
    if candidate in (None, base):
        return
    assert candidate
    merged = objects.merge_trees(git, base, snapshot, candidate)
    edited = set(objects.list_changed_paths(git, tree.branch.head, snapshot))
    resolved = edited.intersection(merged.conflicts)
    missing = {
        *objects.list_changed_paths(git, snapshot, merged.tree),
        *merged.conflicts,
    } - resolved
    if all(path.startswith(tree.change_directory) for path in missing):
        tree.branch.set_base(candidate)


def build_base(git: Git, checkout: Project, root: str, commits: Iterable[str]) -> str:
    """Return a commit that has `root` and the work of each dependency in `commits`.

    Raises ConflictError if they conflict.
    """
    for commit in commits:
        root = _include_commit(git, checkout, root, commit)
    return root


def _include_commit(git: Git, checkout: Project, current: str, commit: str) -> str:
    if git.is_ancestor(commit, current):
        return current
    if git.is_ancestor(current, commit):
        return commit
    [logged] = read_commits(git, "-1", commit)
    change, parents = find_change(checkout, logged), git("rev-parse", f"{commit}^@").split()
    if change and find_landing(git, change, commit, current):
        return current
    if logged.change_id or logged.subject == _BASE_SUBJECT:
        # Its ancestors may have been squashed into `current`, so each is merged by itself.
        for parent in parents:
            current = _include_commit(git, checkout, current, parent)
        if not logged.change_id:
            return current
        base = parents[0]
    else:
        base = git("merge-base", current, commit)
    merged = merge_work(git, checkout, base, current, commit)
    if merged.conflicts:
        raise ConflictError(commit, merged.conflicts)
    return objects.create_commit(git, merged.tree, [current, commit], f"{_BASE_SUBJECT}\n")


_BASE_SUBJECT = "Merge the dependencies of a change"


def find_unresolved_conflicts(
    tree: Worktree, conflicted_tree: str, snapshot: str, paths: Iterable[str], kept: Collection[str]
) -> Iterator[str]:
    """Yield those of `paths` that have conflict markers, or that a worker has not touched.

    git writes no markers into a binary or deleted file, so an untouched one is unresolved unless
    the worker names it in `kept`. `conflicted_tree` is the tree that the worker started from.
    """
    edited = set(objects.list_changed_paths(tree.repository, conflicted_tree, snapshot))
    for path in paths:
        file = tree.top_level / path
        is_resolved = (
            path in edited or path in kept or path.removeprefix(tree.checkout.prefix) in kept
        )
        if not is_resolved or (file.is_file() and _MARKER.search(file.read_bytes())):
            yield path
