"""Comparing each landed commit with the final commit of its change, which passed review.

Most pairs have equal patches, which one git process shows for hundreds of them. For the others the
merge is repeated, and its result is compared with what has landed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import batched

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import Inventory
from fab.change.resolve import Change
from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.config.docs_roots import build_generated_filter
from fab.run_state.model import RunState
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.history import find_landing, read_commits
from fab.worktrees.record_merge import is_record_file
from supervisor.git import Git
from supervisor.text import truncate_line

_BATCH_SIZE = 500
# The lines of a patch that a clean rebase changes.
_POSITION_LINE = re.compile(rb"^(index \w+\.\.\w+|@@ .*)", re.M)

type PathFilter = Callable[[str], bool]


def find_unreviewed_landings(inventory: Inventory) -> Iterator[Finding]:
    """Yield a finding for each change whose work on the target is not what passed review."""
    git, is_work = inventory.git, _build_work_filter(inventory)
    finished = {
        key: run_state
        for key, run_state in inventory.run_states.items()
        if inventory.target and run_state.final_commit and "." not in key
    }
    commits = (c for each in finished.values() for c in (each.final_commit, each.merge_commit))
    existing = _filter_existing_commits(git, filter(None, commits))
    pairs: dict[str, tuple[str, str]] = {}
    for key, run_state in finished.items():
        final = run_state.final_commit
        if not (landed := _find_landed_commit(inventory, key, existing)):
            continue
        if run_state.name not in inventory.change_names and landed not in inventory.recent_commits:
            continue
        if landed == final:
            yield from _find_added_commits(inventory, key, run_state, is_work)
        elif final in existing:
            pairs[key] = final, landed
        elif landed != run_state.merge_commit and landed in inventory.recent_commits:
            message = f"{landed[:12]} cannot be compared, since git has pruned the reviewed commit"
            remedy = f"review it with `git show {landed[:12]}`"
            yield Finding(FindingKind.UNVERIFIABLE_LANDING, key, message, remedy)
    digests = _compute_patch_digests(inventory, {c for p in pairs.values() for c in p}, is_work)
    for key, (final, landed) in pairs.items():
        # An ancestor is an earlier version of a change that was reopened after it had landed.
        if digests[final] == digests[landed] or git.is_ancestor(landed, final):
            continue
        merged = objects.merge_trees(git, f"{final}^", f"{landed}^", final)
        differing = objects.list_changed_paths(git, merged.tree, landed)
        if paths := sorted(set(filter(is_work, (*merged.conflicts, *differing)))):
            comparison = f"git range-diff {final[:12]}^! {landed[:12]}^!"
            yield _create_finding(key, landed, paths, comparison)


def _build_work_filter(inventory: Inventory) -> PathFilter:
    """Return a predicate that rejects the paths which landing itself rewrites."""
    is_generated = build_generated_filter(inventory.project)

    def is_work(path: str) -> bool:
        path = path.removeprefix(inventory.project.prefix)
        return not (path.startswith("fab/changes/") or is_record_file(path) or is_generated(path))

    return is_work


def _filter_existing_commits(git: Git, commits: Iterable[str]) -> set[str]:
    listing = "".join(f"{commit}\n" for commit in commits)
    lines = git("cat-file", "--batch-check", stdin=listing).splitlines() if listing else []
    return {line.split()[0] for line in lines if " commit " in line}


def _find_landed_commit(inventory: Inventory, key: str, existing: set[str]) -> str | None:
    run_state = inventory.run_states[key]
    if run_state.merge_commit in inventory.target_commits:
        return run_state.merge_commit
    if landed := inventory.commits_by_trailer.get(key):
        return landed
    change = Change(inventory.project, run_state.name)
    # A squash merge has no trailer, but brings the finished status to the checkout.
    if run_state.final_commit in existing and change.name in inventory.change_names:
        with inventory.report_read_errors(key):
            if read_status(change).progress[Stage.HYDRATE] in FINISHED_STATES:
                return find_landing(inventory.git, change, run_state.final_commit, inventory.target)
    # A pull request is merged into origin's branch, which the local one may be behind.
    return run_state.merge_commit if run_state.merge_commit in existing else None


def _find_added_commits(
    inventory: Inventory, key: str, run_state: RunState, is_work: PathFilter
) -> Iterator[Finding]:
    """Yield the commits that were made on the branch after its review, and merged with it."""
    git, tip = inventory.git, inventory.branches.get(run_state.name)
    if tip is None or tip.commit == run_state.final_commit:
        return
    # Without the reflog, a branch that was fast-forwarded to the target would match too.
    options = ("--walk-reflogs", "--grep-reflog=^commit", "--format=%H")
    authored = set(git("log", *options, f"refs/heads/{run_state.name}", "--").split())
    for commit in read_commits(git, "--no-merges", f"{run_state.final_commit}..{tip.commit}"):
        is_merged = commit.id in authored and commit.id in inventory.target_commits
        if is_merged and (paths := sorted(filter(is_work, commit.paths))):
            yield _create_finding(key, commit.id, paths, f"git show {commit.id[:12]}")


def _compute_patch_digests(
    inventory: Inventory, commits: set[str], is_work: PathFilter
) -> dict[str, bytes]:
    """Return a digest of each commit's patch. Unlike `git patch-id`, it covers whitespace."""
    options = ("--stdin", "--always", "--format=%x01%H", "-U1", "--binary", "--no-renames")
    excluded = f":(top,literal,exclude){inventory.project.prefix}fab/changes/"
    digests = {}
    for batch in batched(commits, _BATCH_SIZE, strict=False):
        listing = "".join(f"{commit}\n" for commit in batch).encode()
        output = inventory.git.run_binary("diff-tree", *options, "--", excluded, stdin=listing)
        for entry in (b"\n" + output).split(b"\n\x01")[1:]:
            header, *patches = entry.split(b"\ndiff --git ")
            digest = hashlib.sha256()
            for patch in patches:
                names = patch.partition(b"\n")[0]
                if is_work(os.fsdecode(names[len(b"a/") : len(names) // 2])):
                    digest.update(_POSITION_LINE.sub(b"", patch).rstrip(b"\n"))
            digests[header.split()[0].decode()] = digest.digest()
    return digests


def _create_finding(key: str, commit: str, paths: list[str], comparison: str) -> Finding:
    listing = truncate_line(", ".join(paths), 200)
    message = f"the landed commit {commit[:12]} differs from what was reviewed, in {listing}"
    remedy = (
        f"review the difference with `{comparison}`, and `git revert {commit[:12]}` if it is "
        f"wrong; then `fab change archive {key}`"
    )
    return Finding(FindingKind.UNREVIEWED_LANDING, key, message, remedy)
