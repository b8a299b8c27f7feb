"""Taking over a branch or worktree that the user, or release 0.1.0 of fab, made."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress

from fab.change.resolve import Change
from fab.worktrees import objects
from fab.worktrees.branch import INTAKE_CHECKPOINT
from fab.worktrees.git_recovery import wait_for_git_exit
from fab.worktrees.history import LoggedCommit, find_change, read_commits
from fab.worktrees.managed import Worktree
from supervisor import attempt_archive
from supervisor.dispatch_paths import DISPATCH_DIR, list_dispatched_changes
from supervisor.errors import FabError

_CHECKPOINT_SUBJECT = re.compile(r"(carry|intake|apply|rework|review|hydrate|ship|folder): ")


def adopt_branch(
    tree: Worktree, change: Change, upstream: str, start: str | None, final: str
) -> None:
    """Record the base of a branch that has no refs in `refs/fab/`.

    `upstream` is the revision that the branch is compared with. `start` is the commit that fab made
    the branch from: empty if the user made it, and None if that is unknown. `final` is the commit
    that reached a run's target, if one did.
    """
    git, tip = tree.repository, tree.branch.get_tip()
    fork_point = git.try_run("merge-base", tip, upstream) if tip else None
    if tip is None or fork_point is None:
        raise FabError(f"the branch {tree.name} has no commit in common with {upstream}; rebase it")
    commits = read_commits(git, "--no-merges", f"{fork_point}..{tip}")
    checkpoints = {c: find_change(tree.checkout, c) for c in commits if _is_made_by_fab(c)}
    own = [commit for commit, owner in checkpoints.items() if owner and owner.id == change.id]
    bases = [fork_point, *(c.id for c, owner in checkpoints.items() if owner and c not in own)]
    if start is None and own:
        bases.append(git("rev-parse", f"{own[0].id}^"))
    elif start and git.is_ancestor(start, tip):
        bases.append(start)
    with suppress(FileNotFoundError):
        bases.append((tree.git_dir / "MERGE_HEAD").read_text().split()[0])
    head = final if final and git.is_ancestor(final, tip) else tip
    if final and objects.read_message(git, final).startswith("folder: leave"):
        final = git("rev-parse", f"{final}^")
    refs = {"base": _join_commits(tree, bases), "head": head, "final": final}
    if own and own[0].subject.startswith("carry:"):
        refs[f"checkpoints/{INTAKE_CHECKPOINT}"] = own[0].id
    tree.branch.set_refs(refs)


def _is_made_by_fab(commit: LoggedCommit) -> bool:
    return bool(commit.change_id or _CHECKPOINT_SUBJECT.match(commit.subject))


def _join_commits(tree: Worktree, commits: Sequence[str]) -> str:
    git = tree.repository
    joined, *others = git("merge-base", "--independent", *commits).split()
    for other in others:
        merged = objects.merge_commits(git, joined, other)
        snapshot = objects.overlay_paths(git, merged.tree, joined, merged.conflicts)
        joined = objects.create_commit(git, snapshot, [joined, other], "Merge the bases\n")
    return joined


def migrate_worktree(tree: Worktree) -> None:
    """Give a worktree inside the checkout its state directory.

    Its dispatch records move there once no worker runs, since a wrapper holds their paths.
    """
    if not tree.snapshots.index_path.exists():
        tree.state_directory.mkdir(0o700, parents=True, exist_ok=True)
        _undo_interrupted_merge(tree)
    root, target = tree.project.root, tree.state_directory / DISPATCH_DIR
    if tree.is_linked or any(
        attempt_archive.list_running_stages(root, each) for each in list_dispatched_changes(root)
    ):
        return
    if (root / DISPATCH_DIR).is_dir():
        shutil.copytree(root / DISPATCH_DIR, target, symlinks=True, dirs_exist_ok=True)
    tree.link_state_directory()
    shutil.rmtree(root / DISPATCH_DIR, ignore_errors=True)


def _undo_interrupted_merge(tree: Worktree) -> None:
    """Restore the files that a merge could have written, but none that had been edited before."""
    marker = tree.top_level.with_name(f".writing-{tree.name}")
    if not marker.exists():
        return
    merge, git = json.loads(marker.read_bytes()), tree.snapshots.git
    wait_for_git_exit(tree.top_level)
    if git("rev-parse", "HEAD") == merge["head"]:
        incoming = git.list_paths(
            "diff", "--name-only", "--no-renames", f"HEAD...{merge['commit']}"
        )
        paths = set(incoming).difference(merge["edited"])
        git("read-tree", "HEAD")
        changes = objects.diff_trees(git, merge["commit"], "HEAD")
        tree.snapshots.apply_changes([change for change in changes if change.path in paths])
        tree.attach_head()
    marker.unlink()
