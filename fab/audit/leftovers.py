"""Finding worktrees, branches and processes that no change needs any longer."""

import re
import shlex
from collections.abc import Iterator

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import Inventory
from fab.change.resolve import list_archived_changes, parse_change_id
from fab.run_state.dispatch_lookup import list_all_dispatches
from supervisor.dispatch_paths import Dispatch
from supervisor.orphans import find_orphans
from supervisor.text import truncate_line


def find_leftover_worktrees(inventory: Inventory) -> Iterator[Finding]:
    """Yield fab's worktrees of changes that have landed, or that no longer exist."""
    changes = {audited.change.name: audited for audited in inventory.changes}
    for worktree_name, worktree in inventory.worktrees.items():
        # The merge queue reuses its scratch worktrees.
        if worktree_name.startswith("landing-"):
            continue
        name = worktree_name
        if name not in inventory.change_names:
            name = re.sub(r"\.\d+$", "", name)  # A candidate of `--best-of`.
        audited = changes.get(name)
        if name not in inventory.change_names:
            cause = "is archived or deleted"
        elif audited and inventory.has_landed(audited) and not audited.run_state.has_live_owner:
            cause = "has landed"
        else:
            continue
        path = str(worktree.top_level)
        message = f"the worktree {path} remains, although its change {cause}"
        remedy = f"`fab clean --yes`, or `git worktree remove {shlex.quote(path)}`"
        yield Finding(FindingKind.LEFTOVER_WORKTREE, parse_change_id(name), message, remedy)


def find_leftover_branches(inventory: Inventory) -> Iterator[Finding]:
    """Yield the branches of archived or deleted changes. A landed change keeps its branch."""
    if not (names := inventory.branches.keys() - inventory.change_names):
        return
    known_names = {change.name for change in list_archived_changes(inventory.project)}
    known_names |= {run_state.name for run_state in inventory.run_states.values()}
    checked_out = set(inventory.git.list_worktrees().values()) - inventory.worktrees.keys()
    for name in (names & known_names) - checked_out:
        message = f"the branch {name} remains, although its change is archived or deleted"
        remedy = f"`fab clean --yes`, or `git branch -d {shlex.quote(name)}`"
        yield Finding(FindingKind.LEFTOVER_BRANCH, parse_change_id(name), message, remedy)


def find_leftover_processes(inventory: Inventory) -> Iterator[Finding]:
    """Yield the processes that have outlived their worker."""

    def iterate_dispatches() -> Iterator[Dispatch]:
        """List the dispatches only if `find_orphans` sees a process that has a token."""
        yield from list_all_dispatches(inventory.project)

    for orphan in find_orphans(iterate_dispatches()):
        message = (
            f"process {orphan.identity.pid} has outlived its {orphan.dispatch.stage} worker: "
            f"{truncate_line(orphan.command, 120)}"
        )
        remedy = "`fab dispatch orphans --kill`"
        yield Finding(FindingKind.LEFTOVER_PROCESS, orphan.dispatch.change, message, remedy)
