"""Ticking the items under a plan's `### Human` heading, on behalf of the user."""

from collections.abc import Collection

from fab.change.plan import read_plan
from fab.change.plan_sections import CHECKBOX_PATTERN, SectionKind
from fab.change.resolve import Change
from supervisor.storage import files


def tick_human_items(change: Change, item_texts: Collection[str]) -> None:
    """Tick the human items of `change` whose text is in `item_texts`. Other lines are unchanged."""
    if not item_texts or (plan := read_plan(change)) is None:
        return
    lines = plan.document.text.split("\n")
    for item in plan.get_checkboxes(SectionKind.ACCEPTANCE):
        if item.is_human and item.text in item_texts:
            index = item.line_number - 1
            lines[index] = CHECKBOX_PATTERN.sub("[x]", lines[index], count=1)
    files.write_text(change.plan_path, "\n".join(lines))
