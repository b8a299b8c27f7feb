"""Recording what `run.copy`, `run.setup` and verification write, to keep it out of snapshots."""

import math
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from fab.worktrees import objects
from fab.worktrees.artifacts import is_scratch, is_source, list_untracked
from fab.worktrees.change_sync import add_exclusions
from fab.worktrees.managed import Worktree
from fab.worktrees.outputs import LOCK_FILE, OUTPUTS_FILE, PendingCommand, read_content
from fab.worktrees.saved_work import save_snapshot
from supervisor.errors import FabError

# File times are only as exact as the kernel's clock tick, and a process's last write may be late.
_LATE_WRITE_S = 1.0
_REPORT = re.compile(r"(report|coverage|results?|junit)[^/]*\.(json|html|md|ya?ml)$", re.I)


class CommandEffects(NamedTuple):
    """What verification did to the files of the snapshot."""

    reverted: list[str]
    """The files that it changed, which have been saved to `ref` and restored."""
    ref: str
    rewritten: list[str]
    """The new files of the change that it wrote, and that may be its own outputs."""


def copy_ignored_files(tree: Worktree, patterns: Collection[str]) -> None:
    """Copy the checkout's ignored files that match the `run.copy` `patterns` into `tree`."""
    for path, source in record_copies(tree, patterns).items():
        if not os.path.lexists(target := tree.top_level / path):
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = target.with_name(f".fab-tmp-{os.urandom(6).hex()}")
            if path.endswith("/"):
                shutil.copytree(source, temporary, symlinks=True)
            else:
                shutil.copy2(source, temporary)
            temporary.rename(target)


def record_copies(tree: Worktree, patterns: Collection[str]) -> dict[str, Path]:
    """Keep the matches of the `run.copy` `patterns` out of snapshots, and return their sources."""
    outputs, sources = tree.snapshots.outputs, dict(_find_copy_sources(tree, patterns))
    if sources:
        add_exclusions(tree.checkout, sources)
    outputs.copied = sorted({*outputs.copied, *sources})
    tree.snapshots.save_outputs()
    return sources


def _find_copy_sources(tree: Worktree, patterns: Collection[str]) -> Iterator[tuple[str, Path]]:
    """Yield the path in `tree` and the checkout's file for each match that git does not track."""
    checkout, git = tree.checkout, tree.repository
    for pattern in patterns:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts or not Path(pattern).parts:
            raise FabError(f'run.copy: "{pattern}" must be a path inside the repository')
        for source in checkout.root.glob(pattern):
            name = source.relative_to(checkout.root)
            path = f"{checkout.prefix}{name}"
            if name.parts[0] == ".git" or is_scratch(path):
                continue
            if git.try_run("check-ignore", "--", path) is not None:
                yield path + "/" * (source.is_dir() and not source.is_symlink()), source
            elif not git("ls-files", "--", f":(literal){path}"):
                raise FabError(
                    f"run.copy names {name}, which git does not ignore, so it could be committed; "
                    "add it to .gitignore and commit that"
                )


def begin_command(tree: Worktree, snapshot: str, *, is_setup: bool) -> None:
    """Record the state of `tree`, whose files are `snapshot`, before set-up or verification."""
    snapshots = tree.snapshots
    snapshots.outputs.pending = PendingCommand(is_setup, snapshot, list_untracked(snapshots.git))
    snapshots.save_outputs()


def finish_command(tree: Worktree, ended_s: float = math.inf) -> CommandEffects:
    """Record the outputs of the command since `begin_command`, if there is one.

    Files edited after `ended_s`, the time at which the command ended, are the user's and stay.
    """
    snapshots, effects = tree.snapshots, CommandEffects([], "", [])
    outputs, pending = snapshots.outputs, snapshots.outputs.pending
    if pending is None:
        return effects
    started_ns = (tree.state_directory / OUTPUTS_FILE).stat().st_mtime_ns
    tree.repair()
    untracked = set(list_untracked(snapshots.git))

    def is_user_edit(path: str) -> bool:
        return not path.endswith("/") and is_edited_after(tree.top_level / path, ended_s)

    created = set(
        filterfalse(is_user_edit, untracked.difference(pending.untracked, outputs.copied))
    )
    if pending.is_setup:
        outputs.setup = sorted(created.union(untracked.intersection(outputs.setup)))
    else:
        outputs.verification = sorted(created.union(outputs.verification))
    snapshot = tree.capture()
    changed = objects.list_changed_paths(tree.repository, pending.snapshot, snapshot)
    expected = pending.snapshot
    if user_edits := set(filter(is_user_edit, changed)):
        expected = objects.overlay_paths(tree.repository, expected, snapshot, user_edits)
        changed = [path for path in changed if path not in user_edits]
    if pending.is_setup:
        _record_setup_edits(tree, expected, changed)
    else:
        added = objects.diff_trees(tree.repository, tree.branch.base, pending.snapshot)
        paths = [*(each.path for each in added if each.status == "A"), *pending.untracked]
        written = {path for path in paths if _is_written_since(tree.top_level / path, started_ns)}
        written = set(filterfalse(is_user_edit, written))
        new = written.difference(outputs.rewritten, pending.untracked)
        outputs.rewritten = sorted({*outputs.rewritten, *written, *changed})
        effects = CommandEffects(changed, "", sorted(filter(_may_be_output, new)))
        if changed:
            effects = effects._replace(ref=save_snapshot(tree, snapshot, "Edits by verification"))
            tree.write_tree(snapshot, expected)
    outputs.pending = None
    snapshots.save_outputs()
    return effects


def record_as_outputs(tree: Worktree, paths: Collection[str]) -> str:
    """Move `paths` from the snapshot to the outputs of verification. Return the new snapshot."""
    outputs = tree.snapshots.outputs
    outputs.verification = sorted({*outputs.verification, *paths})
    tree.snapshots.save_outputs()
    tree.snapshots.drop_paths(paths)
    return tree.capture()


def is_setup_intact(tree: Worktree) -> bool:
    """Return False if a copied file or an output of set-up is gone, or the base has moved."""
    outputs = tree.snapshots.outputs
    paths = (*outputs.copied, *outputs.setup)
    is_current = outputs.setup_base == tree.branch.base
    return is_current and all(os.path.lexists(f"{tree.top_level}/{path}") for path in paths)


def is_edited_after(path: Path, ended_s: float) -> bool:
    """Return True if `path` was edited later than a process that ended at `ended_s` could have."""
    with suppress(OSError):
        return path.lstat().st_ctime > ended_s + _LATE_WRITE_S
    return False


def _record_setup_edits(tree: Worktree, snapshot: str, paths: Collection[str]) -> None:
    for path in paths:
        before = tree.snapshots.git.run("cat-file", "--filters", f"{snapshot}:{path}")
        file = tree.top_level / path
        if before.returncode == 0 and not file.is_symlink():
            tree.snapshots.outputs.setup_edits[path] = (before.stdout, read_content(file))
    # The index has the edits, whose modes `Snapshots.capture` would keep.
    changes = objects.diff_trees(tree.repository, tree.snapshots.git("write-tree"), snapshot)
    objects.update_index(tree.snapshots.git, changes)


def _is_written_since(path: Path, time_ns: int) -> bool:
    with suppress(OSError):
        return not path.is_dir() and path.lstat().st_mtime_ns > time_ns
    return False


def _may_be_output(path: str) -> bool:
    """A project may commit generated source and lock files, so those always stay."""
    return bool(_REPORT.search(path)) or not (is_source(path) or LOCK_FILE.search(path))
