"""The operator's state file: one per tmux server, shared with fab-kit's binary.

A section is validated on first access, and only accessed sections are serialized again. Unknown
top-level keys are therefore preserved, as is an invalid section that a subcommand does not use.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from fab.operator.records import (
    OMITTED_WHEN_EMPTY,
    STORED_KEYS,
    AutopilotQueue,
    AutopilotRun,
    BranchMapping,
    MonitoredChange,
    OperatorNote,
    SourceWatch,
)
from supervisor.storage import files, yaml
from supervisor.storage.validation import TYPE_DESCRIPTIONS, create_type_error

EMPTY_STATE_TEXT = "autopilot: null\nbranch_map: {}\nmonitored: {}\nnotes: []\nwatches: {}\n"
_SECTIONS = ("monitored", "autopilot", "branch_map", "watches", "notes")

type OperatorRecord = (
    MonitoredChange | BranchMapping | SourceWatch | OperatorNote | AutopilotQueue | AutopilotRun
)
_KeyPath = tuple[str | int, ...]


def get_state_path() -> Path:
    """Return the path of the state file for the current tmux server."""
    base = os.environ.get("XDG_STATE_HOME", "")
    state_home = Path(base) if os.path.isabs(base) else Path.home() / ".local/state"
    slug = _get_socket_path().replace("-", "--").removeprefix("/").replace("/", "-")
    return state_home / f"fab/operator/{slug or 'default'}.yaml"


def _get_socket_path() -> str:
    """Return the server's socket path. `$TMUX` is trusted, so the path outlives the server."""
    if socket := os.environ.get("TMUX", "").partition(",")[0]:
        return socket
    from readiness.errors import PaneError
    from readiness.runner import BlockingRunner, run_blocking
    from readiness.tmux import Tmux

    tmux = Tmux(BlockingRunner())
    try:
        return run_blocking(tmux.run(["display-message", "-p", "#{socket_path}"])).removesuffix(
            "\n"
        )
    except PaneError:
        return ""


class OperatorState:
    """The parsed state file. Modify its sections or `fields`, then `save_state` under the lock."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.fields = yaml.load_mapping(text, path)

    @cached_property
    def monitored(self) -> dict[str, MonitoredChange]:
        """The monitored changes, by change id."""
        return self._parse_table(MonitoredChange, "monitored")

    @cached_property
    def branch_map(self) -> dict[str, BranchMapping]:
        """The recorded branches, by change id."""
        return self._parse_table(BranchMapping, "branch_map")

    @cached_property
    def watches(self) -> dict[str, SourceWatch]:
        """The watches, by name."""
        return self._parse_table(SourceWatch, "watches")

    @cached_property
    def notes(self) -> list[OperatorNote]:
        """All notes, in creation order."""
        return [
            self._parse_record(OperatorNote, "notes", index)
            for index in range(len(self.get_value([], "notes")))
        ]

    @cached_property
    def autopilot(self) -> AutopilotQueue | None:
        """The autopilot queue, if there is one."""
        return (
            self._parse_record(AutopilotQueue, "autopilot")
            if self.get_value({}, "autopilot")
            else None
        )

    @property
    def autopilot_run(self) -> AutopilotRun | None:
        """The data of `autopilot run`, or None unless it belongs to the current queue."""
        run = self._parse_record(AutopilotRun, "autopilot_run")
        return run if self.autopilot and set(run.repos) == set(self.autopilot.change_ids) else None

    @autopilot_run.setter
    def autopilot_run(self, run: AutopilotRun | None) -> None:
        self.fields.pop("autopilot_run", None)
        if run:
            self.fields["autopilot_run"] = serialize_record(run)

    def increment_counter(self, counter: str) -> int:
        """Increment the top-level key `counter`, and return its new value."""
        value: int = self.get_value(0, counter) + 1
        self.fields[counter] = value
        return value

    def get_value(self, default: Any, *key_path: str | int) -> Any:
        """Return the value at `key_path`, or `default` if it is null or missing.

        The parents of `key_path` must exist. Raises BadFileError unless the value has the type of
        `default`.
        """
        value, expected_type = (
            _get_nested_value(self.fields, key_path),
            str if default is None else type(default),
        )
        if value is None or type(value) is expected_type:
            return default if value is None else value
        if expected_type is tuple:
            return tuple(
                self.get_value("", *key_path, index)
                for index in range(len(self.get_value([], *key_path)))
            )
        if expected_type is str and not isinstance(value, dict | list):
            return _get_nested_value(self._string_fields, key_path)
        expected = TYPE_DESCRIPTIONS[expected_type]
        remedy = "correct it, or move the file away to start with an empty state"
        raise create_type_error(self.path, self.text, key_path, expected, remedy)

    def save_state(self) -> None:
        """Write the file atomically. The caller must hold `lock_state`."""
        loaded_sections = {
            name: serialize_record(vars(self)[name]) for name in _SECTIONS if name in vars(self)
        }
        self.fields = dict(sorted((self.fields | loaded_sections).items()))
        self.text = yaml.dump_document(self.fields)
        files.write_atomic(self.path, self.text)

    @cached_property
    def _string_fields(self) -> dict[str, Any]:
        """`fields` with every scalar as a string, for an unquoted id such as `1e10`."""
        return yaml.load_mapping(self.text, self.path, self.fields.keys())

    def _parse_table[R: OperatorRecord](self, record_type: type[R], section: str) -> dict[str, R]:
        return {
            name: self._parse_record(record_type, section, name)
            for name in self.get_value({}, section)
        }

    def _parse_record[R: OperatorRecord](self, record_type: type[R], *key_path: str | int) -> R:
        data = self.get_value({}, *key_path)
        values = {
            name: self.get_value(default, *key_path, key)
            for name, default in record_type._field_defaults.items()
            if (key := STORED_KEYS.get(name, name)) in data
        }
        return record_type(**values)


def _get_nested_value(value: Any, key_path: _KeyPath) -> Any:
    for key in key_path:
        value = value.get(key) if isinstance(value, dict) else value[key]
    return value


def serialize_record(value: Any) -> Any:
    """Convert a record, or a section of records, to its stored form."""
    if isinstance(value, dict):
        return {name: serialize_record(record) for name, record in sorted(value.items())}
    if isinstance(value, list):
        return [serialize_record(record) for record in value]
    return value and {
        STORED_KEYS.get(key, key): list(item) if isinstance(item, tuple) else item
        for key, item in value._asdict().items()
        if item or key not in OMITTED_WHEN_EMPTY
    }


def read_state_text(path: Path) -> str:
    """Return the text of the state file at `path`, or "" if it does not exist."""
    try:
        return files.read_text(path, yaml.MAX_BYTES)
    except FileNotFoundError:
        return ""


def read_state(path: Path | None = None) -> OperatorState:
    """Read the state file at `path`, by default the current server's, without locking."""
    path = path or get_state_path()
    return OperatorState(path, read_state_text(path))


def get_lock_path(path: Path, purpose: str) -> Path:
    """Return the lock file for `purpose` beside the state file `path`, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.stem}.{purpose}.lock")


def lock_state(path: Path, purpose: str = "write") -> AbstractContextManager[None]:
    """Return a context that holds the `purpose` lock of the state file `path`."""
    return files.lock_file(get_lock_path(path, purpose))


@contextmanager
def edit_state(path: Path | None = None) -> Iterator[OperatorState]:
    """Lock and read the state file, and write it when the block exits without an error."""
    path = path or get_state_path()
    with lock_state(path):
        state = read_state(path)
        yield state
        state.save_state()


def read_or_create_state() -> OperatorState:
    """Read the current server's state file, creating an empty one if needed."""
    path = get_state_path()
    if not path.exists():
        with lock_state(path):
            if not path.exists():
                files.write_atomic(path, EMPTY_STATE_TEXT)
    return read_state(path)
