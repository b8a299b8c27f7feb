"""Resolution of Python imports, with `sys.path` inferred from the repository's layout."""

import sys
from collections.abc import Collection, Iterable

from fab.dependency_map.file_types import get_directory, is_test_path, list_ancestors


class PythonResolver:
    """Resolves an import to the one module that it names, among `paths`."""

    def __init__(self, paths: Collection[str]) -> None:
        # By path without extension. A package takes precedence over a module, and both over a stub.
        self._modules = {path[:-4]: path for path in paths if path.endswith(".pyi")}
        self._modules |= {path[:-3]: path for path in paths if path.endswith(".py")}
        packages = {s[:-9]: path for s, path in self._modules.items() if s.endswith("/__init__")}
        self._modules |= packages
        self._package_directories = {f"{stem}/" for stem in packages}
        self._directories = {
            ancestor
            for directory in set(map(get_directory, self._modules))
            for ancestor in list_ancestors(directory)
        }
        # The directory from which each top-level name could be installed.
        self._install_roots: dict[str, str] = {}
        for directory in sorted(self._directories, key=lambda name: (len(name), name)):
            root = get_directory(directory[:-1])
            is_package = directory in self._package_directories or root.endswith("src/")
            if is_package and root not in self._package_directories and not is_test_path(root):
                self._install_roots.setdefault(directory[len(root) : -1], root)
        self._search_paths: dict[str, list[str]] = {}
        self._roots: dict[tuple[str, str], list[str]] = {}

    def resolve_imports(self, path: str, specifiers: Iterable[str]) -> list[str]:
        """Return the files that `specifiers` name when the file `path` imports them."""
        directory, modules, targets = get_directory(path), self._modules, []
        for specifier in specifiers:
            name = specifier.lstrip(".").replace(".", "/")
            if level := len(specifier) - len(name):
                roots = list_ancestors(directory)[level - 1 : level]
            else:
                key = (directory, name.partition("/")[0])
                if key not in self._roots:
                    self._roots[key] = self._find_roots(*key)
                roots = self._roots[key]
            for root in roots:
                # The last component is either a module, or a name that its parent defines.
                parent = root + (name.rpartition("/")[0] or ("__init__" if level else name))
                if target := modules.get(root + name) or modules.get(parent):
                    targets.append(target)
                    break
        return targets

    def _find_roots(self, directory: str, name: str) -> list[str]:
        """Return the directories that have the top-level `name`, for an importer in `directory`."""
        if directory not in self._search_paths:
            candidates = (
                ancestor + suffix
                for ancestor in list_ancestors(directory)
                for suffix in ("", "src/", "lib/")
            )
            self._search_paths[directory] = [
                root
                for root in candidates
                if root in self._directories and root not in self._package_directories
            ]
        roots = [
            root
            for root in self._search_paths[directory]
            if root + name in self._modules or f"{root}{name}/" in self._directories
        ]
        if name in self._install_roots and name not in sys.stdlib_module_names:
            roots.append(self._install_roots[name])
        return roots
