"""The import graph, a pure function of the paths and their parsed contents."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from fab.dependency_map.file_types import FileType, get_file_type
from fab.dependency_map.go_resolver import GoResolver, get_package_node
from fab.dependency_map.javascript_resolver import JavaScriptResolver
from fab.dependency_map.python_resolver import PythonResolver


class ImportGraph:
    """The imports among `paths`. `parsed_files` has the result of `parse_file` by path."""

    def __init__(self, paths: Collection[str], parsed_files: Mapping[str, Any]) -> None:
        by_type: defaultdict[FileType | None, dict[str, Any]] = defaultdict(dict)
        for path, parsed in parsed_files.items():
            by_type[get_file_type(path)][path] = parsed
        javascript = JavaScriptResolver(paths, by_type[FileType.JSON_MANIFEST]).resolve_imports
        resolvers = {
            FileType.PYTHON: PythonResolver(paths).resolve_imports,
            FileType.GO: GoResolver(paths, by_type[FileType.GO_MODULE]).resolve_imports,
            **dict.fromkeys((FileType.JAVASCRIPT, FileType.TYPESCRIPT, FileType.TSX), javascript),
        }
        self._paths = paths
        self._imports = {
            path: resolve_imports(path, specifiers)
            for file_type, resolve_imports in resolvers.items()
            for path, specifiers in by_type[file_type].items()
        }
        self._importers: defaultdict[str, list[str]] = defaultdict(list)
        for path, targets in self._imports.items():
            for target in targets:
                self._importers[target].append(path)

    def list_imports(self, paths: Collection[str]) -> list[str]:
        """Return the other files that any of `paths` imports."""
        nodes = {node for path in paths for node in self._imports.get(path, ())}
        targets = {path for path in self._paths if path in nodes or get_package_node(path) in nodes}
        return sorted(targets.difference(paths))

    def find_dependents(self, paths: Iterable[str]) -> dict[str, int]:
        """Map each file that depends on `paths` to its depth, nearest first. An importer has 1."""
        depths: dict[str, int] = {}
        frontier, depth = set(paths), 0
        visited = set(frontier)
        while frontier:
            depth += 1
            packages = set(filter(None, map(get_package_node, frontier))) - visited
            frontier = {
                importer for node in frontier | packages for importer in self._importers[node]
            } - visited
            visited |= frontier | packages
            depths |= dict.fromkeys(sorted(frontier), depth)
        return depths
