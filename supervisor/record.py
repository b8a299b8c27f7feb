"""The record of one attempt at a stage, and its stored form in `{stage}.yaml`.

Each `_KEYS` table maps field names to stored keys, which never change. Keys that this version does
not know are kept in `unknown_keys` and written back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from supervisor import timestamps
from supervisor.errors import BadFileError
from supervisor.storage import files, yaml
from supervisor.system.processes import ProcessIdentity

DEFAULT_ROOT = "~/fab-work"


@dataclass(frozen=True)
class HostSpec:
    """How to reach a host and run workers on it.

    An empty `ssh_destination` is this machine. `root` and `path` are resolved on the host.
    `forwarded_variables` holds names, never values. `sbatch_options` is None without Slurm.
    """

    ssh_destination: str = ""
    root: str = DEFAULT_ROOT
    path: tuple[str, ...] = ()
    forwarded_variables: tuple[str, ...] = ()
    sbatch_options: tuple[str, ...] | None = None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Parse the stored keys of a host from `data`, ignoring all others."""
        values = _select_fields(data, _HOST_KEYS)
        for name, value in values.items():
            values[name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            key: list(value) if isinstance(value, tuple) else value
            for name, key in _HOST_KEYS.items()
            if (value := getattr(self, name)) is not None
        }


@dataclass(frozen=True)
class TmuxLocation:
    """The tmux server and tty of a pane, which show whether it is alive without running tmux.

    Only a local pane has `server_start`, and only a remote one has `attach_command`.
    """

    socket: str = ""
    server_pid: int = 0
    server_start: int = 0
    tty: str = ""
    attach_command: str = ""
    is_split: bool = False
    split_failure_reason: str = ""
    unknown_keys: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class WorkerLocation:
    """Where a worker runs. A local headless worker has the default value.

    `tree` is the id of the git tree that was uploaded to the host, `directory` is its checkout
    there, and `prefix` is the project's path inside it.
    """

    host_spec: HostSpec | None = None
    tree: str = ""
    prefix: str = ""
    directory: str = ""
    tmux: TmuxLocation | None = None
    unknown_keys: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Parse the stored form."""
        tmux = data.get("tmux")
        return cls(
            host_spec=HostSpec.from_dict(data) if data.keys() & _HOST_KEYS.values() else None,
            tmux=TmuxLocation(**_parse_fields(tmux, _TMUX_KEYS)) if tmux else None,
            unknown_keys={key: value for key, value in data.items() if key not in _LOCATION_KEYS},
            **_select_fields(data, _TREE_KEYS),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        data = self.host_spec.to_dict() if self.host_spec else {}
        if self.tree or self.directory:
            data |= {key: getattr(self, name) for name, key in _TREE_KEYS.items()}
        if self.tmux:
            tmux = {
                key: value
                for name, key in _TMUX_KEYS.items()
                if (value := getattr(self.tmux, name))
            }
            data["tmux"] = {**tmux, **self.tmux.unknown_keys}
        return {**data, **self.unknown_keys}


@dataclass(frozen=True)
class AttemptMetadata:
    """What the caller of a launch records about the attempt. None means not recorded."""

    provider: str = ""
    model: str = ""
    iteration: int | None = None
    restart_count: int | None = None
    started_s: float | None = None
    retry_reason: str | None = None
    idempotency_key: str | None = None
    outcome: str | None = None
    duration_s: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    retry_counts: Mapping[str, int] | None = None
    """The earlier retries other than restarts, by the counters of `supervisor.recovery`."""
    conversation_id: str | None = None
    conversation_totals: Mapping[str, Any] | None = None
    """The cumulative usage that the agent CLI last reported for the conversation."""
    unpriced_tokens: float | None = None
    """Weighted tokens of killed attempts, whose cost is added to the next reported one."""
    context_tokens: int | None = None
    interruption_cause: str | None = None
    """The `FailureCause` for which the caller terminated the attempt."""
    needs_sigint: bool | None = None
    """Whether the agent reports its cost after SIGINT, which it does not after SIGTERM."""
    message_count: int | None = None
    """How many of the user's messages the worker has, other than through a live input."""
    has_live_input: bool | None = None
    """Whether the worker reads new messages itself, and acknowledges them in its log."""
    typed_message_number: int | None = None
    """The message that is in a pane's input box or submitted, and must not be typed again."""
    unknown_keys: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Parse the stored form."""
        return cls(**_parse_fields(data, _METADATA_KEYS))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. An empty `model` is stored only beside a `provider`."""
        data = {key: getattr(self, name) for name, key in _METADATA_KEYS.items()}
        if not (self.provider or self.model):
            del data["provider"], data["model"]
        return {key: v for key, v in data.items() if v is not None} | dict(self.unknown_keys)

    def merge_with(self, other: AttemptMetadata) -> Self:
        """Return a copy in which the values that `other` records take precedence."""
        return self.from_dict(self.to_dict() | other.to_dict())


@dataclass(frozen=True)
class AttemptRecord:
    """One attempt: fab-kit's fields, then fab's own, which fab-kit's records lack.

    `cli`, `model`, `effort`, `kind` and `run` describe the attempt in the change's history.
    `process_start` and `boot_id` complete the identity of `pid` or `pane_pid`. A pane that has
    been continued has a `first_token`. `supervisor.pane_delivery` explains `pending_delivery` and
    `is_superseding`.
    """

    pid: int = 0
    pgid: int = 0
    spawn_cmd: str = ""
    started_at: str = ""
    timeout_s: int = 0
    cli: str = ""
    model: str = ""
    effort: str = ""
    kind: str = ""
    run: str = ""
    pane: str = ""
    window: str = ""
    server: str = ""
    pane_pid: int = 0
    is_delivered: bool = False

    attempt: int = 1
    token: str = ""
    process_start: int = 0
    boot_id: str = ""
    stall_timeout_s: int = 0
    first_token: str = ""
    pending_delivery: str = ""
    is_superseding: bool = False
    host: str = ""
    location: WorkerLocation = field(default_factory=WorkerLocation)
    metadata: AttemptMetadata = field(default_factory=AttemptMetadata)
    unknown_keys: Mapping[str, Any] = field(default_factory=dict)

    @property
    def mode(self) -> str:
        """Either `pane` or `headless`."""
        return "pane" if self.pane or self.window else "headless"

    @property
    def process_token(self) -> str:
        """The token in the environment of the attempt's processes."""
        return self.first_token or self.token

    @property
    def identity(self) -> ProcessIdentity | None:
        """The identity of the wrapper, or of the pane's first process."""
        if not self.process_start:
            return None
        return ProcessIdentity(self.pid or self.pane_pid, self.process_start, self.boot_id)

    @property
    def host_spec(self) -> HostSpec:
        """The host of a remote attempt, with defaults for the settings that are not stored."""
        return self.location.host_spec or HostSpec()

    @property
    def attach_command(self) -> str:
        """The shell command that attaches to a remote pane; empty for any other worker."""
        return self.location.tmux.attach_command if self.location.tmux else ""

    @property
    def started_s(self) -> float:
        """The start time in epoch seconds; 0 if `started_at` is invalid."""
        try:
            return timestamps.parse_timestamp(self.started_at)
        except ValueError:
            return 0.0

    @property
    def label(self) -> str:
        """The name of the worker in messages."""
        if self.pane:
            return f"pane {self.pane}"
        return f"host {self.host}" if self.host else f"pid {self.pid}"

    def to_yaml(self) -> str:
        """Return the stored form, which omits empty fields."""
        data = {key: getattr(self, name) for name, key in _RECORD_KEYS.items()}
        data |= {"where": self.location.to_dict(), "notes": self.metadata.to_dict()}
        return yaml.dump_document(
            {key: value for key, value in data.items() if value} | dict(self.unknown_keys)
        )


def _map_keys(cls: Any, **renamed: str) -> dict[str, str]:
    """Map the fields of the dataclass `cls` to stored keys, which differ only for `renamed`."""
    return {f.name: renamed.get(f.name, f.name) for f in fields(cls) if f.name != "unknown_keys"}


_HOST_KEYS = _map_keys(
    HostSpec, ssh_destination="ssh", forwarded_variables="env", sbatch_options="slurm"
)
_TMUX_KEYS = _map_keys(
    TmuxLocation, attach_command="attach", is_split="split", split_failure_reason="crowded"
)
_TREE_KEYS = {"tree": "tree", "prefix": "prefix", "directory": "folder"}
_LOCATION_KEYS = {*_HOST_KEYS.values(), *_TREE_KEYS.values(), "tmux"}
_METADATA_KEYS = _map_keys(
    AttemptMetadata,
    restart_count="restarts",
    started_s="started",
    retry_reason="because",
    idempotency_key="occasion",
)
_RECORD_KEYS = _map_keys(
    AttemptRecord,
    timeout_s="timeout",
    is_delivered="delivered",
    stall_timeout_s="stall",
    pending_delivery="sending",
    is_superseding="superseding",
    location="where",
    metadata="notes",
)
_STORED_TYPES: dict[str, type] = {
    _RECORD_KEYS[name]: type(value)
    for name, value in vars(AttemptRecord()).items()
    if name in _RECORD_KEYS
} | {"where": dict, "notes": dict}
_TEXT_KEYS = frozenset(key for key, stored_type in _STORED_TYPES.items() if stored_type is str)


def read_record(path: Path) -> AttemptRecord:
    """Read the record at `path`. Raises FileNotFoundError or BadFileError."""
    try:
        if record := _parse_record(files.read_text(path, yaml.MAX_BYTES)):
            return record
        cause = "is cut off or damaged"
    except BadFileError:
        cause = "is not a dispatch record"
    remedy = f"run `fab dispatch clean {path.parent.name} --force` and dispatch again"
    raise BadFileError(path, f"{cause}; {remedy}")


@lru_cache(maxsize=1024)
def _parse_record(text: str) -> AttemptRecord | None:
    """Return the record, or None if it is invalid. Cached, as every observation rereads it."""
    data = yaml.load_mapping(text, "record", _TEXT_KEYS)
    if not any(data.get(key) for key in ("pid", "pane", "window", "host")) or any(
        data.get(key) is not None and type(data[key]) is not expected
        for key, expected in _STORED_TYPES.items()
    ):
        return None
    values = _parse_fields(data, _RECORD_KEYS)
    location = values.pop("location", {})
    if not isinstance(location.get("tmux") or {}, dict):
        return None
    metadata = AttemptMetadata.from_dict(values.pop("metadata", {}))
    return AttemptRecord(**values, location=WorkerLocation.from_dict(location), metadata=metadata)


def _select_fields(data: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {name: data[key] for name, key in keys.items() if data.get(key) is not None}


def _parse_fields(data: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    unknown = {key: value for key, value in data.items() if key not in keys.values()}
    return _select_fields(data, keys) | {"unknown_keys": unknown}
