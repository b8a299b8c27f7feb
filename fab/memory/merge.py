"""Resolving merge conflicts in generated indexes and logs, and regenerating them unattended."""

import os
import subprocess
from pathlib import Path

from fab.config.docs_roots import LOG_FILE, DocsRoot, read_roots
from fab.formats import find_engine
from fab.memory import conflicts
from fab.memory.generate import compute_updates
from fab.memory.history import ChangeRegistry, read_file_commits_incrementally
from fab.memory.index import is_hand_written
from fab.memory.tree import read_memory_tree
from fab.project import Project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files

_ENGINE_TIMEOUT_S = 300


def regenerate_memory_files(project: Project) -> list[Path]:
    """Update the generated files of every root, and return the paths that may have changed.

    This runs unattended, so a hand-written index is left unchanged. So is every file if the pin is
    newer than fab knows and its engine is not installed.
    """
    roots = [root for root in read_roots(project) if (project.root / root.path).is_dir()]
    if roots and roots[0].formats.is_unknown:
        return _regenerate_with_engine(project, roots)
    registry = ChangeRegistry(project)
    return [
        update.write_file(project)
        for root in roots
        for update in compute_updates(
            project,
            read_memory_tree(project, root),
            registry,
            read_commits=read_file_commits_incrementally,
        )
        if not update.is_adoption
    ]


def _regenerate_with_engine(project: Project, roots: list[DocsRoot]) -> list[Path]:
    try:
        engine = find_engine(project, "regenerate the indexes")
    except FabError:
        return []
    for root in roots:
        command = [os.fspath(engine or ""), "docs-index", root.path]
        try:
            subprocess.run(
                command,
                cwd=project.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=_ENGINE_TIMEOUT_S,
            )
        except subprocess.SubprocessError as error:
            raise FabError(f"cannot regenerate {root.path}: {error}; run it for details") from None
    return [project.root / root.path for root in roots]


def resolve_conflict(root: DocsRoot, path: str, base: str, ours: str, theirs: str) -> str:
    """Merge the versions of `path`, a generated file of `root`; a side that lacks it is "".

    `regenerate_memory_files` then sorts and updates the rows. Raise BadFileError if the conflict is
    in hand-written text.
    """
    base, ours, theirs = map(files.normalize_text, (base, ours, theirs))
    name = path.rpartition("/")[2]
    try:
        if root.log and name == LOG_FILE:
            return conflicts.merge_logs(ours, theirs, root.formats.index_command)
        if is_hand_written(ours) or is_hand_written(theirs):
            raise ValueError("was not generated, and has a merge conflict")
        if name == root.index_file:
            return conflicts.merge_indexes(base, ours, theirs)
        return conflicts.merge_accepted_indexes(base, ours, theirs)
    except ValueError as error:
        raise BadFileError(path, f"{error}; resolve it by hand") from None
