"""Worktree creation for `fab batch`, through `wt` if it is installed and otherwise through git."""

import shutil
import subprocess
from pathlib import Path

from fab.change.resolve import Change
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import Git


def create_item_worktree(project: Project, item_id: str) -> Path:
    """Create a worktree for the backlog item `item_id`, and return its project directory."""
    if shutil.which("wt"):
        return _create_with_wt(project, "--worktree-name", item_id)
    if (worktree := project.find_worktree(item_id)) and worktree.root.exists():
        raise FabError(f"{worktree.root} already exists; use it, or `git worktree remove` it")
    return _create_with_git(project, item_id, "HEAD")


def ensure_change_worktree(change: Change) -> Path:
    """Return a worktree on the branch of `change`, creating it if needed.

    The branch is created if neither this repository nor origin has it.
    """
    project, name, git = change.project, change.name, Git(change.project.root)
    local_commit = git.resolve_commit(f"refs/heads/{name}")
    remote_ref = not local_commit and git.try_run(
        "ls-remote", "--heads", "origin", f"refs/heads/{name}"
    )
    if shutil.which("wt"):
        branch = ("--checkout", name) if local_commit or remote_ref else (name,)
        return _create_with_wt(project, "--reuse", "--worktree-name", name, *branch)
    if existing_path := next(
        (path for path, branch_name in git.list_worktrees().items() if branch_name == name), None
    ):
        return existing_path / project.prefix
    if remote_ref:
        git("fetch", "-q", "origin", f"+refs/heads/{name}:refs/remotes/origin/{name}")
    base = f"refs/remotes/origin/{name}" if remote_ref else "HEAD"
    return _create_with_git(project, name, base, None if local_commit or remote_ref else change)


def _create_with_wt(project: Project, *args: str) -> Path:
    argv = ["wt", "create", "--non-interactive", *args]
    result = subprocess.run(argv, cwd=project.root, input="", capture_output=True, text=True)
    path = result.stdout.strip().rpartition("\n")[2]
    if result.returncode or not path:
        raise FabError(f"wt create failed: {result.stderr.strip() or f'exit {result.returncode}'}")
    return project.root / path


def _create_with_git(
    project: Project, name: str, base: str, change_to_sync: Change | None = None
) -> Path:
    """Create worktree `name` from `base`, with the files that a checkout lacks.

    Those are the skills, which git ignores, and the directory of `change_to_sync`, which may be
    uncommitted.
    """
    from fab.config.cascade import load_config
    from fab.formats import get_formats
    from fab.kit_files import get_kit_dir
    from fab.workspace import skills
    from fab.workspace.file_transaction import FileTransaction
    from fab.worktrees.change_sync import sync_change_directory
    from fab.worktrees.command_outputs import copy_ignored_files
    from fab.worktrees.managed import Worktree

    worktree = Worktree(project.checkout, name)
    if worktree.branch.get_tip() is None:
        worktree.repository(
            "branch", "--no-track", name, Git(project.root).resolve_commit(base) or base
        )
    worktree.create(worktree.branch.ref)
    if change_to_sync:
        sync_change_directory(change_to_sync, Change(worktree.project, name), None)
    copy_ignored_files(worktree, load_config(project).get("run.copy") or ())
    transaction = FileTransaction(worktree.project.root)
    list(
        skills.deploy_skills(
            transaction,
            skills.read_skills(get_kit_dir()),
            skills.list_active_targets(),
            get_formats(project),
        )
    )
    transaction.commit()
    return worktree.project.root
