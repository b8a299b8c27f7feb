"""Helpers for installing this package inside a sandbox."""

import os
import re
import shutil
from pathlib import Path

SOURCE_ROOT = Path(__file__).parents[2]


def copy_source(sandbox):
    """Create a git repository in the sandbox's root with the package's current source."""
    for name in ("fab", "supervisor", "readiness", "kit"):
        shutil.copytree(
            SOURCE_ROOT / name, sandbox.root / name, ignore=shutil.ignore_patterns("*.pyc")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(SOURCE_ROOT / name, sandbox.root)
    sandbox.run_git("init", "-q")
    sandbox.commit_all()


def get_index_variables():
    """Return the environment variables that configure this machine's package index."""
    included = re.compile(r"^(PIP|UV|SSL)_|_PROXY$|_CA_BUNDLE$", re.I)
    return {name: value for name, value in os.environ.items() if included.search(name)}
