"""Scanning a worker's edits for secrets, by the scanner's rules and the `run.copy` files."""

from collections.abc import Sequence

from fab.execution.context import ChangeContext
from fab.integrity.copied_secrets import find_copied_secrets, list_copy_sources
from fab.integrity.diff import FileDiff
from fab.integrity.secret_scan import find_secrets
from supervisor.git import Git


def scan_diff(context: ChangeContext, git: Git, base: str, diffs: Sequence[FileDiff]) -> list[str]:
    """Return the location of each secret that `diffs` add, for a change on `base`. Blocks."""
    sources = list_copy_sources(context.run.project, context.run.config)
    copied = find_copied_secrets(git, base, sources, diffs)
    return copied or find_secrets(diffs)
