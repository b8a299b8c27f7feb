"""The query behind `fab map` and the reviewer's prompt. Functions block."""

from collections.abc import Collection
from dataclasses import dataclass

from fab.dependency_map.cache import ParseCache
from fab.dependency_map.co_change import CoChange, find_co_changes, read_history
from fab.dependency_map.file_listing import FileListing
from fab.dependency_map.file_types import is_test_path
from fab.dependency_map.graph import ImportGraph
from fab.project import Project


@dataclass(frozen=True)
class FileRelations:
    """The files related to some queried files. `dependents` has the depth of each."""

    imports: list[str]
    dependents: dict[str, int]
    co_changes: list[CoChange]

    @property
    def tests(self) -> list[str]:
        """The tests among the dependents, nearest first, and then among the co-changed files."""
        paths = dict.fromkeys([*self.dependents, *(each.path for each in self.co_changes)])
        return list(filter(is_test_path, paths))


def find_relations(
    project: Project, listing: FileListing, paths: Collection[str], history_revision: str = "HEAD"
) -> FileRelations:
    """Return the relations of `paths` in `listing`. A deleted path still has its importers."""
    graph = ImportGraph({*listing.blob_ids, *paths}, ParseCache(project, listing).parse_files())
    history = read_history(project, listing.git, history_revision)
    return FileRelations(
        graph.list_imports(paths),
        graph.find_dependents(paths),
        find_co_changes(history, paths, listing.blob_ids),
    )
