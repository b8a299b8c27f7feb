"""Creating one change for each request that does not have one yet."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fab.change import create
from fab.change.directories import lock_change_directories
from fab.change.resolve import (
    REQUEST_FILE,
    STATUS_FILE,
    Change,
    list_archived_changes,
    list_changes,
)
from fab.change.size import Size, parse_size
from fab.change.stage_events import run_hook
from fab.change.status import read_status_text
from fab.config.cascade import load_config
from fab.intake.backlog import resolve_requests
from fab.intake.request import ChangeRequest
from fab.integrity.text_secrets import TextScanner
from fab.project import Project
from fab.stage import Stage
from supervisor.errors import FabError
from supervisor.git import Git

_DRIVER = "fab-add"


class AddedChange(NamedTuple):
    """The change of one request. `is_new` is False if it existed already, perhaps archived."""

    change: Change
    title: str
    source: str
    is_new: bool
    is_redacted: bool = False

    def to_dict(self) -> dict[str, str | bool]:
        """Return an element of the output of `fab add --json`."""
        return {
            "id": self.change.id,
            "name": self.change.name,
            "title": self.title,
            "source": self.source,
            "created": self.is_new,
            "archived": bool(self.change.archive_directory),
        }


def add_change(project: Project, text: str, size: str | None = None) -> AddedChange:
    """Add a change for the sentence `text`. Without `size`, the intake worker proposes one."""
    return add_changes(project, resolve_requests(project.checkout, [text]), size)[0]


def add_changes(
    project: Project,
    requests: Sequence[ChangeRequest],
    size: str | None = None,
    fields: Mapping[str, object] | None = None,
) -> list[AddedChange]:
    """Return the change of each distinct request, creating those that do not exist.

    Each directory appears complete in one rename, since a watching run takes it up at once. Its
    status also gets `fields`.
    """
    project, parsed_size = project.checkout, parse_size(size) if size else None
    config, author = load_config(project), Git(project.root).try_run("config", "user.name")
    distinct: dict[str, ChangeRequest] = {}
    scanner, redacted_sources = TextScanner(project, config), set[str]()
    # request.md is committed, and its first words become the name of a branch.
    for request in requests:
        if (text := scanner.redact_secrets(request.text)) != request.text:
            redacted_sources.add(request.source)
        distinct.setdefault(request.source, replace(request, text=text))
    if config.get("stage_hooks.intake.pre"):
        # Hooks run outside the lock.
        for request in list_new_requests(project, distinct.values()):
            run_hook(_find_change(project, request, {}).change, Stage.INTAKE, "pre", config)
    results = []
    with lock_change_directories(project):
        changes_by_id = _index_changes(project)
        for request in distinct.values():
            added = _find_change(project, request, changes_by_id)
            results.append(added._replace(is_redacted=request.source in redacted_sources))
            if added.is_new:
                _write_change(added.change, request, parsed_size, author or "unknown", fields or {})
                changes_by_id[added.change.id] = added.change
    return results


def list_new_requests(project: Project, requests: Iterable[ChangeRequest]) -> list[ChangeRequest]:
    """Return those of `requests` that have no change, archived or not."""
    changes_by_id = _index_changes(project.checkout)
    return [each for each in requests if _find_change(project, each, changes_by_id).is_new]


def _index_changes(project: Project) -> dict[str, Change]:
    return {each.id: each for each in (*list_archived_changes(project), *list_changes(project))}


def _find_change(
    project: Project, request: ChangeRequest, changes_by_id: dict[str, Change]
) -> AddedChange:
    """Return the existing change of `request`, or else the one to create."""
    for change_id in request.generate_ids():
        if not (change := changes_by_id.get(change_id)):
            change = Change(project, create.format_change_name(change_id, request.slug))
            return AddedChange(change, request.title, request.source, is_new=True)
        if change_id == request.backlog_id or _has_source(change, request):
            return AddedChange(change, request.title, request.source, is_new=False)
    raise AssertionError("generate_ids is infinite")


def _has_source(change: Change, request: ChangeRequest) -> bool:
    """Return True if `change` was made for `request`. Without a status file, the slug decides."""
    status_text = ""
    if record := change.ledger_record:
        git, path = Git(change.project.root), f"{record.path}/{STATUS_FILE}"
        if commit := git.try_run("log", "-1", "--format=%H", "--diff-filter=AM", "--", path):
            status_text = git.try_run("show", f"{commit}:./{path}") or ""
    else:
        with suppress(FabError):
            status_text = read_status_text(change)
    source = re.search(r"""(?m)^source: ["']?([\w:]+)""", status_text)
    return source[1] == request.source if source else change.slug == request.slug


def _write_change(
    change: Change,
    request: ChangeRequest,
    size: Size | None,
    author: str,
    fields: Mapping[str, object],
) -> None:
    transaction = create.create_initial_status(change, author, _DRIVER)
    transaction.fields |= {**fields, "source": request.source}
    if request.issue:
        transaction.fields["issues"] = [request.issue]
    if size:
        transaction.fields["size"] = size.value
    create.write_change_directory(change, transaction, {REQUEST_FILE: f"{request.text}\n"})
