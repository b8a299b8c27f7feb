"""The checks on an intake that a worker has written."""

import re

from fab.change.markdown import (
    BULLET_PATTERN,
    MAX_BYTES,
    read_document,
    split_table_row,
    strip_comments,
)
from fab.change.placeholders import find_placeholders
from fab.change.resolve import Change
from fab.change.score import read_intake_score
from fab.config.cascade import Config
from fab.integrity.text_secrets import TextScanner
from supervisor.errors import BadFileError
from supervisor.storage import files

_RATING = re.compile(r"\b[SRAD]:\s*(\d+)", re.I)
_NO_QUESTION = re.compile(r"\W*(none|n/?a|no open questions)\W*", re.I)


def find_intake_problem(change: Change, config: Config) -> str:
    """Return why the `intake.md` of `change` cannot be accepted, or "" if it can. Blocks."""
    if not change.intake_path.is_file():
        return f"fab/changes/{change.name}/intake.md was not written"
    try:
        if placeholders := find_placeholders(change):
            return f"intake.md still has the template's {placeholders[0]}"
        intake = files.read_text(change.intake_path, MAX_BYTES)
        if findings := TextScanner(change.project, config).locate_secrets("intake.md", intake):
            return f"a likely secret is in {', '.join(findings)}; name it without its value"
        return "\n".join(read_intake_score(change).problems)
    except BadFileError as error:
        return str(error)


def select_question(change: Change) -> str:
    """Return the intake's first open question, or else one about its lowest-rated assumption."""
    intake, items = read_document(change.intake_path), list[str]()
    assert intake
    for line in intake.get_section("Open Questions") or ():
        text, bullet = strip_comments(line.text), BULLET_PATTERN.match(line.text)
        if text and (not items or (bullet and not line.text[0].isspace())):
            items.append(line.text[bullet.end() :] if bullet else text)
        elif text:
            items[-1] += f" {text}"
    if question := next((item for item in items if not _NO_QUESTION.fullmatch(item)), ""):
        return question
    rows = (split_table_row(line.text) for line in intake.get_section("Assumptions") or ())
    rated = [
        (sum(map(int, ratings)), cells[2])
        for cells in rows
        if len(cells) > 3 and (ratings := _RATING.findall(cells[-1]))
    ]
    if not rated:
        return "What exactly should be different when this change is done?"
    return f'The intake assumes "{min(rated)[1]}". Is that right, and if not, what should it be?'
