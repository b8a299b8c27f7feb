"""Create the demo's git repository and its list of changes."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from fab.demo.sample_features import PROGRAM_FILES, TODO_LIST
from fab.memory.merge import regenerate_memory_files
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import yaml


def isolate_environment(home_directory: Path) -> None:
    """Replace the user's HOME and settings, which could select a real, paid agent."""
    for name in [name for name in os.environ if name.startswith(("FAB_", "GIT_", "XDG_CONFIG"))]:
        del os.environ[name]
    os.environ.update(HOME=str(home_directory), FAB_RUN_NOTIFY="off")


def create_sample_repository(root: Path, protected_paths: Sequence[str] = ()) -> None:
    """Create the sample project in `root`, which must be absent or empty.

    A change to one of `protected_paths` needs approval.
    """
    if root.exists() and any(root.iterdir()):
        raise FabError(f"{root} is not empty; pass a new or empty directory to --dir")
    headless_command = shlex.join([sys.executable, "-I", "-m", "fab.demo.agent"])
    interactive_command = shlex.join([sys.executable, "-I", "-m", "fab.demo.terminal"])
    config: dict[str, object] = {
        "project": {"name": "textkit"},
        "agent": {"workers": "scripted"},
        "providers": {
            "scripted": {
                "headless_command": headless_command,
                "interactive_command": interactive_command,
            }
        },
    }
    if protected_paths:
        config["run"] = {"protected_paths": list(protected_paths)}
    project_files = PROGRAM_FILES | {
        "todo.md": TODO_LIST,
        "fab/project/config.yaml": yaml.dump_document(config),
    }
    for name, text in project_files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    project, git = Project(root), Git(root)
    project.changes_dir.mkdir()
    git("init", "-q", "-b", "main")
    git("config", "user.name", "fab demo")
    git("config", "user.email", "demo@localhost")
    regenerate_memory_files(project)
    git("add", "--all")
    git("commit", "-q", "-m", "Start textkit, with a list of six changes to make")
