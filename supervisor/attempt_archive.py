"""Archiving of earlier attempts, and removal of a change's dispatch state."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from supervisor.dispatch_paths import Dispatch, list_dispatches, validate_dispatch_name
from supervisor.errors import BadFileError, FabError
from supervisor.observe import read_observation
from supervisor.record import AttemptRecord, read_record
from supervisor.storage import files

# The record is moved first, so no observer pairs it with missing files and reports it orphaned.
_MOVED_SUFFIXES = (".yaml", ".exit", ".ended", "-result.yaml", ".log")
_COPIED_SUFFIXES = ("-prompt.md", "-result.yaml", ".yaml")


def create_dispatch_directories(dispatch: Dispatch) -> None:
    """Create the dispatch's directories with mode 0700, since prompts and logs hold secrets."""
    files.create_private_directory(dispatch.dir.parent)
    try:
        if dispatch.dir.stat().st_mode & 0o077:
            dispatch.dir.chmod(0o700)
    except FileNotFoundError:
        dispatch.dir.mkdir(mode=0o700, exist_ok=True)


def collect_result(dispatch: Dispatch) -> None:
    """Move a result that the worker wrote in its worktree or sandbox to the state directory."""
    for path in reversed(dispatch.uncollected_result_paths):
        with suppress(FileNotFoundError):
            path.replace(dispatch.stored_result_path)


def list_archived_attempts(dispatch: Dispatch) -> list[int]:
    """Return the numbers of the attempts in `attempts/`, in ascending order."""
    try:
        names = os.listdir(dispatch.get_archived_path(0, "").parent)
    except FileNotFoundError:
        return []
    pattern = re.compile(rf"{re.escape(dispatch.stage)}\.(\d+)\.yaml")
    return sorted(int(match[1]) for match in map(pattern.fullmatch, names) if match)


def read_archived_records(dispatch: Dispatch) -> dict[int, AttemptRecord]:
    """Return the records in `attempts/`, by attempt number."""
    return {
        number: read_record(dispatch.get_archived_path(number, ".yaml"))
        for number in list_archived_attempts(dispatch)
    }


def archive_attempt(dispatch: Dispatch) -> int:
    """Move the last attempt's files to `attempts/`, and return the number of the next attempt.

    The caller must hold the dispatch lock. A second call completes an interrupted one.
    """
    number = _get_last_attempt_number(dispatch)
    if dispatch.record_path.exists():
        _copy_to_archive(dispatch, number, "-prompt.md")
    collect_result(dispatch)
    for suffix in _MOVED_SUFFIXES:
        with suppress(FileNotFoundError):
            if number and not dispatch.get_archived_path(number, suffix).exists():
                dispatch.get_file_path(suffix).rename(dispatch.get_archived_path(number, suffix))
            else:
                dispatch.get_file_path(suffix).unlink()
    return number + 1


def copy_attempt_to_archive(dispatch: Dispatch) -> int:
    """Copy the last attempt to `attempts/` and return its number. Requires the dispatch lock."""
    number = _get_last_attempt_number(dispatch)
    collect_result(dispatch)
    for suffix in _COPIED_SUFFIXES:
        _copy_to_archive(dispatch, number, suffix)
    return number


def delete_archived_copy(dispatch: Dispatch, number: int) -> None:
    """Delete the files that `copy_attempt_to_archive` wrote for attempt `number`."""
    for suffix in _COPIED_SUFFIXES:
        dispatch.get_archived_path(number, suffix).unlink(missing_ok=True)


def _get_last_attempt_number(dispatch: Dispatch) -> int:
    """Return the last attempt's number. After a kill, it may be both current and archived."""
    number = max(list_archived_attempts(dispatch), default=0)
    try:
        record = dispatch.record_path.read_bytes()
    except FileNotFoundError:
        return number
    is_copied = number and dispatch.get_archived_path(number, ".yaml").read_bytes() == record
    return number if is_copied else number + 1


def _copy_to_archive(dispatch: Dispatch, number: int, suffix: str) -> None:
    dispatch.get_archived_path(number, "").parent.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        data = dispatch.get_file_path(suffix).read_bytes()
        # A prompt can be regenerated, so it is not worth an fsync.
        sync = suffix != "-prompt.md"
        files.write_atomic(
            dispatch.get_archived_path(number, suffix), data, files.PRIVATE_MODE, sync=sync
        )


def list_running_stages(root: Path, change: str) -> list[str]:
    """Return the stages of `change` that have a running worker or an unreadable record."""
    stages = []
    for dispatch in list_dispatches(root, change):
        try:
            if (observation := read_observation(dispatch)) and observation.is_running:
                stages.append(dispatch.stage)
        except BadFileError:
            stages.append(dispatch.stage)
    return stages


def remove_dispatch_state(root: Path, change: str) -> bool:
    """Delete the dispatch state of `change`. Return False if there was none.

    Raises FabError if a worker may be running. Blocks on the dispatch lock.
    """
    validate_dispatch_name(change)
    any_stage = Dispatch(root, change, "any")
    if not any_stage.dir.is_dir():
        return False
    with files.lock_file(any_stage.lock_path):
        if stages := list_running_stages(root, change):
            raise FabError(
                f"{change}/{stages[0]} may still be running, so its state was left; "
                f"run `fab dispatch kill {change} {stages[0]}` first, or add --force"
            )
        with suppress(FileNotFoundError):
            shutil.rmtree(any_stage.dir)
        os.unlink(any_stage.lock_path)
    return True
