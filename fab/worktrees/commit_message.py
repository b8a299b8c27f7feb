"""The message of the one commit that a change becomes."""

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress

from fab.change.closing_reference import format_closing_reference
from fab.change.markdown import parse_heading, read_document
from fab.change.resolve import Change
from fab.change.status import CHANGE_TYPES, read_status
from supervisor.errors import BadFileError
from supervisor.text import strip_control_characters, truncate_line

TRAILER = "Fab-Change"
_MAX_TITLE_LENGTH = 120
_TITLE_PREFIX = re.compile(rf"^(intake|{'|'.join(CHANGE_TYPES)})\s*[:—–]\s*", re.I)


def format_commit_message(change: Change, summary: str = "", coauthors: Iterable[str] = ()) -> str:
    """Return the commit message of `change`. `summary` is used if its status has none."""
    status = read_status(change)
    body = textwrap.fill(
        strip_control_characters(status.summary or summary), 72, break_long_words=False
    )
    trailers = [f"{TRAILER}: {change.id}", *(f"Co-authored-by: {each}" for each in coauthors)]
    paragraphs = (
        format_subject(change),
        body,
        format_closing_reference(status),
        "\n".join(trailers),
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def format_subject(change: Change) -> str:
    """Return the subject line. The id in it ties the commit to the memory log."""
    return f"{read_status(change).change_type or 'feat'}: {_read_title(change)} ({change.id})"


def _read_title(change: Change) -> str:
    title = ""
    with suppress(BadFileError):
        document = read_document(change.intake_path)
        headings = (parse_heading(line, 1) for line in (document.lines if document else ()))
        title = _TITLE_PREFIX.sub("", _TITLE_PREFIX.sub("", next(filter(None, headings), "")))
    if title.lower() in ("", "intake") or re.fullmatch(r"\{.*\}", title):
        title = change.slug.replace("-", " ")
    return truncate_line(strip_control_characters(title), _MAX_TITLE_LENGTH)
