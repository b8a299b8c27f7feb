"""Arcs, in `fab/arcs/NAME.yaml`. A change belongs to the arc that its status file names."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fab.change.directories import lock_change_directories
from fab.project import Project
from supervisor import timestamps
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files, yaml

MAX_HEADLINE_LENGTH = 500
_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_TEXT_KEYS = frozenset({"headline", "created", "closed", "changes"})


class Arc(NamedTuple):
    """One arc. `closed` is a timestamp, and empty while it is open.

    `change_ids` are the changes that were added to it. They count only once the archive's ledger
    has replaced their status files.
    """

    name: str
    headline: str
    created: str
    closed: str
    change_ids: tuple[str, ...]


def list_arcs(project: Project) -> list[Arc]:
    """Return the arcs of `project`, by name."""
    return [read_arc(project, name) for name in _list_names(project)]


def read_arc(project: Project, name: str) -> Arc:
    """Return the arc `name`, ignoring case, or raise FabError."""
    path = _get_path(project, name)
    fields = _read_fields(project, path)[1]
    texts = (str(fields.get(key) or "") for key in ("headline", "created", "closed"))
    return Arc(path.stem, next(texts), next(texts), next(texts), tuple(fields.get("changes") or ()))


def require_open_arc(project: Project, name: str) -> Arc:
    """Return the arc `name`, or raise FabError if it is unknown or closed."""
    if (arc := read_arc(project, name)).closed:
        raise FabError(
            f"the arc {arc.name} is closed; to reopen it, delete `closed` in "
            f"{_get_path(project, name)}"
        )
    return arc


def create_arc(project: Project, name: str, headline: str) -> Arc:
    """Create the open arc `name`. `headline` says what a user will observe."""
    path, headline = _get_path(project, name), " ".join(headline.split())
    if not 0 < len(headline) <= MAX_HEADLINE_LENGTH:
        raise FabError(
            f"an arc needs a headline of 1 to {MAX_HEADLINE_LENGTH} characters, which says what a "
            f'user will observe: fab arc new {path.stem} --headline "A report downloads as CSV"'
        )
    with lock_change_directories(project.checkout):
        if path.exists():
            raise FabError(f"the arc {path.stem} exists; see `fab arc show {path.stem}`")
        path.parent.mkdir(exist_ok=True)
        fields = {"headline": headline, "created": timestamps.format_timestamp()}
        files.write_atomic(path, yaml.dump_document(fields))
    return read_arc(project, name)


def close_arc(project: Project, name: str) -> Arc:
    """Close the arc `name`, unless it is closed. Raises FabError in a worker's environment."""
    if os.environ.get("FAB_WORKER_CHANGE"):
        raise FabError("only the user closes an arc, and this is a worker; say so in your result")
    with _edit_fields(project, name) as fields:
        fields["closed"] = fields.get("closed") or timestamps.format_timestamp()
    return read_arc(project, name)


def record_members(project: Project, name: str, change_ids: Sequence[str]) -> None:
    """List `change_ids` in the arc `name` and in no other. An empty `name` is no arc."""
    for arc in list_arcs(project):
        others = [each for each in arc.change_ids if each not in change_ids]
        if arc.name == name or len(others) < len(arc.change_ids):
            with _edit_fields(project, arc.name) as fields:
                kept = [each for each in fields.get("changes") or () if each not in change_ids]
                fields["changes"] = sorted([*kept, *(change_ids if arc.name == name else ())])


@contextmanager
def _edit_fields(project: Project, name: str) -> Iterator[dict[str, Any]]:
    from supervisor.storage.yaml.edit import rewrite_document

    path = _get_path(project, name)
    with lock_change_directories(project.checkout):
        text, fields = _read_fields(project, path)
        yield fields
        files.write_text(path, rewrite_document(text, fields, path, _TEXT_KEYS))


def _read_fields(project: Project, path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = files.read_text(path, yaml.MAX_BYTES)
    except FileNotFoundError:
        known = ", ".join(_list_names(project)) or "none"
        raise FabError(
            f"there is no arc {path.stem} (existing: {known}); create it with "
            f"`fab arc new {path.stem} --headline TEXT`"
        ) from None
    fields = dict(yaml.load_mapping(text, path, _TEXT_KEYS))
    change_ids = fields.get("changes") or []
    if not (isinstance(change_ids, list) and all(isinstance(each, str) for each in change_ids)):
        raise BadFileError(path, "has a `changes` that is not a list of change ids")
    return text, fields


def _list_names(project: Project) -> list[str]:
    paths = (project.checkout.root / "fab/arcs").glob("*.yaml")
    return sorted(path.stem for path in paths if _NAME_PATTERN.fullmatch(path.stem))


def _get_path(project: Project, name: str) -> Path:
    if not _NAME_PATTERN.fullmatch(name.lower()):
        raise FabError(
            f"invalid arc name {name!r}; use up to 64 letters, digits and hyphens, as in csv-export"
        )
    return project.checkout.root / "fab/arcs" / f"{name.lower()}.yaml"
