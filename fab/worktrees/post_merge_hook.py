"""Running the user's `post-merge` hook apart from the merge, so that it delays no landing."""

import math
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fab.detached_process import spawn_module
from fab.project import Project
from supervisor.git import Git
from supervisor.storage import files


def list_disabling_settings(git: Git) -> list[str]:
    """Return the settings under which git runs no `post-merge` hook."""
    rows = git.try_run(
        "config", "--name-only", "--get-regexp", r"^hook\..*\.event$", "^post-merge$"
    )
    names = (row.removesuffix(".event") for row in (rows or "").splitlines())
    return ["core.hooksPath=/dev/null", *(f"{name}.enabled=false" for name in names)]


def start_post_merge_hook(checkout: Project, git: Git) -> None:
    """Start the hook of the working tree of `git` in the background, if it has one. Blocks."""
    script = git.cwd / git("rev-parse", "--git-path", "hooks/post-merge")
    if script.exists() or list_disabling_settings(git)[1:]:
        with suppress(OSError), open(checkout.run_dir / "post-merge.log", "ab") as log:
            spawn_module(__spec__.name, [str(checkout.run_dir / "post-merge.lock")], git.cwd, log)


if __name__ == "__main__":
    # One at a time, as after consecutive merges. The hook's children do not inherit the lock.
    with files.lock_file(Path(sys.argv[1]), math.inf):
        subprocess.run(
            ["git", "hook", "run", "--ignore-missing", "post-merge", "--", "0"], check=False
        )
