"""Resolution of Go imports. A package is one node of the graph, which keeps the graph linear."""

from collections.abc import Iterable, Mapping

from fab.dependency_map.file_types import get_directory, list_ancestors


def get_package_node(path: str) -> str | None:
    """Return the node of the package through which others use `path`, if it has one."""
    is_importable = path.endswith(".go") and not path.endswith("_test.go")
    return f"/{get_directory(path)}" if is_importable else None


class GoResolver:
    """Resolves imports to package nodes. `modules` has the module path of each go.mod."""

    def __init__(self, paths: Iterable[str], modules: Mapping[str, str]) -> None:
        self._nodes: dict[str, str] = {}
        for node in sorted(set(filter(None, map(get_package_node, paths)))):
            directory = node[1:]
            for root in list_ancestors(directory):
                if module := modules.get(f"{root}go.mod"):
                    import_path = f"{module}/{directory[len(root) :]}".removesuffix("/")
                    self._nodes.setdefault(import_path.rpartition("/vendor/")[2], node)
                    break

    def resolve_imports(self, path: str, specifiers: Iterable[str]) -> list[str]:
        """Return the packages of `specifiers`, and that of `path`, which needs no import."""
        return [f"/{get_directory(path)}", *filter(None, map(self._nodes.get, specifiers))]
