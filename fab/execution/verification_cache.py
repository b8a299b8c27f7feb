"""The trees that have passed verification.

Failures are not stored, since their cause may be outside the tree, such as a stopped database.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from fab.config.cascade import Config
from fab.project import Project
from supervisor.storage import files


class VerificationCache:
    """One empty file for each tree, list of commands and set-up that has passed.

    A pass in a change's own worktree may depend on its ignored files, so it does not count where
    a clean checkout is required.
    """

    def __init__(self, project: Project, config: Config) -> None:
        self._run_dir = project.run_dir
        self._setup = (config.get("run.setup"), config.get("run.copy"))

    def has_passed(self, tree: str, commands: Sequence[str], *, is_clean: bool) -> bool:
        """Return True if `commands` have passed on `tree`: in a clean checkout, if `is_clean`."""
        return any(self._get_path(tree, commands, each).exists() for each in {True, is_clean})

    def record_pass(self, tree: str, commands: Sequence[str], *, is_clean: bool) -> None:
        """Record that `commands` have passed on `tree`."""
        files.create_private_directory(self._run_dir)
        (path := self._get_path(tree, commands, is_clean)).parent.mkdir(exist_ok=True)
        path.touch()

    def _get_path(self, tree: str, commands: Sequence[str], is_clean: bool) -> Path:
        digest = hashlib.sha256(json.dumps([commands, self._setup, is_clean]).encode())
        return self._run_dir / "verified" / f"{tree}-{digest.hexdigest()[:24]}"
