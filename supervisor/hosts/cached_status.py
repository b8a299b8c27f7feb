"""The last known status of a remote attempt, as stored in `{stage}.host`."""

import json
from contextlib import suppress
from dataclasses import dataclass

from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptRecord
from supervisor.state import Liveness, LivenessReport
from supervisor.storage import files

_STORED_KEYS = {
    "token": "token",
    "base_tree": "base",
    "liveness": "liveness",
    "detail": "note",
    "result_checksum": "result",
    "is_collected": "home",
    "exit_code": "exit_code",
    "termination_reason": "ended",
    "final_message": "remark",
    "keep_tree": "keep_tree",
    "warning": "warning",
}


@dataclass(frozen=True)
class CachedHostStatus:
    """The status of one attempt. `base_tree` is the last tree that both machines had.

    Once `is_collected` is set, the fields after it suffice to finalize the attempt without the
    host. A kill between the host's clean-up and the write of `.exit` therefore loses nothing.
    """

    token: str
    base_tree: str
    liveness: str = Liveness.UNKNOWN
    detail: str = "the host has not been asked yet"
    result_checksum: str = ""
    is_collected: bool = False
    exit_code: int | None = None
    termination_reason: str | None = None
    final_message: str = ""
    keep_tree: bool = False
    warning: str = ""

    @property
    def liveness_report(self) -> LivenessReport:
        """The liveness and its detail."""
        return LivenessReport(Liveness(self.liveness), self.detail)

    @property
    def is_finalized(self) -> bool:
        """Whether the attempt has ended and all of its local files are written."""
        return self.liveness == Liveness.GONE

    def save_status(self, dispatch: Dispatch) -> None:
        """Write `{stage}.host`. The caller must hold `{stage}.host-lock`."""
        data = {key: getattr(self, name) for name, key in _STORED_KEYS.items()}
        text = json.dumps(data, indent=2) + "\n"
        files.write_atomic(dispatch.get_file_path(".host"), text, files.PRIVATE_MODE, sync=False)


def read_cached_status(dispatch: Dispatch, record: AttemptRecord) -> CachedHostStatus:
    """Read the status of `record`'s attempt; its liveness is unknown if none is stored."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        data = json.loads(dispatch.get_file_path(".host").read_bytes())
        status = CachedHostStatus(
            **{n: data[key] for n, key in _STORED_KEYS.items() if key in data}
        )
        if status.token == record.process_token:
            return status
    return CachedHostStatus(record.process_token, record.location.tree)
