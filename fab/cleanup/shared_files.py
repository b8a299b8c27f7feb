"""Saved work, run logs and the verification cache, which belong to no single change."""

import filecmp
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from fab.cleanup.items import CleanupItem, ItemKind
from fab.cleanup.landings import LandingIndex
from fab.project import Project
from fab.run_state.run_registry import list_live_runs
from fab.worktrees.location import get_worktree_root
from fab.worktrees.saved_work import SAVED_DIRECTORY

_UNIQUE = "it has work that exists nowhere else"


def list_shared_items(
    project: Project, index: LandingIndex, unlanded_ids: Collection[str]
) -> Iterator[CleanupItem]:
    """Yield the items of `project`. A run log that mentions one of `unlanded_ids` is kept."""
    saved = {ref: commit for ref, commit in index.refs.items() if ref.startswith("refs/fab/saved/")}
    unique_commits = index.find_unique_commits(saved.values())
    for ref, commit in saved.items():
        yield CleanupItem(ItemKind.SAVED, ref, "", _UNIQUE * (commit in unique_commits))
    live_reason = "a run is live" if list_live_runs(project) else ""
    for directory in sorted((get_worktree_root(project) / SAVED_DIRECTORY).glob("*")):
        reason = live_reason if _is_duplicate(directory, project.top_level) else _UNIQUE
        yield CleanupItem(ItemKind.SAVED, str(directory), "", reason)
    for path in sorted(project.run_dir.glob("run-*.log")):
        reason = live_reason or _find_log_use(path, unlanded_ids)
        yield CleanupItem(ItemKind.LOGS, str(path), "", reason)
    if (cache := project.run_dir / "verified").is_dir():
        yield CleanupItem(ItemKind.CACHE, str(cache), "", live_reason)


def remove_shared_items(index: LandingIndex, items: Sequence[CleanupItem]) -> None:
    """Remove those of `items` that are not kept."""
    targets = [item.target for item in items if not item.kept_reason]
    index.delete_refs([target for target in targets if target in index.refs])
    for path in (Path(target) for target in targets if target not in index.refs):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _is_duplicate(directory: Path, top_level: Path) -> bool:
    """Return whether `top_level` has an equal file for everything below `directory`."""
    if directory.is_symlink() or not directory.is_dir():
        return False
    errors: list[OSError] = []
    for parent, _, names in directory.walk(on_error=errors.append):
        for path in map(parent.joinpath, names):
            original = top_level / path.relative_to(directory)
            is_regular = all(each.is_file(follow_symlinks=False) for each in (path, original))
            if not (is_regular and filecmp.cmp(path, original, shallow=False)):
                return False
    return not errors


def _find_log_use(path: Path, unlanded_ids: Collection[str]) -> str:
    text = path.read_text(errors="replace")
    change_id = next((each for each in unlanded_ids if each in text), None)
    return f"it mentions {change_id}, which has not landed" if change_id else ""
