"""The status fields that say when a change runs and what for: `horizon`, `value` and `arc`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change
from fab.change.size import Size, get_size
from fab.change.status import CHANGE_TYPES, SPIKE_TYPE, Status, read_status
from supervisor.errors import FabError

MAX_VALUE = 1_000_000
_RELATIVE_COSTS = {Size.PATCH: 1, Size.STANDARD: 3, Size.DEEP: 6}


class Horizon(StrEnum):
    """A value of the status file's `horizon` key."""

    NOW = "now"
    NEXT = "next"
    LATER = "later"


class Planning(NamedTuple):
    """The fields of one change. `cost` is relative, and follows from its size."""

    horizon: Horizon = Horizon.NOW
    value: float = 0
    arc: str = ""
    cost: int = _RELATIVE_COSTS[Size.STANDARD]

    @property
    def rank(self) -> tuple[int, float]:
        """A key that is higher for a change that starts earlier."""
        return -list(Horizon).index(self.horizon), self.value / self.cost


def parse_horizon(name: str) -> Horizon:
    """Return the horizon called `name`, ignoring case, or raise FabError."""
    try:
        return Horizon(name.strip().lower())
    except ValueError:
        raise FabError(f"unknown horizon {name!r}; use one of {', '.join(Horizon)}") from None


def parse_value(text: str) -> float:
    """Return the number in `text`, as an int if it is whole, or raise FabError."""
    value = math.nan
    with suppress(ValueError):
        value = float(text)
    if not 0 <= value <= MAX_VALUE:
        raise FabError(f"invalid value {text!r}; use a number from 0 to {MAX_VALUE}")
    return int(value) if value.is_integer() else round(value, 3)


def get_planning(status: Status) -> Planning:
    """Return the fields in `status`. Raises FabError if one is invalid."""
    fields = status.fields
    return Planning(
        parse_horizon(str(fields.get("horizon") or Horizon.NOW)),
        parse_value(str(fields.get("value") or 0)),
        str(fields.get("arc") or "").lower(),
        _RELATIVE_COSTS[get_size(status)],
    )


def is_selected(change: Change, arc: str = "") -> bool:
    """Return True if `fab run --all`, or `--arc` with the name `arc`, takes `change`.

    `--all` also takes one whose status is invalid, so that the run reports the error.
    """
    if not change.status_path.exists():
        return False
    try:
        planning = get_planning(read_status(get_current_instance(change)))
    except FabError, OSError:
        return not arc
    return planning.horizon is not Horizon.LATER and arc in ("", planning.arc)


def is_spike_change(change: Change) -> bool:
    """Return True if `change` has the type `spike`."""
    return read_status(change).change_type == SPIKE_TYPE


def build_initial_fields(
    horizon: str | None, value: str | None, arc: str, change_type: str | None
) -> dict[str, object]:
    """Return the status fields for those of the options of `fab add` that are given."""
    fields: dict[str, object] = {"arc": arc} if arc else {}
    if horizon is not None:
        fields["horizon"] = parse_horizon(horizon).value
    if value is not None:
        fields["value"] = parse_value(value)
    if change_type is not None:
        if change_type.lower() not in (types := (*CHANGE_TYPES, SPIKE_TYPE)):
            raise FabError(f"unknown type {change_type!r}; use one of {', '.join(types)}")
        fields |= {"change_type": change_type.lower(), "change_type_source": "explicit"}
    return fields


def write_fields(change: Change, fields: Mapping[str, object]) -> Status:
    """Store `fields` in the current status of `change`, and return it. None removes a key."""
    from fab.change.status_transaction import edit_status

    with edit_status(get_current_instance(change)) as transaction:
        for key, value in fields.items():
            if value is None:
                transaction.fields.pop(key, None)
            else:
                transaction.fields[key] = value
    return transaction.status
