"""Copies of a change's files from before a worker ran, kept beside its dispatch records.

In a worktree these are outside the worker's reach, and they decide: a `git reset`, a `git clean` or
an edit in the tree changes neither the stage progress nor what the plan and the intake ask.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from fab.change.bypasses import copy_logged_bypasses
from fab.change.instance_lookup import get_progress_rank
from fab.change.resolve import STATE_FILES, STATUS_FILE, Change
from fab.change.status import parse_status, read_status
from fab.change.status_transaction import edit_status
from fab.run_state.dispatch_lookup import get_dispatch
from fab.run_state.model import ActiveStage
from fab.stage import Stage
from supervisor import attempt_archive
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files

INTAKE, PLAN = "intake.md", "plan.md"
_HISTORY = STATE_FILES[1]

type StageInputs = dict[str, str]


def save_inputs(change: Change, *, in_worktree: bool) -> None:
    """Save the present plan of `change` and, `in_worktree`, its intake, status and history."""
    inputs = {}
    for name in (PLAN, INTAKE, *STATE_FILES) if in_worktree else (PLAN,):
        with suppress(FileNotFoundError):
            inputs[name] = os.fsdecode((change.dir / name).read_bytes())
    write_inputs(change, inputs)


def write_inputs(change: Change, inputs: StageInputs) -> None:
    """Replace the saved files of `change` with `inputs`."""
    if inputs != read_inputs(change):
        attempt_archive.create_dispatch_directories(get_dispatch(change, Stage.APPLY))
        files.write_atomic(_get_path(change), json.dumps(inputs), files.PRIVATE_MODE, sync=False)


def read_inputs(change: Change) -> StageInputs:
    """Return the text of each file that `save_inputs` last saved, by name."""
    try:
        inputs: StageInputs = json.loads(_get_path(change).read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return inputs


def restore_lost_progress(change: Change, *, is_stage_active: bool) -> bool:
    """Restore a status that is missing or behind the saved one. Return True if it was.

    Every event moves a status forward, so only a `git reset` or the like moves one back. One that
    cannot be read is restored only while `is_stage_active`, since otherwise the user has edited it.
    """
    inputs = read_inputs(change)
    if STATUS_FILE not in inputs:
        return False
    saved = parse_status(files.normalize_text(inputs[STATUS_FILE]), _get_path(change))
    try:
        is_lost = get_progress_rank(read_status(change)) < get_progress_rank(saved)
    except BadFileError:
        is_lost = is_stage_active
    except FabError:
        is_lost = True
    if is_lost:
        restore_file(change, STATUS_FILE, inputs)
    is_history_intact = False
    with suppress(FileNotFoundError):
        history = os.fsdecode(change.history_path.read_bytes())
        is_history_intact = history.startswith(inputs.get(_HISTORY, ""))
    if not is_history_intact and (is_lost or is_stage_active):
        _restore_history(change, inputs)
    if is_stage_active:
        copy_logged_bypasses(change)
    return is_lost


def _restore_history(change: Change, inputs: StageInputs) -> None:
    """Restore the saved history, then the `dispatch`, `task` and `bypass` events that it lacks."""
    if _HISTORY not in inputs:
        return
    lines = inputs[_HISTORY].splitlines()
    with suppress(FileNotFoundError):
        saved_lines = set(lines)
        lines += (
            line
            for line in os.fsdecode(change.history_path.read_bytes()).splitlines()
            if line not in saved_lines and re.search('"event":"(dispatch|task|bypass)"', line)
        )
    restore_file(change, _HISTORY, {_HISTORY: "".join(f"{line}\n" for line in lines)})


def has_moved_stages(change: Change, active_stage: ActiveStage) -> bool:
    """Return True if the worker of `active_stage` has changed the stage progress or its metrics."""
    status = read_status(change)
    is_same = all(
        status.progress[Stage(name)] == old for name, old in active_stage.progress.items()
    )
    return not is_same or _read_saved_metrics(change) != status.fields.get("stage_metrics")


def undo_transitions(change: Change, active_stage: ActiveStage) -> None:
    """Restore the stage progress and metrics from before the worker of `active_stage`. Blocks."""
    metrics = _read_saved_metrics(change)
    with edit_status(change) as transaction:
        transaction.merge_fields("progress", active_stage.progress)
        transaction.fields["stage_metrics"] = metrics or {}


def _read_saved_metrics(change: Change) -> object:
    saved = read_inputs(change).get(STATUS_FILE)
    status = (
        parse_status(files.normalize_text(saved), _get_path(change))
        if saved
        else read_status(change)
    )
    return status.fields.get("stage_metrics")


def restore_file(change: Change, name: str, inputs: StageInputs) -> None:
    """Write the file `name` of `change` as `inputs` has it, if it has it and it differs."""
    path = change.dir / name
    if name in inputs and not (path.is_file() and path.read_bytes() == os.fsencode(inputs[name])):
        change.dir.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            path.unlink()
        files.write_atomic(path, inputs[name])


def _get_path(change: Change) -> Path:
    return files.join_path(get_dispatch(change, Stage.APPLY).dir, "inputs.json")
