"""The interface that every kind of worker implements."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptMetadata, AttemptRecord, HostSpec
from supervisor.state import LivenessReport
from supervisor.system.processes import ProcessIdentity

if TYPE_CHECKING:
    from supervisor.sandbox.policy import SandboxPolicy
    from supervisor.system.watcher import EventWatcher, Subscription


@dataclass(frozen=True)
class LaunchRequest:
    """A request to launch an attempt. If `prompt` is None, the stored prompt is reused.

    `pane` holds the placement options of a pane worker. `host` names the host that `host_spec`
    describes. `environment` overrides the variables of a local worker; None unsets one.
    `sandbox` confines the worker; its record has `command` as it is here.
    """

    command: str
    prompt: bytes | None
    timeout_s: int = 0
    stall_s: int = 0
    pane: Mapping[str, Any] | None = None
    host: str = ""
    host_spec: HostSpec | None = None
    metadata: AttemptMetadata = field(default_factory=AttemptMetadata)
    environment: Mapping[str, str | None] = field(default_factory=dict)
    sandbox: SandboxPolicy | None = None


class BaseWorker(ABC):
    """One attempt. The record is the only handle, so adopting a worker is the ordinary path.

    Worker modules import anyio inside their async methods, as `fab dispatch status` loads them.
    """

    def __init__(self, dispatch: Dispatch, record: AttemptRecord) -> None:
        self.dispatch = dispatch
        self.record = record

    async def validate_request(self, request: LaunchRequest) -> None:  # noqa: B027
        """Raise if `request` cannot be launched. Runs before the last attempt is archived."""

    @abstractmethod
    async def launch_attempt(self, request: LaunchRequest) -> AttemptRecord:
        """Spawn the worker, save the record with its identity, and only then let it start."""

    @abstractmethod
    def get_liveness(self) -> LivenessReport:
        """Return the worker's liveness from local information, without waiting."""

    @abstractmethod
    async def terminate(self) -> bool:
        """Terminate all of the worker's processes and wait for them. True if there were any."""

    def get_process_identity(self) -> ProcessIdentity | None:
        """Return the root of the worker's process tree, if it is on this machine."""
        return self.record.identity

    def get_last_output_time(self) -> float:
        """Return the time of the worker's last output in epoch seconds; 0 if it is unknown."""
        try:
            return self.dispatch.log_path.stat().st_mtime
        except FileNotFoundError:
            return 0.0

    @property
    def needs_refresh(self) -> bool:
        """Whether `get_liveness` and the local files depend on a call of `refresh_status`."""
        return False

    async def refresh_status(self) -> None:  # noqa: B027
        """Update `get_liveness` and the local files. On failure the liveness is unknown."""

    @asynccontextmanager
    async def watch_state(self, watcher: EventWatcher) -> AsyncIterator[Subscription]:
        """Subscribe to the events that can change the state, and keep `get_liveness` current."""
        identities = [identity] if (identity := self.get_process_identity()) else []
        with watcher.subscribe(get_watched_directories(self.dispatch), identities) as subscription:
            yield subscription


def get_watched_directories(dispatch: Dispatch) -> set[Path]:
    """Return the directories in which an attempt's exit code or result can appear."""
    directories = (dispatch.dir, dispatch.tree_dir, dispatch.sandbox_result_path.parent)
    return {directory for directory in directories if directory.is_dir()}


def get_worker_variables(dispatch: Dispatch) -> dict[str, str]:
    """Return the variables that tell a local worker its change, stage and result path."""
    return {
        "FAB_WORKER_CHANGE": dispatch.change,
        "FAB_WORKER_STAGE": dispatch.base_stage,
        "FAB_WORKER_RESULT": str(dispatch.stored_result_path),
    }
