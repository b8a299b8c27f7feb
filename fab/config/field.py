"""The type that defines one configuration key."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class ValueKind(StrEnum):
    """The type of a value. Each member's value is its description in messages."""

    TEXT = "text"
    BOOL = "true or false"
    INT = "a whole number"
    SECONDS = "a number of seconds"
    LIST = "a list of text"
    MAP = "a map"
    MAP_LIST = "a list of maps"


@dataclass(frozen=True)
class ConfigField:
    """The definition of one key.

    `allows_system_scope` permits the key in the system file and the environment. A subfield has the
    scope of its map.
    """

    key: str
    kind: ValueKind
    description: str
    default: Any = None
    example: Any = None
    allows_system_scope: bool = False
    is_advertised: bool = True
    """Whether the generated section of a project file lists it."""
    is_baseline: bool = False
    """Whether `explain` shows its example uncommented, as it shows every default."""
    choices: tuple[str, ...] = ()
    minimum: int = 0
    valid_range: range | None = None
    """A number outside this range is replaced by the default."""
    renamed_from: str = ""
    alias: str = ""
    """The name that newer fab-kit releases give the last segment. It wins if both are set."""
    details: str = ""

    @property
    def path(self) -> tuple[str, ...]:
        """The segments of the dotted key."""
        return tuple(self.key.split("."))

    @property
    def scope(self) -> str:
        """The scope as printed: "both" or "project"."""
        return "both" if self.allows_system_scope else "project"

    @property
    def environment_variable(self) -> str:
        """The name of the variable that overrides this key."""
        return "FAB_" + self.key.upper().replace(".", "_")
