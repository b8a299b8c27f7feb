"""Finds the instances of each change in a repository's worktrees, and reads the current one."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from fab.change.instance_lookup import get_progress_rank
from fab.change.resolve import (
    STATUS_FILE,
    Change,
    list_archived_changes,
    list_change_names,
    parse_change_id,
)
from fab.change.stages import FINISHED_STATES, get_display_stage
from fab.change.status import Status, parse_status, read_status_text
from fab.change.status_index import StatusIndex
from fab.project import Project
from fab.run_state.model import RunState, StopCode
from fab.run_state.store import EMPTY_RUN_STATE, read_run_state
from fab.view.indexed_status import read_indexed_status
from fab.view.rows import StoredState
from supervisor.dispatch_paths import Dispatch, get_dispatch_root, list_dispatches
from supervisor.errors import BadFileError
from supervisor.git import Git
from supervisor.observe import Observation, read_exit_code, read_observation


class StatePaths(NamedTuple):
    """The paths of an instance's state, as strings because each refresh checks thousands."""

    status_file: str
    dispatch_directory: str
    run_state_file: str


class ChangeInstance(NamedTuple):
    """One directory of a change, in the working tree `root`.

    `checkout` is the checkout that stores its run state. A `--best-of` candidate has a
    `candidate_number`, including the leading dot.
    """

    checkout: str
    root: str
    dispatch_root: str
    name: str
    candidate_number: str = ""

    @property
    def change(self) -> Change:
        """The change in this instance's working tree."""
        return Change(Project(Path(self.root)), self.name)

    @property
    def status_path(self) -> str:
        """The path of this instance's status file."""
        return f"{self.root}/fab/changes/{self.name}/{STATUS_FILE}"

    def get_state_paths(self) -> StatePaths:
        """Return the paths of the files that determine this instance's row."""
        change_id = parse_change_id(self.name)
        return StatePaths(
            self.status_path,
            f"{self.dispatch_root}/{change_id}",
            f"{self.checkout}/.fab-run/changes/{change_id}{self.candidate_number}.json",
        )


def list_checkouts(project: Project) -> list[Project]:
    """Return this checkout, then the user's other worktrees. Each has its own runs."""
    worktrees = (Project(root / project.prefix) for root in Git(project.root).list_worktrees())
    others = (
        worktree
        for worktree in worktrees
        if worktree.checkout == worktree and worktree.fab_dir.is_dir()
    )
    return list(dict.fromkeys([project.checkout, *others]))


def find_instances(checkouts: Sequence[Project]) -> dict[str, list[ChangeInstance]]:
    """Return the instances in `checkouts` and their worktrees, keyed by change name.

    A change that the first checkout has archived is omitted even if another still has it.
    """
    instances_by_name: dict[str, list[ChangeInstance]] = defaultdict(list)
    for checkout in checkouts:
        root, names = str(checkout.root), set(list_change_names(checkout))
        dispatch_root = str(get_dispatch_root(checkout.root))
        for name in names:
            instances_by_name[name].append(ChangeInstance(root, root, dispatch_root, name))
        for worktree_name, worktree in checkout.list_worktrees().items():
            name = worktree_name if worktree_name in names else re.sub(r"\.\d+$", "", worktree_name)
            if name in names:
                worktree_dispatch_root = str(get_dispatch_root(worktree.root))
                instances_by_name[name].append(
                    ChangeInstance(
                        root,
                        str(worktree.root),
                        worktree_dispatch_root,
                        name,
                        worktree_name[len(name) :],
                    )
                )
    own_root = str(checkouts[0].root)
    foreign_names = {
        name for name, instances in instances_by_name.items() if instances[0].checkout != own_root
    }
    for change in list_archived_changes(checkouts[0]) if foreign_names else ():
        if change.name in foreign_names:
            instances_by_name.pop(change.name, None)
    return instances_by_name


def list_dormant_changes(instances_by_name: Mapping[str, list[ChangeInstance]]) -> list[str]:
    """Return the name of each change that has no other instance, dispatch or run state."""

    @cache
    def list_used_ids(checkout: str, dispatch_root: str) -> set[str] | None:
        """Return None if a directory is unreadable."""
        ids: set[str] = set()
        for directory in (dispatch_root, f"{checkout}/.fab-run/changes"):
            try:
                ids.update(name.partition(".")[0] for name in os.listdir(directory))
            except FileNotFoundError:
                continue
            except OSError:
                return None
        return ids

    return [
        name
        for name, instances in instances_by_name.items()
        if len(instances) == 1
        and (ids := list_used_ids(instances[0].checkout, instances[0].dispatch_root)) is not None
        and parse_change_id(name).partition(".")[0] not in ids
    ]


def read_stored_state(
    instances: Sequence[ChangeInstance], index: StatusIndex | None = None
) -> StoredState | None:
    """Read the instance that has a running worker, or else the one with the most progress.

    Returns None if none of `instances` has a status file.
    """
    running = {instance: _list_running_attempts(instance) for instance in instances}
    statuses = {
        instance: _read_status(instance, index)
        for instance in instances
        if not instance.candidate_number and os.path.exists(instance.status_path)
    }
    if not statuses:
        return None
    run_states = {
        instance.checkout: _read_instance_run_state(instance)
        for instance in statuses
        if instance.checkout == instance.root
    }

    def get_rank(instance: ChangeInstance) -> tuple[object, ...]:
        run_state = run_states.get(instance.checkout, EMPTY_RUN_STATE)
        usage_indicators = (
            run_state.name,
            os.path.isdir(instance.get_state_paths().dispatch_directory),
            instance.root != instance.checkout,
        )
        return (
            bool(running[instance]),
            run_state.has_live_owner,
            get_progress_rank(statuses[instance]),
            *map(bool, usage_indicators),
        )

    current = max(statuses, key=get_rank)
    change, status = current.change, statuses[current]
    run_state = run_states.get(current.checkout, EMPTY_RUN_STATE)
    running_attempts = tuple(observation for each in running.values() for observation in each)
    stage, state = get_display_stage(status.progress)
    last_attempt = None
    if (
        not running_attempts
        and state not in FINISHED_STATES
        and os.path.isdir(current.get_state_paths().dispatch_directory)
    ):
        last_attempt = read_observation(Dispatch(change.project.root, change.id, stage.value))
    iteration = status.get_iteration_count(stage)
    return StoredState(
        change,
        status,
        run_state,
        running_attempts,
        last_attempt
        if last_attempt and last_attempt.record.metadata.iteration in (None, iteration)
        else None,
        _is_answered(change.project, run_state),
        tuple(
            _read_instance_run_state(instance)
            for instance in instances
            if instance.candidate_number
        ),
    )


def _is_answered(project: Project, run_state: RunState) -> bool:
    """Return True if the user has given the answer or the approval that `run_state` waits for."""
    if run_state.stop is None:
        return False
    from fab.run_state.approvals import is_request_approved
    from fab.run_state.questions import read_answer

    has_question = run_state.stop.code is StopCode.QUESTION
    return (has_question and read_answer(project, run_state) is not None) or is_request_approved(
        project, run_state
    )


def _list_running_attempts(instance: ChangeInstance) -> list[Observation]:
    if not os.path.isdir(instance.get_state_paths().dispatch_directory):
        return []
    dispatches = list_dispatches(Path(instance.root), instance.change.id)
    unfinished = (
        read_observation(each) for each in dispatches if read_exit_code(each.exit_path) is None
    )
    return [observation for observation in unfinished if observation and observation.is_running]


def _read_instance_run_state(instance: ChangeInstance) -> RunState:
    if not os.path.exists(instance.get_state_paths().run_state_file):
        return EMPTY_RUN_STATE
    return read_run_state(instance.change.project, instance.change.id + instance.candidate_number)


def _read_status(instance: ChangeInstance, index: StatusIndex | None) -> Status:
    change = instance.change
    if index:
        return read_indexed_status(index, change, instance.status_path)
    text = read_status_text(change)
    try:
        return _parse_status_cached(text)
    except BadFileError:
        return parse_status(text, change.status_path)


@lru_cache(256)
def _parse_status_cached(text: str) -> Status:
    """Parse a status file's text. Most instances of a change have identical text."""
    return parse_status(text, Path(STATUS_FILE))
