"""The classification of a file by its path."""

import re
from enum import StrEnum


class FileType(StrEnum):
    """A type of file that the map parses."""

    PYTHON = "python"
    JAVASCRIPT = "javascript"
    TYPESCRIPT = "typescript"
    TSX = "tsx"
    GO = "go"
    GO_MODULE = "go.mod"
    JSON_MANIFEST = "json"


_TYPES_BY_EXTENSION = {
    **dict.fromkeys(("py", "pyi"), FileType.PYTHON),
    **dict.fromkeys(("js", "jsx", "mjs", "cjs"), FileType.JAVASCRIPT),
    **dict.fromkeys(("ts", "mts", "cts"), FileType.TYPESCRIPT),
    "tsx": FileType.TSX,
    "go": FileType.GO,
}
_JSON_MANIFEST = re.compile(r"package\.json|.*[tj]sconfig.*\.json")
_TEST_PATH = re.compile(
    r"(?:^|/)(?:tests?/|__tests__/|test_[^/]*$|tests?\.\w+$)|[._](?:test|spec)\.\w+$"
)


def get_file_type(path: str) -> FileType | None:
    """Return the type of `path`, or None if the map does not parse it."""
    stem, _, extension = path.rpartition(".")
    if extension in ("json", "mod"):
        name = path.rpartition("/")[2]
        if name == "go.mod":
            return FileType.GO_MODULE
        return FileType.JSON_MANIFEST if _JSON_MANIFEST.fullmatch(name) else None
    return _TYPES_BY_EXTENSION.get(extension) if stem else None


def is_test_path(path: str) -> bool:
    """Return True if `path` follows a common naming convention for tests."""
    return _TEST_PATH.search(path) is not None


def get_directory(path: str) -> str:
    """Return the directory of `path` with a trailing slash, or "" at the top level."""
    return path[: path.rfind("/") + 1]


def list_ancestors(directory: str) -> list[str]:
    """Return `directory` and its ancestors, nearest first, in the form of `get_directory`."""
    ancestors = [directory]
    while ancestors[-1]:
        ancestors.append(get_directory(ancestors[-1][:-1]))
    return ancestors
