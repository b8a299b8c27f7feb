"""Reverting the edits to `plan.md` by which a worker would weaken its own gates."""

import re
from collections import defaultdict, deque
from collections.abc import Callable

from fab.change.markdown import (
    FENCE_PATTERN,
    MAX_BYTES,
    PLACEHOLDER_PATTERN,
    MarkdownDocument,
    strip_comments,
)
from fab.change.plan import Plan, parse_plan
from fab.change.plan_sections import CHECKBOX_PATTERN, Checkbox, SectionKind, parse_checkbox
from fab.change.resolve import Change
from fab.change.verification import VerificationSection, parse_verification
from fab.stage import Stage
from supervisor.errors import BadFileError
from supervisor.storage import files
from supervisor.text import truncate_line

_ITEM_ID = re.compile(r"[*_`\[]*([AT])-?0*(\d+[a-z]?(?:\.\d+)*)(?![^\W_])", re.I)
_PLACEHOLDER_ITEM = re.compile(rf"(?:[A-Z]+-?\d+:? )*{PLACEHOLDER_PATTERN.pattern}")
_NOT_APPLICABLE = re.compile(r"\*\*N/A:?\*\*\W*\w", re.I)
_CONFLICT_START = re.compile(r"^<{7}(?: .*)?$", re.M)


def restore_plan(change: Change, previous_text: str, stage: Stage) -> list[str]:
    """Revert in `plan.md` what the worker of `stage` may not do, and describe each repair.

    `previous_text` is the file's text from before that worker, or empty if there was no file.
    A second call with the same arguments changes nothing.
    """
    path, previous = change.plan_path, files.normalize_text(previous_text)
    if path.is_dir():
        return []
    try:
        current = files.read_text(path, MAX_BYTES)
        text, repairs = _repair_text(current, previous, stage)
        # An unclosed fence or comment can hide the lines that were inserted.
        is_repaired = not (repairs and _repair_text(text, previous, stage)[1])
        is_usable = is_repaired and bool(current.strip() or not previous.strip())
    except FileNotFoundError, BadFileError:
        is_usable = False
    if is_usable:
        if text != current:
            files.write_text(path, text)
        return repairs
    if not previous.strip() or _CONFLICT_START.search(previous):
        return []
    text = _repair_text(previous, previous, stage)[0]
    if path.exists():
        files.write_text(path, text)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        text = text.replace("\n", "\r\n") if "\r\n" in previous_text else text
        files.write_atomic(path, files.BOM * previous_text.startswith(files.BOM) + text)
    return [f"restored plan.md, which {stage} deleted or left unreadable"]


def get_item_id(text: str) -> str:
    """Return the normalized id that `text` starts with (`A1` for `A-001`), or an empty string."""
    match = _ITEM_ID.match(text)
    return (match[1] + match[2]).upper() if match else ""


def is_placeholder_item(item: Checkbox) -> bool:
    """Return whether the text of `item` is only a template placeholder."""
    return bool(_PLACEHOLDER_ITEM.fullmatch(strip_comments(item.text)))


def _repair_text(text: str, previous_text: str, stage: Stage) -> tuple[str, list[str]]:
    editor = _PlanEditor(text, _parse_text(_CONFLICT_START.sub("", previous_text)), stage)
    if stage != Stage.APPLY:
        editor.restore_items(SectionKind.TASKS, is_human=False)
    editor.restore_items(SectionKind.ACCEPTANCE, is_human=False)
    editor.restore_items(SectionKind.ACCEPTANCE, is_human=True)
    editor.restore_commands()
    return editor.plan.document.text, editor.repairs


def _parse_text(text: str) -> Plan:
    return parse_plan(MarkdownDocument(text, "plan.md"))


class _PlanEditor:
    """Each public method edits `lines` by the line numbers of `plan`, then parses them again."""

    def __init__(self, text: str, previous: Plan, stage: Stage) -> None:
        self.plan, self.previous, self.stage = _parse_text(text), previous, stage
        self.lines = text.split("\n")
        self.repairs: list[str] = []

    def restore_items(self, kind: SectionKind, *, is_human: bool) -> None:
        """Restore the tasks, the reviewer's acceptance items, or the user's."""
        is_task = kind is SectionKind.TASKS
        noun = "task" if is_task else "human acceptance item" if is_human else "acceptance item"
        items = [item for item in self.plan.get_checkboxes(kind) if item.is_human == is_human]
        previous_items = [
            item
            for item in self.previous.get_checkboxes(kind)
            if item.is_human == is_human and not is_placeholder_item(item)
        ]
        originals, dropped = _match_items(previous_items, items, self.stage)
        for item in items:
            original = originals.get(item.line_number)
            if is_task and (original is None or original.is_checked):
                continue
            is_reworded = original is not None and _get_comparison_text(
                original
            ) != _get_comparison_text(item)
            if is_task or is_human:
                may_be_checked = bool(original and original.is_checked)
                may_be_checked &= not (is_reworded and self.stage == Stage.APPLY)
                may_be_reworded = self.stage == Stage.APPLY
            else:
                may_be_checked = self.stage != Stage.APPLY
                may_be_reworded = self.stage == Stage.APPLY or (
                    self.stage == Stage.REVIEW and bool(_NOT_APPLICABLE.search(item.text))
                )
            if original and is_reworded and not may_be_reworded:
                # A checked item counts for the original only if its text just appends a note.
                is_met = _get_comparison_text(item).startswith(_get_comparison_text(original))
                is_met |= original.is_checked and self.stage != Stage.REVIEW
                self._replace_item(
                    item, original.text, item.is_checked and may_be_checked and is_met
                )
                self._record_repair(f"restored the text of the {noun}", original.text)
            elif item.is_checked and not may_be_checked:
                self._uncheck_item(item)
                if is_task or is_human:
                    self._record_repair(f"unticked the {noun}", item.text)
        dropped = [item for item in dropped if not (is_task and item.is_checked)]
        if dropped:
            self._insert_items(kind, dropped, items)
        for item in dropped:
            self._record_repair(f"restored the {noun}", item.text)
        self._parse_lines()

    def restore_commands(self) -> None:
        current = _parse_commands(self.plan)
        present = set(current.commands)
        previous = dict.fromkeys(_parse_commands(self.previous).commands)
        if not (dropped := [command for command in previous if command not in present]):
            return
        # A closing fence must not pair with an opening fence that the worker left unclosed.
        unclosed = (line for line in self.plan.document.lines if line.fence is None)
        has_unclosed = any(
            FENCE_PATTERN.match(line.text) and "```" in line.text for line in unclosed
        )
        fence = "~~~" if has_unclosed else "```"
        while any(fence in command for command in dropped):
            fence += fence[0]
        block = [f"{fence}sh", *"\n".join(dropped).split("\n"), fence]
        if not (sections := self.plan.get_sections(SectionKind.VERIFICATION)):
            self._insert_block(len(self.lines), ["## Verification", "", *block])
        else:
            # Parsing stops at an error, so the commands go before it.
            self._insert_block(
                sections[0].start_line if current.error else sections[-1].end_line, block
            )
        for command in dropped:
            self._record_repair("restored the verification command", command)
        self._parse_lines()

    def _insert_items(
        self, kind: SectionKind, new_items: list[Checkbox], items: list[Checkbox]
    ) -> None:
        is_human = new_items[0].is_human
        keeps_checked_state = is_human or self.stage not in (Stage.APPLY, Stage.REVIEW)
        continuations = _find_continuations(self.previous, kind)
        block = []
        for item in new_items:
            block += [_format_item(item.text, item.is_checked and keeps_checked_state)]
            block += continuations[item.line_number]
        sections = [section for section in self.plan.get_sections(kind) if not section.is_human]
        if items:
            index = items[-1].line_number + len(
                _find_continuations(self.plan, kind)[items[-1].line_number]
            )
            self.lines[index:index] = block
        elif not sections:
            headings = [f"## {kind}", "", *(["### Human", ""] if is_human else [])]
            self._insert_block(len(self.lines), [*headings, *block])
        elif is_human:
            level = max(sections[-1].level + 1, 3)
            heading = "#" * level + " Human" if level <= 6 else "**Human**"
            self._insert_block(sections[-1].end_line, [heading, "", *block])
        else:
            self._insert_block(sections[0].start_line, block)

    def _insert_block(self, index: int, block: list[str]) -> None:
        """Insert `block` after the last text before `index`, with a blank line on each side."""
        while index and not self.lines[index - 1].strip():
            index -= 1
        has_blank_after = index < len(self.lines) and not self.lines[index].strip()
        self.lines[index:index] = [""] * bool(index) + block + [""] * (not has_blank_after)

    def _replace_item(self, item: Checkbox, text: str, is_checked: bool) -> None:
        line = self.lines[item.line_number - 1]
        self.lines[item.line_number - 1] = line[: -len(line.lstrip())] + _format_item(
            text, is_checked
        )

    def _uncheck_item(self, item: Checkbox) -> None:
        line = self.lines[item.line_number - 1]
        if line.lstrip().startswith("|"):
            self.lines[item.line_number - 1] = re.sub(
                rf"(?<=[|\s]){CHECKBOX_PATTERN.pattern}", "[ ]", line
            )
        else:
            self.lines[item.line_number - 1] = CHECKBOX_PATTERN.sub("[ ]", line, count=1)

    def _record_repair(self, action: str, text: str) -> None:
        self.repairs.append(f"{action}: {truncate_line(text, 120)}")

    def _parse_lines(self) -> None:
        if (text := "\n".join(self.lines)) != self.plan.document.text:
            self.plan = _parse_text(text)


def _match_items(
    previous: list[Checkbox], current: list[Checkbox], stage: Stage
) -> tuple[dict[int, Checkbox], list[Checkbox]]:
    """Return the previous item for each current line number, and the previous items left over.

    Items are paired by text, then by id, then by text with a note or an N/A mark added.
    """
    originals: dict[int, Checkbox] = {}
    key_functions: list[Callable[[Checkbox], str | None]] = [
        _get_comparison_text,
        lambda item: get_item_id(item.text) or None,
    ]
    for get_key in key_functions:
        candidates: defaultdict[str | None, deque[Checkbox]] = defaultdict(deque)
        for item in current:
            if item.line_number not in originals and (key := get_key(item)) is not None:
                candidates[key].append(item)
        unmatched = []
        for item in previous:
            if matches := candidates[get_key(item)]:
                originals[matches.popleft().line_number] = item
            else:
                unmatched.append(item)
        previous = unmatched
    if stage == Stage.APPLY:
        return originals, previous
    remaining = {
        item.line_number: _get_comparison_text(item)
        for item in current
        if item.line_number not in originals
    }
    dropped = []
    for item in previous:
        key = _get_comparison_text(item)
        if line := next((line for line, text in remaining.items() if key and key in text), None):
            originals[line] = item
            del remaining[line]
        else:
            dropped.append(item)
    return originals, dropped


def _get_comparison_text(item: Checkbox) -> str:
    """Return the item's text without comments and differences in whitespace."""
    return " ".join(strip_comments(item.text).split())


def _format_item(text: str, is_checked: bool) -> str:
    return f"- [{'x' if is_checked else ' '}] {text}".rstrip()


def _find_continuations(plan: Plan, kind: SectionKind) -> defaultdict[int, list[str]]:
    """Map each item's line number to the indented lines of text that directly follow it."""
    continuations: defaultdict[int, list[str]] = defaultdict(list)
    start = None
    for line in plan.get_lines(kind):
        if parse_checkbox(line):
            start = line.number
        elif start and line.number == start + len(continuations[start]) + 1:
            is_text = not line.text.lstrip().startswith(("#", "```", "~~~", "<!--"))
            if line.fence is None and line.text[:1].isspace() and is_text:
                continuations[start].append(line.text)
    return continuations


def _parse_commands(plan: Plan) -> VerificationSection:
    return parse_verification(plan.get_lines(SectionKind.VERIFICATION), plan.document.source)
