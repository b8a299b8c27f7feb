"""The gate checks on `plan.md`. An unreadable plan fails them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fab.change.markdown import CODE_SPAN_PATTERN, strip_comments
from fab.change.plan import Plan, read_plan
from fab.change.plan_restore import get_item_id, is_placeholder_item, restore_plan
from fab.change.plan_sections import SectionKind
from fab.change.resolve import Change
from fab.change.verification import parse_verification
from supervisor.errors import BadFileError, describe_error
from supervisor.text import truncate_line

__all__ = [
    "PlanProblem",
    "check_applied_plan",
    "find_open_tasks",
    "find_unmet_acceptance",
    "find_unmet_human_items",
    "restore_plan",
]

_EXPECTED_FORMS = {
    SectionKind.TASKS: (
        "Write each task as a checkbox, and tick it when it is done:\n\n"
        "    ## Tasks\n\n    - [x] T001 One step, with the paths it touches"
    ),
    SectionKind.ACCEPTANCE: (
        "Write each acceptance item as an unticked checkbox:\n\n"
        "    ## Acceptance\n\n    - [ ] A-001 An outcome that a reviewer can check"
    ),
    SectionKind.VERIFICATION: (
        "Write one command per line in a code block, and move any notes to another section. "
        "If there is no command to run, write only `None`.\n\n"
        "    ## Verification\n\n    ```sh\n    make test\n    ```"
    ),
}
_EMPTY_CHECKBOX = re.compile(r"\[ \]|[☐⬜]")
_LIST_MARKER = re.compile(r"[-*+]\s+|\d+[.)]\s+")


class PlanProblem(NamedTuple):
    """A failed check: a one-line `reason`, and a `detail` that shows the expected form."""

    reason: str
    detail: str


def check_applied_plan(change: Change) -> PlanProblem | None:
    """Return the first reason why the plan does not pass the gate after apply."""
    try:
        plan = read_plan(change)
    except (BadFileError, OSError) as error:
        return _describe_read_error(error, SectionKind.TASKS)
    if plan is None:
        detail = f"Write fab/changes/{change.name}/plan.md. {_EXPECTED_FORMS[SectionKind.TASKS]}"
        return PlanProblem("apply wrote no plan.md", detail)
    if problem := _check_checkboxes(plan, SectionKind.TASKS):
        return problem
    if open_tasks := _list_unchecked_items(plan, SectionKind.TASKS):
        detail = f"These tasks in plan.md are not ticked. Do them:\n\n{_format_list(open_tasks)}"
        return PlanProblem(f"apply left tasks unticked: {truncate_line(open_tasks[0], 80)}", detail)
    return _check_checkboxes(plan, SectionKind.ACCEPTANCE) or _check_verification(plan)


def find_open_tasks(change: Change) -> list[str]:
    """Return the unticked tasks. Raises BadFileError if the plan is unreadable."""
    return _list_unchecked_items(read_plan(change), SectionKind.TASKS)


def find_unmet_acceptance(change: Change) -> list[str]:
    """Return the unticked items outside `### Human`. Raises BadFileError as `find_open_tasks`."""
    return _list_unchecked_items(read_plan(change), SectionKind.ACCEPTANCE)


def find_unmet_human_items(change: Change) -> list[str]:
    """Return the unticked items under `### Human`. Raises BadFileError as `find_open_tasks`."""
    return _list_unchecked_items(read_plan(change), SectionKind.ACCEPTANCE, is_human=True)


def _list_unchecked_items(
    plan: Plan | None, kind: SectionKind, *, is_human: bool = False
) -> list[str]:
    items = plan.get_checkboxes(kind) if plan else []
    return [item.text for item in items if not item.is_checked and item.is_human == is_human]


def _check_checkboxes(plan: Plan, kind: SectionKind) -> PlanProblem | None:
    items, lines = plan.get_checkboxes(kind), plan.get_lines(kind)
    if not items:
        if kind is SectionKind.TASKS and not plan.get_sections(kind):
            return _make_problem("plan.md has no Tasks section", kind)
        texts = (strip_comments(line.text).strip("-=*_ ") for line in lines)
        content = [text for text in texts if text and not text.startswith("#")]
        if content or kind is SectionKind.TASKS:
            return _make_problem(f"plan.md has no checkbox under {kind}", kind)
    if placeholders := [item.text for item in items if is_placeholder_item(item)]:
        return _make_problem(f"plan.md has a template placeholder under {kind}", kind, placeholders)
    item_lines, item_ids = (
        {item.line_number for item in items},
        {get_item_id(item.text) for item in items},
    )
    unrecognized = []
    for line in lines:
        if line.fence is None and line.number not in item_lines:
            marker = _LIST_MARKER.match(line.text)
            item_id = get_item_id(line.text[marker.end() :]) if marker else ""
            has_checkbox = _EMPTY_CHECKBOX.search(
                CODE_SPAN_PATTERN.sub("", strip_comments(line.text))
            )
            if has_checkbox or (item_id and item_id not in item_ids):
                unrecognized.append(line.text)
    if unrecognized:
        reason = f"plan.md has an item under {kind} that was not read as a checkbox"
        return _make_problem(reason, kind, unrecognized)
    return None


def _check_verification(plan: Plan) -> PlanProblem | None:
    kind = SectionKind.VERIFICATION
    parsed = parse_verification(plan.get_lines(kind), plan.document.source)
    if parsed.error:
        return _describe_read_error(parsed.error, kind)
    if parsed.ambiguous_lines:
        reason = "plan.md has a line under Verification that was not read as a command"
        return _make_problem(reason, kind, [line.text for line in parsed.ambiguous_lines])
    if parsed.prose_lines and not (parsed.commands or parsed.declares_no_commands):
        return _make_problem("plan.md has no command under Verification", kind)
    return None


def _describe_read_error(error: Exception, kind: SectionKind) -> PlanProblem:
    detail = (
        f"Correct this, then finish the work: {describe_error(error)}\n\n{_EXPECTED_FORMS[kind]}"
    )
    return PlanProblem("the plan cannot be read", detail)


def _make_problem(reason: str, kind: SectionKind, texts: list[str] | None = None) -> PlanProblem:
    if not texts:
        return PlanProblem(reason, f"{reason}. {_EXPECTED_FORMS[kind]}")
    quoted = "\n".join(f"    {text.strip()}" for text in texts)
    detail = f"{reason}:\n\n{quoted}\n\n{_EXPECTED_FORMS[kind]}"
    return PlanProblem(f"{reason}: {truncate_line(texts[0], 80)}", detail)


def _format_list(texts: Iterable[str]) -> str:
    return "\n".join(f"- {text}" for text in texts)
