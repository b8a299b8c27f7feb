"""Requests from `fab/backlog.md`."""

import re
from collections.abc import Iterable

from fab.change.backlog import BacklogItem, get_backlog_path, read_backlog
from fab.intake.request import ChangeRequest, create_text_request
from fab.project import Project
from supervisor.errors import FabError

_REFERENCE = re.compile(r"\[([a-z0-9]{4})\].*|([a-z0-9]{4})", re.I | re.S)


def list_backlog_requests(project: Project) -> list[ChangeRequest]:
    """Return a request for each unchecked backlog entry that has text."""
    if not get_backlog_path(project).exists():
        raise FabError(f"backlog.md not found at {get_backlog_path(project)}")
    return [_create_request(i) for i in read_backlog(project) if i.text and not i.is_done]


def resolve_requests(project: Project, texts: Iterable[str]) -> list[ChangeRequest]:
    """Return the request of each text. A backlog id, or `[id] ...`, stands for that entry."""
    items = {item.id: item for item in reversed(read_backlog(project)) if item.text}
    requests = []
    for text in texts:
        match = _REFERENCE.fullmatch(text.strip())
        item = items.get((match[1] or match[2]).lower()) if match else None
        if not item and match and match[2] and re.search(r"\d", text):
            raise FabError(f"{text!r} is not an id in fab/backlog.md; describe the change instead")
        requests.append(_create_request(item) if item else create_text_request(text))
    return requests


def _create_request(item: BacklogItem) -> ChangeRequest:
    return ChangeRequest(item.text, f"backlog:{item.id}")
