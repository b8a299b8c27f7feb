"""The paths of a dispatch's files under `.fab-dispatch/`. docs/files.md names their writers."""

import os
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from supervisor.errors import FabError
from supervisor.record import AttemptRecord, read_record
from supervisor.state_directory import find_state_directory
from supervisor.storage import files

DISPATCH_DIR = ".fab-dispatch"


@dataclass(frozen=True)
class Dispatch:
    """One stage of one change, in the tree at `root`."""

    root: Path
    change: str
    stage: str

    def __post_init__(self) -> None:
        validate_dispatch_name(self.change)
        validate_dispatch_name(self.stage)

    def __str__(self) -> str:
        return f"{self.change}/{self.stage}"

    @property
    def base_stage(self) -> str:
        """`stage` without the number of an additional worker: `review` for `review-2`."""
        return re.sub(r"-\d+$", "", self.stage)

    @cached_property
    def dir(self) -> Path:
        """The change's records, prompts and logs. A worktree has them in its state directory."""
        return files.join_path(get_dispatch_root(self.root), self.change)

    @property
    def tree_dir(self) -> Path:
        """The files that are exchanged with an agent, which may be confined to its tree."""
        return files.join_path(self.root, f"{DISPATCH_DIR}/{self.change}")

    def get_file_path(self, suffix: str) -> Path:
        """Return the path of `{stage}{suffix}`."""
        return files.join_path(self.dir, self.stage + suffix)

    def get_archived_path(self, attempt: int, suffix: str) -> Path:
        """Return the path of an earlier attempt's file in `attempts/`."""
        return files.join_path(self.dir, f"attempts/{self.stage}.{attempt}{suffix}")

    @property
    def record_path(self) -> Path:
        """The record of the last attempt."""
        return self.get_file_path(".yaml")

    @property
    def prompt_path(self) -> Path:
        """The stored prompt."""
        return self.get_file_path("-prompt.md")

    @property
    def tree_result_path(self) -> Path:
        """The result path that the prompt names."""
        return files.join_path(self.tree_dir, f"{self.stage}-result.yaml")

    @property
    def stored_result_path(self) -> Path:
        """The result path in `FAB_WORKER_RESULT`. In a worktree, it survives `git clean`."""
        return self.get_file_path("-result.yaml")

    @property
    def sandbox_result_path(self) -> Path:
        """The value of `FAB_WORKER_RESULT` in a sandbox, where `dir` is read-only."""
        return files.join_path(self.dir, f"{self.stage}.sandbox/outbox/{self.stage}-result.yaml")

    @property
    def uncollected_result_paths(self) -> tuple[Path, ...]:
        """The paths from which `collect_result` moves a result, in order of precedence."""
        if self.tree_dir == self.dir:
            return ()
        return self.tree_result_path, self.sandbox_result_path

    @property
    def result_path(self) -> Path:
        """The result path that the worker used."""
        existing = (path for path in self.uncollected_result_paths if path.exists())
        return next(existing, self.stored_result_path)

    @property
    def sandbox_dir(self) -> Path:
        """The private files of the stage's sandbox."""
        return self.get_file_path(".sandbox")

    @property
    def log_path(self) -> Path:
        """The output of a headless worker, or the last screen of a pane."""
        return self.get_file_path(".log")

    @property
    def exit_path(self) -> Path:
        """The exit code of a headless worker."""
        return self.get_file_path(".exit")

    @property
    def termination_reason_path(self) -> Path:
        """The `TerminationReason`, if fab terminated the worker."""
        return self.get_file_path(".ended")

    @property
    def lock_path(self) -> Path:
        """The lock for all stages of the change. It is outside `dir`, which `clean` deletes."""
        return files.join_path(self.dir.parent, f"{self.change}.lock")

    def prepare_tree_directory(self) -> None:
        """Create `tree_dir`, which an earlier worker may have deleted."""
        if self.tree_dir != self.dir:
            files.create_private_directory(self.tree_dir.parent)
            self.tree_dir.mkdir(mode=0o700, exist_ok=True)

    def load_record(self) -> AttemptRecord | None:
        """Return the last attempt's record, or None if there is none."""
        try:
            return read_record(self.record_path)
        except FileNotFoundError, NotADirectoryError:
            return None

    def save_record(self, record: AttemptRecord) -> None:
        """Write `record` atomically. The caller must hold the dispatch lock."""
        files.write_state(self.record_path, record.to_yaml())


def get_dispatch_root(root: Path) -> Path:
    """Return the `.fab-dispatch` directory that has the records of the tree at `root`."""
    return files.join_path(find_state_directory(root) or root, DISPATCH_DIR)


@cache
def validate_dispatch_name(name: str) -> None:
    """Raise FabError unless the change id or stage `name` is safe as a file name."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise FabError(f'"{name}" cannot name a dispatch: use letters, digits and hyphens')


def list_dispatched_changes(root: Path) -> list[str]:
    """Return the ids of the changes that have dispatch state in the tree at `root`."""
    try:
        entries = list(os.scandir(get_dispatch_root(root)))
    except FileNotFoundError, NotADirectoryError:
        return []
    return sorted(
        entry.name for entry in entries if entry.is_dir() and re.fullmatch(r"\w[\w.-]*", entry.name)
    )


def list_dispatches(root: Path, change: str | None = None) -> list[Dispatch]:
    """Return the dispatches that have a record under `root`, for `change` or for all changes."""
    return [
        Dispatch(root, change_id, path.stem)
        for change_id in (list_dispatched_changes(root) if change is None else [change])
        for path in sorted((get_dispatch_root(root) / change_id).glob("*.yaml"))
        if re.fullmatch(r"[a-z-]+(-\d+)?", path.stem) and not path.stem.endswith("-result")
    ]
