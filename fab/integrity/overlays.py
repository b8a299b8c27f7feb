"""Trees that combine one side's tests with the other side's source. Functions block."""

from collections.abc import Sequence

from fab.integrity.diff import FileDiff
from fab.integrity.path_kinds import is_test_path
from fab.worktrees import objects
from supervisor.git import Git


def list_edited_tests(file_diffs: Sequence[FileDiff]) -> list[FileDiff]:
    """Return the existing test files that are edited, renamed or deleted."""
    return [each for each in file_diffs if is_test_path(each.old_path)]


def list_unreferenced_tests(file_diffs: Sequence[FileDiff], commands: Sequence[str]) -> list[str]:
    """Return the new test paths that neither `commands` nor an added line of source names.

    The others must stay in an overlay, since a runner that names a missing file fails.
    """
    sources = (each for each in file_diffs if not each.path.endswith(".md"))
    lines = (
        text for each in sources if not is_test_path(each.path) for _, text in each.added_lines
    )
    text = "\n".join((*commands, *lines))
    return [
        each.new_path
        for each in file_diffs
        if each.new_path != each.old_path
        and is_test_path(each.new_path)
        and each.new_path.rpartition("/")[2] not in text
    ]


def restore_base_tests(
    git: Git, base: str, snapshot: str, edited: Sequence[FileDiff], removed_paths: Sequence[str]
) -> str:
    """Return `snapshot` with the `edited` tests as `base` has them, and without `removed_paths`.

    A renamed test whose new path is not in `removed_paths` gets the base's content at that path.
    """
    changes = {change.path: change for change in objects.diff_trees(git, snapshot, base)}
    removed = set(removed_paths)
    selected = [changes[path] for path in removed]
    for each in edited:
        keeps_path = is_test_path(each.new_path) and each.new_path not in removed
        selected.append(
            changes[each.old_path]._replace(path=each.path if keeps_path else each.old_path)
        )
    return objects.edit_tree(git, snapshot, selected)


def add_new_tests(git: Git, base: str, snapshot: str, file_diffs: Sequence[FileDiff]) -> str:
    """Return `base` with its test files as `snapshot` has them."""
    paths = (path for each in file_diffs for path in (each.old_path, each.new_path))
    return objects.overlay_paths(git, base, snapshot, filter(is_test_path, paths))
