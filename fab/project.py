"""The paths of a project, and the relation between a checkout and the worktrees that fab made."""

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from supervisor.errors import FabError
from supervisor.state_directory import (
    STATE_DIRECTORY,
    find_state_directory,
    read_link,
)
from supervisor.storage.files import join_path

VERSION_PIN_FILE = "fab/.fab-version"
# In a worktree's state directory: a relative link to the checkout that the worktree belongs to.
CHECKOUT_LINK = "checkout"
# In git's entry for a worktree: a link to its state directory, which stays valid after a move.
STATE_LINK = "fab-state"
# Release 0.1.0 made worktrees in this directory of the checkout, with no state directory.
NESTED_WORKTREES = ".fab-worktrees"


@dataclass(frozen=True)
class Project:
    """A directory with `fab/` in it: the user's checkout, or the worktree of one change."""

    root: Path

    @property
    def fab_dir(self) -> Path:
        """The `fab/` directory."""
        return join_path(self.root, "fab")

    @property
    def changes_dir(self) -> Path:
        """The directory that contains the changes."""
        return join_path(self.root, "fab/changes")

    @property
    def settings_dir(self) -> Path:
        """The directory that contains the config file and the constitution."""
        return join_path(self.root, "fab/project")

    @property
    def config_path(self) -> Path:
        """The path of the project's config file."""
        return self.root / "fab/project/config.yaml"

    @cached_property
    def run_dir(self) -> Path:
        """The state of `fab run`, shared by this checkout and all of its worktrees."""
        return self.checkout.root / ".fab-run"

    @cached_property
    def checkout(self) -> Project:
        """The user's checkout, if this is a worktree that fab made; otherwise this project."""
        if os.path.basename(os.path.dirname(self.root)) == NESTED_WORKTREES:
            return Project(self.root.parent.parent)
        state = find_state_directory(self.root)
        owner = read_link(state, CHECKOUT_LINK) if state else None
        return Project(Path(owner)) if owner else self

    @cached_property
    def top_level(self) -> Path:
        """The top of the git working tree. In a monorepo it is above `root`."""
        directories = _list_ancestors(str(self.root))
        return next((each for each in directories if join_path(each, ".git").exists()), self.root)

    @cached_property
    def prefix(self) -> str:
        """The path from `top_level` to `root`: empty, or ending in a slash."""
        checkout = self.checkout
        return "".join(f"{part}/" for part in checkout.root.relative_to(checkout.top_level).parts)

    @cached_property
    def common_git_dir(self) -> Path:
        """The git directory that all worktrees of the repository share."""
        return get_common_git_dir(self.checkout.top_level)

    @cached_property
    def worktree_registry(self) -> Path:
        """The directory in which git has one entry for each linked worktree."""
        return join_path(self.common_git_dir, "worktrees")

    def find_worktree(self, name: str) -> Project | None:
        """Return the project in the worktree `name` that fab made for this checkout, if any."""
        try:
            with open(f"{self.worktree_registry}/{name}/gitdir", "rb", buffering=0) as file:
                link = os.fsdecode(file.read()).rstrip("\n")
        except FileNotFoundError, NotADirectoryError:
            return None
        top_level = os.path.dirname(os.path.normpath(self.worktree_registry / name / link))
        parent, checkout = os.path.dirname(top_level), self.checkout
        if parent == f"{checkout.root}/{NESTED_WORKTREES}":
            return Project(Path(top_level))
        state = read_link(self.worktree_registry / name, STATE_LINK)
        state_directories = (f"{parent}/{STATE_DIRECTORY}/{os.path.basename(top_level)}", state)
        is_owned = any(
            directory and read_link(directory, CHECKOUT_LINK) == str(checkout.root)
            for directory in state_directories
        )
        return Project(Path(top_level, checkout.prefix)) if is_owned else None

    def list_worktrees(self) -> dict[str, Project]:
        """Return the worktrees that fab made for this checkout, by name."""
        try:
            names = sorted(os.listdir(self.worktree_registry))
        except FileNotFoundError, NotADirectoryError:
            return {}
        return {name: tree for name in names if (tree := self.find_worktree(name))}


def find_project(start: Path | None = None) -> Project | None:
    """Return the nearest directory with `fab/`, from `start` or the working directory upwards."""
    directories = _list_ancestors(str(start) if start else os.getcwd())
    return next((Project(each) for each in directories if join_path(each, "fab").is_dir()), None)


@lru_cache(maxsize=256)
def _list_ancestors(directory: str) -> tuple[Path, ...]:
    """Return `directory` and its parents, cached because parsing them costs more than a query."""
    return (path := Path(directory), *path.parents)


def require_project(start: Path | None = None) -> Project:
    """Return `find_project(start)`, or raise FabError if there is no project."""
    project = find_project(start)
    if project is None:
        raise FabError("fab/ directory not found")
    return project


def get_git_dir(top_level: Path) -> Path:
    """Return the git directory of a working tree, following a `.git` file."""
    try:
        link = (
            os.fsdecode(join_path(top_level, ".git").read_bytes()).removeprefix("gitdir:").strip()
        )
    except OSError:
        return join_path(top_level, ".git")
    return Path(os.path.normpath(top_level / link))


def get_common_git_dir(top_level: Path) -> Path:
    """Return the git directory that a working tree shares with the repository's other ones."""
    git_dir = get_git_dir(top_level)
    try:
        link = os.fsdecode(join_path(git_dir, "commondir").read_bytes()).strip()
    except OSError, ValueError:
        return git_dir
    return Path(os.path.normpath(git_dir / link))


def find_main_worktree(root: Path) -> Path:
    """Return the main working tree of the repository that has a working tree at `root`."""
    common = get_common_git_dir(root)
    if common == get_git_dir(root):
        return root
    return common.parent if common.name == ".git" else common
