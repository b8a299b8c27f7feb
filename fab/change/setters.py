"""Setters for single status fields. Values arrive as command-line text and are validated here."""

import math
from collections.abc import Sequence

from fab.change.resolve import Change
from fab.change.status import CHANGE_TYPES, DIMENSIONS, SPIKE_TYPE, Confidence, PlanCounts
from fab.change.status_transaction import edit_status
from supervisor.errors import FabError


def set_change_type(change: Change, change_type: str) -> None:
    """Set the type explicitly, so that a refresh no longer infers it."""
    if change_type not in (*CHANGE_TYPES, SPIKE_TYPE):
        raise FabError(f"Invalid change type '{change_type}' (valid: {', '.join(CHANGE_TYPES)})")
    with edit_status(change) as transaction:
        transaction.fields |= {"change_type": change_type, "change_type_source": "explicit"}


def set_summary(change: Change, text: str) -> None:
    """Set the summary to `text`. An empty `text` removes it."""
    with edit_status(change) as transaction:
        if text != transaction.original.summary:
            transaction.fields["summary"] = text


def set_base_branch(change: Change, branch: str) -> None:
    """Set `base_branch` to the bare branch name `branch`, which need not exist yet."""
    if not branch.strip():
        raise FabError(f"Invalid branch '{branch}' for base_branch (expected a name, such as main)")
    with edit_status(change) as transaction:
        transaction.fields["base_branch"] = branch


def add_issue(change: Change, issue: str) -> None:
    """Append `issue` to `issues` unless it is already there."""
    _append_unique(change, "issues", issue)


def add_pr(change: Change, url: str) -> None:
    """Append `url` to `prs` unless it is already there."""
    _append_unique(change, "prs", url)


def set_plan_field(change: Change, field: str, text: str) -> None:
    """Parse `text` and store it in `field` of the `plan` block."""
    if field not in PlanCounts._fields:
        raise FabError(f"Invalid plan field '{field}' (expected: {', '.join(PlanCounts._fields)})")
    if field == "generated" and text not in ("true", "false"):
        raise FabError(f"Invalid value '{text}' for field '{field}' (expected true/false)")
    value = text == "true" if field == "generated" else _parse_count(field, text)
    with edit_status(change) as transaction:
        transaction.merge_fields("plan", transaction.original.plan._asdict() | {field: value})


def set_confidence(
    change: Change, counts: Sequence[str], score: str, means: Sequence[str] = ()
) -> None:
    """Replace the `confidence` block with four `counts`, `score` and, if given, four `means`."""
    certain, confident, tentative, unresolved = map(
        _parse_count, Confidence._fields[:4], counts, strict=True
    )
    confidence = Confidence(
        certain, confident, tentative, unresolved, _parse_number("score", score, 5)
    )
    mean_values = [
        _parse_number(name, text, 100) for name, text in zip(DIMENSIONS, means, strict=False)
    ]
    with edit_status(change) as transaction:
        transaction.fields["confidence"] = confidence.to_dict(mean_values)


def _append_unique(change: Change, key: str, item: str) -> None:
    if not item.strip() or "\n" in item:
        raise FabError(f"each of `{key}` must be one line of text; nothing was added")
    with edit_status(change) as transaction:
        items: tuple[str, ...] = getattr(transaction.original, key)
        if item not in items:
            transaction.fields[key] = [*items, item]


def _parse_count(field: str, text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise FabError(
            f"Invalid value '{text}' for field '{field}' (expected non-negative integer)"
        )
    return int(text)


def _parse_number(field: str, text: str, maximum: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= maximum:
        raise FabError(f"Invalid value '{text}' for field '{field}' (expected 0 to {maximum})")
    return round(value, 1)
