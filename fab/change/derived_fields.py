"""The status fields that are derived from `intake.md` and `plan.md`."""

import re

from fab.change.markdown import read_document
from fab.change.plan import read_plan
from fab.change.resolve import Change
from fab.change.score import score_intake
from fab.change.status_transaction import StatusTransaction

TYPE_KEYWORDS = {
    "fix": ("fix", "bug", "broken", "regression"),
    "refactor": ("refactor", "restructure", "consolidate", "split", "rename", "redesign"),
    "docs": ("docs", "document", "readme", "guide"),
    "test": ("test", "spec", "coverage"),
    "ci": ("ci", "pipeline", "deploy", "build"),
    "chore": ("chore", "cleanup", "maintenance", "housekeeping"),
}


def update_derived_fields(change: Change, transaction: StatusTransaction) -> None:
    """Recompute the fields in `transaction`. A missing file or section changes nothing."""
    if intake := read_document(change.intake_path):
        if str(transaction.fields.get("change_type_source")).lower() != "explicit":
            transaction.fields["change_type"] = infer_change_type(intake.text)
        confidence = score_intake(intake).to_dict()
        # The obsolete `indicative` key is removed by the next save, but does not trigger one.
        if transaction.fields.get("confidence") != confidence | {"indicative": True}:
            transaction.fields["confidence"] = confidence
    plan = read_plan(change)
    if plan and (counts := plan.get_counts()):
        transaction.merge_fields("plan", transaction.original.plan._asdict() | counts)


def infer_change_type(intake: str) -> str:
    """Return the first type with a keyword in `intake` as a whole word, or else "feat"."""
    text = intake.lower().replace("must-fix", "").replace("must fix", "")
    for change_type, keywords in TYPE_KEYWORDS.items():
        # With the lookbehind after the word, the regex engine can search for the literal prefix.
        if any(w in text and re.search(rf"{w}\b(?<!\w{w})", text, re.A) for w in keywords):
            return change_type
    return "feat"
