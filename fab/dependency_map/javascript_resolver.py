"""Resolution of JavaScript and TypeScript imports: relative paths, aliases and workspaces."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fab.dependency_map.file_types import get_directory, list_ancestors

# In order of precedence.
_EXTENSIONS = (".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts", ".d.ts", ".json")
# TypeScript names a source file by the extension of its output.
_SOURCE_EXTENSIONS = {
    ".js": (".ts", ".tsx", ".d.ts"),
    ".jsx": (".tsx",),
    ".mjs": (".mts", ".d.mts"),
    ".cjs": (".cts", ".d.cts"),
}
_MAX_EXTENDS_DEPTH = 8


class _Scope(NamedTuple):
    """The tsconfig.json and package.json that apply to a directory. Both may be empty."""

    tsconfig_path: str
    package_directory: str


class JavaScriptResolver:
    """Resolves imports among `paths`. `manifests` has the parsed JSON manifests, by path."""

    def __init__(self, paths: Collection[str], manifests: Mapping[str, dict[str, Any]]) -> None:
        self._paths, self._manifests = paths, manifests
        self._packages = {
            str(manifest["name"]): get_directory(path)
            for path, manifest in sorted(manifests.items(), key=lambda item: -len(item[0]))
            if posixpath.basename(path) == "package.json" and "name" in manifest
        }
        self._scopes: dict[str, _Scope] = {}
        self._files: dict[str, str | None] = {}
        self._bare_targets: dict[tuple[_Scope, str], str | None] = {}

    def resolve_imports(self, path: str, specifiers: Iterable[str]) -> list[str]:
        """Return the files that `specifiers` name when the file `path` imports them."""
        directory, targets = get_directory(path), []
        for specifier in specifiers:
            specifier = specifier.partition("?")[0]
            if specifier.startswith("."):
                target = self._find_file(directory + specifier)
            else:
                key = (self._get_scope(directory), specifier)
                if key not in self._bare_targets:
                    self._bare_targets[key] = self._find_first(self._expand_bare_specifier(*key))
                target = self._bare_targets[key]
            if target:
                targets.append(target)
        return targets

    def _find_first(self, candidates: Iterable[str]) -> str | None:
        return next(filter(None, map(self._find_file, candidates)), None)

    def _find_file(self, name: str) -> str | None:
        """Return the file that `name` means, with an extension or an index file added."""
        is_directory = name.endswith(("/", "."))
        name = posixpath.normpath(name) + "/" * is_directory
        if name not in self._files:
            self._files[name] = None  # A `main` that names its own directory must not recurse.
            candidates = self._list_candidates(name)
            self._files[name] = next(filter(self._paths.__contains__, candidates), None)
        return self._files[name]

    def _list_candidates(self, name: str) -> Iterator[str]:
        if not name.endswith("/"):
            yield name
            yield from (name + extension for extension in _EXTENSIONS)
            stem, output_extension = posixpath.splitext(name)
            yield from (stem + each for each in _SOURCE_EXTENSIONS.get(output_extension, ()))
        directory = f"{name.removesuffix('/')}/".removeprefix("./")
        manifest = self._manifests.get(f"{directory}package.json", {})
        entries = _list_strings([manifest.get(key) for key in ("source", "main", "module")])
        yield self._find_first(directory + entry for entry in entries) or ""
        yield from (f"{directory}index{extension}" for extension in _EXTENSIONS)

    def _get_scope(self, directory: str) -> _Scope:
        if directory not in self._scopes:
            ancestors = list_ancestors(directory)
            names = ("tsconfig.app.json", "tsconfig.json", "jsconfig.json")
            paths = (ancestor + name for ancestor in ancestors for name in names)
            self._scopes[directory] = _Scope(
                next((path for path in paths if path in self._manifests), ""),
                next((each for each in ancestors if f"{each}package.json" in self._manifests), ""),
            )
        return self._scopes[directory]

    def _expand_bare_specifier(self, scope: _Scope, specifier: str) -> Iterator[str]:
        """Yield the paths that a `specifier` that is not relative may mean, best first."""
        base_directory, base_url = self._find_option(scope.tsconfig_path, "baseUrl")
        base = f"{base_directory}{base_url}/" if base_url else None
        alias_directory, aliases = self._find_option(scope.tsconfig_path, "paths")
        yield from ((base or alias_directory) + each for each in _expand_alias(aliases, specifier))
        if base:
            yield base + specifier
        imports = self._manifests.get(f"{scope.package_directory}package.json", {}).get("imports")
        yield from (scope.package_directory + each for each in _expand_alias(imports, specifier))
        directory, subpath = self._split_package(specifier)
        if directory is not None:
            exports = self._manifests[f"{directory}package.json"].get("exports")
            if not (isinstance(exports, dict) and any(key.startswith(".") for key in exports)):
                exports = {".": exports}
            yield from (directory + each for each in _expand_alias(exports, f".{subpath}"))
            # The declared entry points are often build outputs, which are not in git.
            yield from (f"{directory}.{subpath}", f"{directory}src/.{subpath}")

    def _split_package(self, specifier: str) -> tuple[str | None, str]:
        """Return the directory of the workspace package that `specifier` names, and the rest."""
        name = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
        return self._packages.get(name), specifier[len(name) :]

    def _find_option(self, path: str, name: str, depth: int = 0) -> tuple[str, Any]:
        """Return the directory of the tsconfig that sets the option `name`, and its value."""
        manifest, directory = self._manifests.get(path, {}), get_directory(path)
        if name in manifest or depth == _MAX_EXTENDS_DEPTH:
            return directory, manifest.get(name)
        for parent in reversed(_list_strings(manifest.get("extends"))):
            package, subpath = self._split_package(parent)
            location = directory + parent if package is None else f"{package}.{subpath}"
            parent_path = self._find_first((location, f"{location}/tsconfig.json")) or ""
            if (option := self._find_option(parent_path, name, depth + 1))[1] is not None:
                return option
        return directory, None


def _expand_alias(aliases: Any, specifier: str) -> list[str]:
    """Return the targets of the most specific key of `aliases` that matches `specifier`."""
    if not isinstance(aliases, dict):
        return []
    if specifier in aliases:
        return _list_strings(aliases[specifier])
    for pattern in sorted(aliases, key=lambda pattern: -pattern.find("*")):
        prefix, wildcard, suffix = pattern.partition("*")
        if wildcard and specifier.startswith(prefix) and specifier.endswith(suffix):
            match = specifier[len(prefix) :].removesuffix(suffix)
            return [target.replace("*", match) for target in _list_strings(aliases[pattern])]
    return []


def _list_strings(value: Any) -> list[str]:
    """Flatten a JSON `value`, such as conditional exports, to its strings."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [string for item in items for string in _list_strings(item)]
    return [value] if isinstance(value, str) else []
