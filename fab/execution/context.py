"""The state that all changes of one run share, and the state of each change."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from fab.agents.roles import AgentProfile
from fab.change.base_branch import list_upstreams
from fab.change.resolve import Change
from fab.config.cascade import Config
from fab.events.log import EventLog
from fab.execution.clean_verification import CleanVerifier
from fab.execution.isolation import build_environment
from fab.execution.launcher import LaunchOptions
from fab.execution.options import RunOptions
from fab.execution.worker_pool import WorkerPool
from fab.github_client import get_origin_environment
from fab.project import Project
from fab.run_state.dispatch_lookup import get_dispatch
from fab.run_state.model import RunState, Stop, StoppedError, WaitReason
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import ChangeStopped, Transition, WaitChanged
from fab.stage import Stage
from fab.worktrees.in_place import InPlace
from fab.worktrees.managed import Worktree
from supervisor.dispatch_paths import Dispatch
from supervisor.system.watcher import EventWatcher


@dataclass(frozen=True)
class RunContext:
    """`project` is the tree that the run was started in, and `config` is read from there."""

    project: Project
    config: Config
    options: RunOptions
    launch_options: LaunchOptions
    worker_pool: WorkerPool
    event_log: EventLog
    watcher: EventWatcher
    is_unattended: bool = True
    base: str = "HEAD"
    """The revision that new worktrees start from."""
    upstream: str = "HEAD"
    """The revision in which the changes' work is expected to land."""
    started_s: float = field(default_factory=time.time)

    @cached_property
    def get_upstreams(self) -> Callable[[str], list[str]]:
        """`list_upstreams` for a base branch, cached. The first call for each branch blocks."""
        return cache(partial(list_upstreams, self.project.root))

    @cached_property
    def verifier(self) -> CleanVerifier:
        """The verifier of commits in scratch worktrees."""
        return CleanVerifier(self.project, self.config, self.watcher, self.event_log)


@dataclass(frozen=True)
class WorkerSpec:
    """One of several workers of a stage, with its own dispatch `name` and its own `profiles`."""

    name: str
    profiles: list[AgentProfile]
    idempotency_key: str = ""
    """If set, the attempts with this key are the unprocessed ones, whatever the run state says."""
    read_only_path: Path | None = None
    stops: list[Stop] = field(default_factory=list)
    """The stops of its attempts. The caller decides whether one stops the change."""


@dataclass(frozen=True)
class ChangeContext:
    """One change, or one `candidate` of it, in one tree. `change` is that tree's instance."""

    run: RunContext
    change: Change
    tree: InPlace | Worktree
    store: RunStateStore
    candidate: int | None = None
    base_ref: str = ""
    """The ref of the change's own `base_branch`, which overrides the run's revisions."""
    worker: WorkerSpec | None = None

    @property
    def slot_key(self) -> str:
        """The key under which its worker holds a slot or probes a provider."""
        is_additional = self.worker and self.worker.idempotency_key
        suffix = f"/{self.worker.name}" if self.worker and is_additional else ""
        return self.store.key + suffix

    @property
    def base(self) -> str:
        """The revision that its worktree starts from."""
        return self.base_ref or self.run.base

    @property
    def upstream(self) -> str:
        """The revision in which its work is expected to land."""
        return self.base_ref or self.run.upstream

    @property
    def state(self) -> RunState:
        return self.store.state

    def get_dispatch(self, stage: str) -> Dispatch:
        """Return the dispatch of `stage` in this tree, or that of `worker`."""
        return get_dispatch(self.change, self.worker.name if self.worker else stage)

    def build_environment(self, stage: str = "") -> dict[str, str | None]:
        """Return the variables to change for the worker or hook of `stage`. Blocks."""
        environment = build_environment(self.tree) if isinstance(self.tree, Worktree) else {}
        if stage in (Stage.SHIP, Stage.REVIEW_PR):
            environment |= get_origin_environment(self.run.project.root)
        return environment

    def commit_transition(self, transition: Transition) -> None:
        """Apply `transition` to the change's run state, and write it."""
        self.store.commit_transition(transition)

    def commit_decision(self, transition: Transition) -> None:
        """Commit `transition`, and raise StoppedError if it has stopped the change."""
        self.commit_transition(transition)
        if self.state.stop:
            raise StoppedError(self.state.stop)

    def emit_event(self, event: str, message: str, **fields: Any) -> None:
        """Emit an event about this change."""
        subject = {"change": self.change.id, "name": self.change.name, "candidate": self.candidate}
        self.run.event_log.emit_event(event, message, **subject, **fields)

    def report_waiting(
        self, message: str, stage: str, *, needs_user: bool = False, **fields: Any
    ) -> None:
        """Record and announce, once, what delays the change. An empty `message` ends the wait."""
        reason = WaitReason(message, needs_user) if message else None
        if reason != self.state.wait_reason:
            self.commit_transition(WaitChanged(reason))
            if reason:
                self.emit_event(
                    "waiting", message, stage=stage or None, needs_person=needs_user, **fields
                )


def report_stop(
    event_log: EventLog, change: Change, store: RunStateStore | None, stop: Stop
) -> None:
    """Announce `stop`, and record it if this run has the claim `store` on `change`."""
    if store:
        with suppress(OSError):
            store.commit_transition(ChangeStopped(store.state.stop or stop))
    event_log.emit_event(
        "change-stopped",
        stop.reason,
        change=change.id,
        name=change.name,
        stage=stop.stage or None,
        why=stop.code,
        path=stop.path or None,
        reason=stop.reason,
    )
