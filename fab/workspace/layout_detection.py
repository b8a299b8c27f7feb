"""Detection of a new project's source directories and test files from its file names."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

_CODE_FILE = re.compile(
    r"\.(c|cc|cpp|cs|dart|exs?|go|java|jsx?|kt|lua|mjs|php|py|rb|rs|scala|sh|swift|tsx?|vue|zig)$"
)
_NOT_SOURCE = {"doc", "docs", "examples", "fab", "node_modules", "third_party", "vendor", "venv"}
_TEST_DIRECTORIES = ("test", "tests", "spec")
_TEST_FILES = """
    test_*.py *_test.py *_test.go *_spec.rb *_test.rb *Test.java *Test.kt
    *.test.js *.test.jsx *.test.ts *.test.tsx *.spec.js *.spec.ts
"""


def detect_source_paths(paths: Collection[str]) -> list[str]:
    """Return the top-level directories that contain code, or else the top-level code files."""
    code_paths = [path for path in paths if _CODE_FILE.search(path) and not path.startswith(".")]
    directories = {path.partition("/")[0] for path in code_paths if "/" in path}
    if directories := directories - _NOT_SOURCE - set(_TEST_DIRECTORIES):
        return sorted(f"{directory}/" for directory in directories)
    return sorted(path for path in code_paths if "/" not in path and not detect_test_paths([path]))[
        :20
    ]


def detect_test_paths(paths: Collection[str]) -> list[str]:
    """Return globs for the kinds of test file among `paths`."""
    names = {path.rpartition("/")[2] for path in paths}
    candidates = [name for name in names if "est" in name or "spec" in name]
    top_directories = {path.partition("/")[0] for path in paths if "/" in path}
    return [
        f"{directory}/**" for directory in _TEST_DIRECTORIES if directory in top_directories
    ] + [
        f"**/{glob}"
        for glob in _TEST_FILES.split()
        if any(fnmatchcase(name, glob) for name in candidates)
    ]
