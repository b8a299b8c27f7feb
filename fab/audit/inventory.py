"""What the checks of an audit share, read once: changes, run states and the target's history."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fab.audit.findings import AuditLimits, Finding, FindingKind
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import STATUS_FILE, Change, list_changes
from fab.change.status import Status, read_status
from fab.change.status_index import IndexEntry, StatusIndex
from fab.config.cascade import read_config
from fab.merge.target import get_target_branch
from fab.project import Project
from fab.run_state.model import RunState
from fab.run_state.store import EMPTY_RUN_STATE, get_run_state_path, read_run_state
from fab.worktrees.history import map_trailer_commits
from fab.worktrees.objects import open_repository
from supervisor import timestamps
from supervisor.errors import FabError, describe_error


def open_report_index(project: Project) -> StatusIndex:
    """Return the index of what the audit and the report derive from the files of a change."""
    return StatusIndex(project, "report", ("intake.md", "plan.md", ".history.jsonl"))


@dataclass
class AuditedChange:
    """The current instance of a change that is not archived."""

    change: Change
    run_state: RunState
    index_entry: IndexEntry
    known_status: Status | None = None

    @property
    def status(self) -> Status:
        """The status, which is read on first use."""
        self.known_status = self.known_status or read_status(self.change)
        return self.known_status

    def get_derived_value(self, derive: Callable[[AuditedChange], object]) -> Any:
        """Return the JSON value `derive(self)`, from the index if the files have not changed.

        `derive` may read only `run_state` and the files of `open_report_index`.
        """
        if (key := derive.__name__) not in self.index_entry:
            self.index_entry[key] = derive(self)
        return self.index_entry[key]


class BranchTip(NamedTuple):
    """The commit that a branch names, and its first parent."""

    commit: str
    parent: str


class Inventory:
    """The state of the checkout `project`. `read_errors` has a finding for each unreadable file."""

    def __init__(
        self,
        project: Project,
        limits: AuditLimits,
        statuses: Mapping[Change, Status],
        index: StatusIndex,
    ) -> None:
        self.project, self.limits, self._statuses = project, limits, statuses
        self.git = open_repository(project)
        self.read_errors: list[Finding] = []
        self.worktrees = project.list_worktrees()
        self.run_states: dict[str, RunState] = {}
        for path in get_run_state_path(project, "any").parent.glob("*.json"):
            with self.report_read_errors(path.stem):
                self.run_states[path.stem] = read_run_state(project, path.stem)
        self.changes: list[AuditedChange] = []
        self.change_names: set[str] = set()
        changes_directory = str(project.changes_dir)
        for change in list_changes(project):
            entry = index.get_entry(
                status_path := f"{changes_directory}/{change.name}/{STATUS_FILE}"
            )
            if entry or os.path.exists(status_path):
                self.change_names.add(change.name)
                with self.report_read_errors(change.id):
                    self.changes.append(self._read_change(change, entry))

    @contextmanager
    def report_read_errors(self, change_id: str = "") -> Iterator[None]:
        """Turn an error of the block into a finding, so that the other checks still run."""
        try:
            yield
        except (FabError, OSError) as error:
            remedy = "correct or restore what the message names, then run `fab audit` again"
            self.read_errors.append(
                Finding(FindingKind.UNREADABLE, change_id, describe_error(error), remedy)
            )

    def is_expired(self, timestamp: object) -> bool:
        """Return True if `timestamp` is valid and more than `limits.days` days old."""
        with suppress(ValueError):
            age_s = time.time() - timestamps.parse_timestamp(str(timestamp))
            return age_s > self.limits.days * 86400
        return False

    @cached_property
    def target(self) -> str:
        """The ref of the target branch, or else HEAD. It is empty if there is no commit."""
        with suppress(FabError):
            return f"refs/heads/{get_target_branch(self.project, read_config(self.project))}"
        return "HEAD" if self.git.resolve_commit("HEAD") else ""

    @cached_property
    def target_commits(self) -> frozenset[str]:
        """Every commit in the history of the target."""
        return frozenset(self.git("rev-list", self.target, "--").split() if self.target else ())

    @cached_property
    def recent_commits(self) -> frozenset[str]:
        """The target's commits of the last `limits.days` days."""
        since = f"--max-age={max(0, int(time.time()) - self.limits.days * 86400)}"
        return frozenset(self.git("rev-list", since, self.target, "--").split())

    @cached_property
    def commits_by_trailer(self) -> dict[str, str]:
        """For each change id, the newest commit of the target that has its trailer."""
        return map_trailer_commits(self.git, self.target) if self.target else {}

    @cached_property
    def branches(self) -> dict[str, BranchTip]:
        """The local branches, by name."""
        pattern = "--format=%(refname:lstrip=2) %(objectname) %(parent) "
        listing = self.git("for-each-ref", pattern, "refs/heads") if self.target else ""
        rows = (f"{line} ".split(" ") for line in listing.splitlines())
        return {row[0]: BranchTip(row[1], row[2]) for row in rows}

    def has_landed(self, audited: AuditedChange) -> bool:
        """Return True if fab or the user has merged the work of `audited`."""
        run_state = audited.run_state
        return bool(run_state.merge_commit) or (
            audited.change.id in self.commits_by_trailer
            and not (run_state.active_stage or run_state.stop)
        )

    def _read_change(self, change: Change, entry: IndexEntry) -> AuditedChange:
        run_state = self.run_states.get(change.id)
        if run_state is None or run_state.name != change.name:
            run_state = EMPTY_RUN_STATE
        # A running worker may have edited its worktree's status, which the run will restore.
        if change.name in self.worktrees and not (
            run_state.active_stage and run_state.has_live_owner
        ):
            change = get_current_instance(change)
        if change.name in self.worktrees or run_state is not EMPTY_RUN_STATE:
            entry = {}
        # Values are stored only for a change whose status is readable.
        status = self._statuses.get(change) or (None if entry else read_status(change))
        return AuditedChange(change, run_state, entry, status)
