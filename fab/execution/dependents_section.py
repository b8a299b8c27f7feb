"""The section of the reviewer's prompt that names the dependents of the changed files."""

from collections.abc import Sequence

from fab.dependency_map.change_files import ChangeFiles, list_change_files
from fab.dependency_map.co_change import is_change_record
from fab.dependency_map.file_listing import list_tree
from fab.dependency_map.file_types import is_test_path
from fab.dependency_map.queries import find_relations
from fab.dependency_map.warmup import fill_cache, start_warmup
from fab.execution.section_context import SectionContext, format_list
from fab.stage import Stage
from fab.worktrees.in_place import get_diff_base, is_content_revision
from fab.worktrees.objects import diff_trees
from supervisor.git import Git

_MAX_LISTED_PATHS = 25


def build_dependents_section(context: SectionContext) -> str:
    """Name the dependents and their tests at review. At apply, only start to warm the cache."""
    if context.stage is Stage.APPLY and context.state.active_stage:
        start_warmup(context.change.project.checkout)
    if context.stage is not Stage.REVIEW:
        return ""
    try:
        if not (changed := _list_reviewed_files(context)):
            return ""
        relations = find_relations(
            context.change.project, changed.listing, changed.paths, changed.base
        )
    except Exception:  # The section is advisory, so no error in it may stop a change.
        return ""
    dependents = [path for path in relations.dependents if not is_test_path(path)]
    groups = {
        "Files that import the changed files, directly or not, nearest first": dependents,
        "Tests of the changed files and their dependents": relations.tests,
        "Files that usually change with them, and did not": [c.path for c in relations.co_changes],
    }
    lists = [
        f"{title}:\n\n{_format_paths(paths, context)}" for title, paths in groups.items() if paths
    ]
    introduction = (
        "## Dependents of this change\n\nThese files are not in the diff. Check that the change "
        "does not break them. Paths start at the repository's top level."
    )
    return "\n\n".join([introduction, *lists]) if lists else ""


def _list_reviewed_files(context: SectionContext) -> ChangeFiles | None:
    """Return the files of the snapshot under review, or None if none can have dependents."""
    state, checkout = context.state, context.change.project.checkout
    if not state.active_stage:
        return list_change_files(context.change, state)
    if not (revision := state.active_stage.revision) or not is_content_revision(revision):
        return None
    git, tree = Git(checkout.top_level), revision.split()[0]
    base = get_diff_base(state.base_revision)
    changes = diff_trees(git, base, tree)
    statuses = {each.path: each.status for each in changes if not is_change_record(each.path)}
    # Only the diff can import a new file, except in Go, where it joins an existing package.
    if all(status == "A" and not path.endswith(".go") for path, status in statuses.items()):
        return None
    fill_cache(checkout, listing := list_tree(git, tree))
    return ChangeFiles(listing, base, list(statuses))


def _format_paths(paths: Sequence[str], context: SectionContext) -> str:
    items = [f"`{path}`" for path in paths[:_MAX_LISTED_PATHS]]
    if omitted_count := len(paths) - len(items):
        items.append(f"{omitted_count} more; see `fab map blast-radius {context.change.id}`")
    return format_list(items)
