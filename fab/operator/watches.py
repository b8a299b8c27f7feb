"""Watches: the external sources that the operator polls for new work, and their known items."""

import json
import os
from collections.abc import Callable
from typing import Any

from fab.operator.records import SourceWatch
from fab.operator.state import OperatorState, edit_state
from supervisor import timestamps
from supervisor.errors import FabError

WATCH_SOURCES = ("linear", "slack")
MAX_KNOWN = 200
MAX_QUERY_DEPTH = 50


def parse_watch_options(
    target_repo: str | None, query: str | None, stop_stage: str | None, instructions: str | None
) -> dict[str, Any]:
    """Convert the options that are not None to `SourceWatch` fields. An empty value clears one."""
    if target_repo == "":
        raise FabError("--target-repo cannot be empty")
    fields: dict[str, Any] = {}
    if target_repo is not None:
        fields["target_repo"] = os.path.abspath(target_repo)
    if query is not None:
        fields["query"] = _parse_query(query or "{}")
    if stop_stage is not None:
        fields["stop_stage"] = stop_stage or None
    if instructions is not None:
        fields["instructions"] = instructions
    return fields


def add_watch(name: str, source: str, fields: dict[str, Any]) -> None:
    """Add an enabled watch `name` of `source`, with `fields` from `parse_watch_options`."""
    if source not in WATCH_SOURCES:
        raise FabError(f'invalid --source "{source}" (valid: {", ".join(WATCH_SOURCES)})')
    with edit_state() as state:
        if name in state.watches:
            raise FabError(f"watch {name} already exists")
        state.watches[name] = SourceWatch(True, source, **fields)


def remove_watch(name: str) -> None:
    """Remove the watch `name`."""
    with edit_state() as state:
        _require_watch(state, name)
        del state.watches[name]


def update_watch(name: str, fields: dict[str, Any]) -> None:
    """Set `fields` on the watch `name`."""
    _transform_watch(name, lambda watch: watch._replace(**fields))


def toggle_watch(name: str, is_enabled: bool | None) -> None:
    """Enable or disable the watch `name`. If `is_enabled` is None, invert its setting."""
    _transform_watch(
        name,
        lambda watch: watch._replace(
            is_enabled=not watch.is_enabled if is_enabled is None else is_enabled
        ),
    )


def record_check(name: str, error: str | None) -> None:
    """Record that the watch `name` was checked now, with `error` if the check failed."""
    update_watch(name, {"last_checked": timestamps.format_timestamp(), "last_error": error})


def mark_item_known(name: str, item: str) -> None:
    """Add `item` to the known items of the watch `name`, keeping the last `MAX_KNOWN`."""
    _transform_watch(
        name,
        lambda watch: watch._replace(
            known_items=_append_unique(watch.known_items, item)[-MAX_KNOWN:]
        ),
    )


def mark_item_completed(name: str, item: str) -> None:
    """Move `item` from the known to the completed items of the watch `name`."""

    def move_item(watch: SourceWatch) -> SourceWatch:
        known_items = tuple(other for other in watch.known_items if other != item)
        return watch._replace(
            known_items=known_items, completed=_append_unique(watch.completed, item)
        )

    _transform_watch(name, move_item)


def _append_unique(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return items if item in items else (*items, item)


def _transform_watch(name: str, transform: Callable[[SourceWatch], SourceWatch]) -> None:
    with edit_state() as state:
        state.watches[name] = transform(_require_watch(state, name))


def _require_watch(state: OperatorState, name: str) -> SourceWatch:
    if name not in state.watches:
        raise FabError(f"no watch named {name}")
    return state.watches[name]


def _parse_query(text: str) -> dict[str, Any]:
    depth_error = f"invalid --query JSON: it is nested over the limit of {MAX_QUERY_DEPTH} levels"
    try:
        query = json.loads(text)
        json.dumps(query, allow_nan=False)
    except RecursionError:
        raise FabError(depth_error) from None
    except ValueError as error:
        raise FabError(f"invalid --query JSON: {error}") from None
    if not isinstance(query, dict):
        raise FabError('invalid --query JSON: give an object, such as {"status": ["Todo"]}')
    level: list[Any] = [query]
    for _ in range(MAX_QUERY_DEPTH):
        level = [member for container in level for member in _list_members(container)]
    if level:
        raise FabError(depth_error)
    return query


def _list_members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []
