"""The contents of `plan.md`: its tasks, acceptance items and verification commands."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fab.change.markdown import MarkdownDocument, MarkdownLine, parse_heading, read_document
from fab.change.plan_sections import Checkbox, PlanSection, SectionKind, parse_sections
from fab.change.resolve import Change

_CHECKBOX = re.compile(r"[-*+]\s+\[([\sxX])\](.*)")


class ChecklistItem(NamedTuple):
    """A checkbox that is not indented. `heading` is the nearest `###` above it, or empty."""

    text: str
    is_checked: bool
    line_number: int
    heading: str


@dataclass(frozen=True)
class Plan:
    """A parsed plan. The fields follow fab-kit's grammar; gates use `get_checkboxes`."""

    document: MarkdownDocument
    tasks: tuple[ChecklistItem, ...]
    acceptance: tuple[ChecklistItem, ...]
    has_tasks: bool
    has_acceptance: bool

    @cached_property
    def _sections(self) -> list[PlanSection]:
        return parse_sections(self.document)

    def get_sections(self, kind: SectionKind) -> list[PlanSection]:
        """Return the sections of `kind`, in file order."""
        return [section for section in self._sections if section.kind is kind]

    def get_lines(self, kind: SectionKind) -> list[MarkdownLine]:
        """Return the lines of all sections of `kind`."""
        return [line for section in self.get_sections(kind) for line in section.lines]

    def get_checkboxes(self, kind: SectionKind) -> list[Checkbox]:
        """Return the checkboxes of all sections of `kind`, in every recognized form."""
        return [item for section in self.get_sections(kind) for item in section.checkboxes]

    @property
    def verification_commands(self) -> tuple[str, ...]:
        """The commands under `## Verification`. Raises BadFileError if that is malformed."""
        from fab.change.verification import parse_verification

        parsed = parse_verification(self.get_lines(SectionKind.VERIFICATION), self.document.source)
        if parsed.error:
            raise parsed.error
        return tuple(parsed.commands)

    def get_counts(self) -> dict[str, int]:
        """Return the status file's `plan` fields for the sections that this plan has."""
        counts = {"generated": True, "task_count": len(self.tasks)} if self.has_tasks else {}
        if self.has_acceptance:
            counts["acceptance_count"] = len(self.acceptance)
            counts["acceptance_completed"] = sum(item.is_checked for item in self.acceptance)
        return counts


def read_plan(change: Change) -> Plan | None:
    """Read the `plan.md` of `change`, or return None if it does not exist."""
    document = read_document(change.plan_path)
    return parse_plan(document) if document else None


def parse_plan(document: MarkdownDocument) -> Plan:
    """Parse the tasks and acceptance items of `document`."""
    tasks, acceptance = document.get_section("Tasks"), document.get_section("Acceptance")
    return Plan(
        document,
        _parse_checklist(tasks),
        _parse_checklist(acceptance),
        tasks is not None,
        acceptance is not None,
    )


def _parse_checklist(lines: list[MarkdownLine] | None) -> tuple[ChecklistItem, ...]:
    items, heading = [], ""
    for line in lines or ():
        if line.fence is None and (match := _CHECKBOX.match(line.text)):
            items.append(ChecklistItem(match[2].strip(), match[1] in "xX", line.number, heading))
        else:
            heading = parse_heading(line, 3) or heading
    return tuple(items)
