"""The sections and checkboxes of a plan, in every form whose meaning is unambiguous.

The gates read a plan through this module. The counts in the status file use fab-kit's narrower
grammar, which is in `plan.py`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from fab.change.markdown import MarkdownDocument, MarkdownLine, split_table_row

# The level of a line in bold that is used as a heading.
BOLD_LEVEL = 7
CHECKBOX_PATTERN = re.compile(r"\[(\s*+(?:[xX]|[^\w\s\[\]]\ufe0f?)?\s*+)\](?!\()")
_ITEM = re.compile(rf"[\s>]*(?:(?:[-*+•]|\d+[.)])\s*){{0,3}}{CHECKBOX_PATTERN.pattern}(.*)")
_CHECK_MARKS = ("x", "X", "✓", "✔", "✅")
_ATX_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s+|(?<=##)(?=\w))(.*)")
_BOLD_HEADING = re.compile(r"(\*\*|__)([^*`]+)\1:?")
_SETEXT_UNDERLINE = re.compile(r"={3,}|-{3,}")
_TITLE_PREFIX = re.compile(r"^[\W\d_]*(?:(?:step|part|section) \d+\W+|[ivx]{1,4}[.)] )?")
_SECTION_TITLE = re.compile(
    r"(?:(?:implementation|automated|final) )?(task|acceptance|verif)(?:s|y|ication|(?<=ce)|(?<=k))"
    r"(?![^\W_]|-\w)(?: (?:criteria|list|checklist|commands?|steps)\b)?(.*)"
)
_TITLE_SUFFIX = re.compile(r"[\W_]*|\s*\(.*\)\W*")
_HUMAN_TITLE = re.compile(r"human(?![^\W_]|-\w)|acceptance\W+human\b")
_HUMAN_SECTION_TITLE = re.compile(r"human(?: (?:acceptance|checks?|review|verification))?[\W_]*")


class SectionKind(StrEnum):
    """The plan sections that gates read. Each value is the canonical heading."""

    TASKS = "Tasks"
    ACCEPTANCE = "Acceptance"
    VERIFICATION = "Verification"


_KINDS = dict(zip(("task", "acceptance", "verif"), SectionKind, strict=True))


class Checkbox(NamedTuple):
    """A task or an acceptance item. `is_human` is true under a `Human` heading."""

    text: str
    is_checked: bool
    line_number: int
    is_human: bool = False


@dataclass
class PlanSection:
    """A section, from its heading at `start_line` to its last line at `end_line`."""

    kind: SectionKind
    level: int
    start_line: int
    end_line: int
    is_human: bool
    lines: list[MarkdownLine] = field(default_factory=list)
    checkboxes: list[Checkbox] = field(default_factory=list)


class _Heading(NamedTuple):
    """A heading at line index `position`. `line_count` is 2 if it has an underline."""

    position: int
    level: int
    title: str
    kind: SectionKind | None
    line_count: int = 1


def parse_sections(document: MarkdownDocument) -> list[PlanSection]:
    """Return the Tasks, Acceptance and Verification sections, which never overlap."""
    headings = _select_headings(document.lines)
    sections: list[PlanSection] = []
    section: PlanSection | None = None
    enclosing: list[_Heading] = []
    for index, line in enumerate(document.lines):
        if heading := headings.get(index):
            if heading.kind or _ends_section(heading, enclosing):
                if section:
                    section.end_line = line.number - 1
                section, enclosing = None, []
            if heading.kind:
                start, end = line.number + heading.line_count - 1, document.text.count("\n") + 1
                section = PlanSection(heading.kind, heading.level, start, end, _is_human(heading))
                sections.append(section)
                enclosing = [heading]
            elif section and heading.line_count == 1:
                parents = [parent for parent in enclosing[1:] if parent.level < heading.level]
                enclosing[1:] = [*parents, heading]
        if section and line.number > section.start_line:
            section.lines.append(line)
            if checkbox := parse_checkbox(line):
                is_human = section.kind is SectionKind.ACCEPTANCE and any(map(_is_human, enclosing))
                section.checkboxes.append(checkbox._replace(is_human=is_human))
    return sections


def parse_checkbox(line: MarkdownLine) -> Checkbox | None:
    """Parse a list item or a table row. Any mark but a check mark, such as `[~]`, is unticked."""
    if line.fence is not None or "[" not in line.text:
        return None
    if match := _ITEM.match(line.text):
        return Checkbox(match[2].strip(), match[1].strip().startswith(_CHECK_MARKS), line.number)
    cells = split_table_row(line.text)
    for index, cell in enumerate(cells):
        if match := _ITEM.match(cell):
            text = " ".join(filter(None, [*cells[:index], match[2].strip(), *cells[index + 1 :]]))
            return Checkbox(text, match[1].strip().startswith(_CHECK_MARKS), line.number)
    return None


def _select_headings(lines: list[MarkdownLine]) -> dict[int, _Heading]:
    """Map line indexes to headings. `kind` is set only on those that start a section.

    A `##` heading takes precedence over one of the same name at another level. A `### Verification`
    that lists checkboxes inside Tasks or Acceptance is a group of those, and one inside
    `## Requirements` or `## Notes` is prose.
    """
    headings = list(_find_headings(lines))
    level_two_kinds = {
        heading.kind for heading in headings if heading.level == 2 and not _is_human(heading)
    }
    ends = [heading.position for heading in headings[1:]] + [len(lines)]
    selected: dict[int, _Heading] = {}
    parent: _Heading | None = None
    in_prose = False
    for heading, end in zip(headings, ends, strict=False):
        if heading.level == 2:
            in_prose = heading.title.startswith(("requirements", "notes"))
        elif heading.level > 2 and heading.kind is SectionKind.VERIFICATION and in_prose:
            heading = heading._replace(kind=None)
        elif heading.kind:
            is_group = (
                heading.kind is SectionKind.VERIFICATION
                and parent is not None
                and parent.level < heading.level
                and any(map(parse_checkbox, lines[heading.position : end]))
            )
            if is_group or (heading.level > 2 and heading.kind in level_two_kinds):
                heading = heading._replace(kind=None)
        if heading.kind or (parent and _ends_section(heading, [parent])):
            parent = heading if heading.kind else None
        selected[heading.position] = heading
    return selected


def _find_headings(lines: list[MarkdownLine]) -> Iterator[_Heading]:
    for index, line in enumerate(lines):
        if line.fence is not None or not line.text:
            continue
        following = lines[index + 1] if index + 1 < len(lines) else line
        line_count = 1
        if match := _ATX_HEADING.match(line.text):
            level, title = len(match[1]), match[2]
        elif match := _BOLD_HEADING.fullmatch(line.text):
            level, title = BOLD_LEVEL, match[2]
        elif (
            line.text[0].isalnum()
            and following[::2] == (line.number + 1, None)
            and _SETEXT_UNDERLINE.fullmatch(following.text)
            and not parse_checkbox(line)
        ):
            level, title, line_count = 2, line.text, 2
        else:
            continue
        title = _TITLE_PREFIX.sub("", " ".join(title.lower().split()))
        yield _Heading(index, level, title, _classify_title(title, level), line_count)


def _classify_title(title: str, level: int) -> SectionKind | None:
    """Return the kind for `title`. Only a `##` heading may have arbitrary trailing words."""
    if match := _SECTION_TITLE.match(title):
        return _KINDS[match[1]] if level == 2 or _TITLE_SUFFIX.fullmatch(match[2]) else None
    return SectionKind.ACCEPTANCE if level <= 2 and _HUMAN_SECTION_TITLE.fullmatch(title) else None


def _ends_section(heading: _Heading, enclosing: list[_Heading]) -> bool:
    """Return whether `heading` ends the section that `enclosing[0]` starts.

    A `# comment`, a bold line and a line above `---` also occur inside a section.
    """
    if not enclosing or heading.level == BOLD_LEVEL or heading.line_count > enclosing[0].line_count:
        return False
    return heading.level == enclosing[0].level or 1 < heading.level < enclosing[0].level


def _is_human(heading: _Heading) -> bool:
    return bool(_HUMAN_TITLE.match(heading.title))
